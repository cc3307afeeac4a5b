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
	for _, key := range live {
		if _, isObject := roots.Parse(key.Name); !isObject {
			continue
		}
		value, err := store.Read(key)
		if err != nil {
			return 0, nil, err
		}
		if value, err = keys.DecryptAsServer([]byte(key.Name), value); err == nil {
			_, err = object.Decode(value)
		}
		if encrypted, ok := errors.AsType[*object.Encrypted](err); ok {
			findings = addEncrypted(findings, key.Name, encrypted)
		} else if err != nil {
			findings = append(findings, undecodable(m, key.Name, err))
		} else {
			decoded++
		}
	}
	return decoded, findings, nil
}

func undecodable(m *datadir.Member, key string, cause error) verify.Finding {
	f := verify.Finding{
		ID: verify.ObjectUndecodable, Severity: verify.Error, Effect: verify.RunsWrong,
		Message: fmt.Sprintf("The value of %s is %v. The API server cannot list any object of that kind.", text.Word(key), cause),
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

// addEncrypted keeps one finding for each key that is wanted, but names each object that the right key should have opened.
func addEncrypted(findings verify.Findings, key string, e *object.Encrypted) verify.Findings {
	f := verify.Finding{
		ID: verify.ObjectEncrypted, Severity: verify.Warning, Value: e.Provider + ":" + e.KeyName,
		Message: fmt.Sprintf("%s was not checked, as it is %v.", text.Word(key), e), Remedy: GiveKeys,
	}
	switch e.Reason {
	case object.NeedsPlugin:
		f.Remedy = "Only the API server can read it, through that plugin."
	case object.KeyMissing, object.KeyWrong:
		f.Severity, f.Effect = verify.Error, verify.RunsWrong
		f.Message = fmt.Sprintf("%s is %v. An API server with these keys cannot read it.", text.Word(key), e)
		f.Remedy = "Find the EncryptionConfiguration that has the key. Only if the key is lost, or the value damaged, delete the object with `etcdmend db delete`."
	}
	alike := slices.IndexFunc(findings, func(other verify.Finding) bool { return other.Value == f.Value })
	if alike < 0 || e.Reason == object.KeyWrong {
		return append(findings, f)
	}
	findings[alike].Count = max(findings[alike].Count, 1) + 1
	return findings
}
