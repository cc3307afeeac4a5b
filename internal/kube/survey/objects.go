package survey

import (
	"errors"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/verify"
)

// GiveKeys is the remedy for an encrypted object when no keys were given.
const GiveKeys = "Give the API server's EncryptionConfiguration."

// Objects decodes each object that etcd would serve. It returns how many did, and a finding for each that did not.
func Objects(m *datadir.Member, roots kube.Roots, keys *object.Keys) (decoded int, findings verify.Findings, err error) {
	store, err := inspect.Open(m)
	if err != nil {
		return 0, nil, nil //nolint:nilerr // verify has a finding for a db that does not open
	}
	live, err := store.Keys([]byte("/"), inspect.Latest)
	if err != nil {
		return 0, nil, err
	}
	if err := keys.CheckOrder(); err != nil {
		findings = append(findings, verify.Finding{
			ID: verify.ObjectConfigOrder, Severity: verify.Error,
			Message: fmt.Sprintf("An API server does not start with this EncryptionConfiguration: %v.", err),
			Remedy:  "Put each resource ahead of the wildcards that cover it.",
		})
	}
	for _, key := range live {
		parsed, isObject := roots.Parse(key.Name)
		if !isObject {
			continue
		}
		value, err := store.Read(key)
		if err != nil {
			return 0, nil, err
		}
		err = keys.CheckAsServer(parsed.Resource, []byte(key.Name), value)
		switch encrypted, isEncrypted := errors.AsType[*object.Encrypted](err); {
		case isEncrypted:
			findings = addAlike(findings, key.Name, stillEncrypted(key.Name, encrypted))
		case errors.Is(err, object.ErrPlain):
			findings = addAlike(findings, key.Name, inTheClear(key.Name, parsed.Resource))
		case err != nil:
			findings = append(findings, undecodable(m, key.Name, err))
		default:
			decoded++
		}
	}
	return decoded, findings, nil
}

func undecodable(m *datadir.Member, key string, cause error) verify.Finding {
	f := verify.Finding{
		ID: verify.ObjectUndecodable, Severity: verify.Error, Effect: verify.RunsWrong,
		Message: fmt.Sprintf("The value of %s is %v. The API server cannot list any object of that kind.", text.Word(key), cause),
		Keys:    []string{text.UTF8(key)},
	}
	if m.Form != datadir.Directory || m.Archived() {
		f.Remedy = "After a restore, delete that key with `etcdmend db delete`."
		return f
	}
	f.Run(slices.Concat([]string{"db", "delete", "--key", key}, m.Args())...)
	if len(m.Current().Backend.Roster.Members) > 1 {
		f.Remedy += ", with the data dir of every other member after it"
	}
	return f
}

func inTheClear(key, resource string) verify.Finding {
	return verify.Finding{
		ID: verify.ObjectUnencrypted, Severity: verify.Error, Effect: verify.RunsWrong, Value: text.UTF8(resource),
		Message: fmt.Sprintf("%s is %v. An API server with these keys cannot read it.", text.Word(key), object.ErrPlain),
		Remedy:  "Add `- identity: {}` as the last provider of that resource, until each object has been written again.",
	}
}

func stillEncrypted(key string, e *object.Encrypted) verify.Finding {
	f := verify.Finding{
		ID: verify.ObjectEncrypted, Severity: verify.Error, Effect: verify.RunsWrong, Value: text.UTF8(e.Provider + ":" + e.KeyName),
		Message: fmt.Sprintf("%s is %v. An API server with these keys cannot read it.", text.Word(key), e),
	}
	switch e.Reason {
	case object.NoKeys, object.NeedsPlugin:
		f.Severity, f.Effect, f.Remedy = verify.Warning, "", GiveKeys
		f.Message = fmt.Sprintf("%s was not checked, as it is %v.", text.Word(key), e)
		if e.Reason == object.NeedsPlugin {
			f.Remedy = "Only the API server can read it, through that plugin."
		}
	case object.KeyElsewhere:
		f.Remedy = "Add that key to the providers of the object's resource. Of several configurations, the first that lists the resource counts."
	case object.KeyRenamed:
		f.Remedy = "List the key under the name that the value has, too."
	case object.KeyMissing:
		f.Remedy = "Find the EncryptionConfiguration that has the key. Only if the key is lost, delete the object with `etcdmend db delete`."
	case object.KeyWrong:
		f.Remedy = "Find the EncryptionConfiguration that has the key. Only if the key is lost, or the value damaged, delete the object with `etcdmend db delete`."
	}
	return f
}

// addAlike keeps one finding for each cause, with every key that it affects.
func addAlike(findings verify.Findings, key string, f verify.Finding) verify.Findings {
	alike := slices.IndexFunc(findings, func(other verify.Finding) bool { return other.Value == f.Value && other.Remedy == f.Remedy })
	if alike < 0 {
		f.Keys = []string{text.UTF8(key)}
		return append(findings, f)
	}
	first := &findings[alike]
	first.Keys = append(first.Keys, text.UTF8(key))
	first.Count = len(first.Keys)
	return findings
}
