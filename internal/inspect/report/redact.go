package report

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/inspect"
)

const withheld = "This text is left out, as it may have a name or an address in it. docs/findings.md explains the finding."

// mayHaveName matches the ways in which a message brings in a key, a user, a path or an address.
var mayHaveName = regexp.MustCompile(`(?i)\b(keys?|users?|roles?|names?|named)\b|["'/\\@]|\d+\.\d+\.\d+\.\d+|\w:\w`)

// redact masks names and addresses. IDs, indexes, sizes and versions stay.
// A text is kept only if nothing in it could be a name, so a new kind of finding cannot leak one.
func (r *Report) redact() {
	s, path := &r.Summary, r.Summary.Path
	s.Path, r.Redacted = "PATH", true
	names := []string{path}
	for i := range s.Members {
		m := &s.Members[i]
		names = append(names, m.Name)
		m.Name, m.PeerURLs, m.ClientURLs = fmt.Sprint("member-", i+1), []string{"(masked)"}, []string{"(masked)"}
	}
	clean := func(text, otherwise string) string {
		text = strings.NewReplacer(" "+path+" ", " PATH ", " "+path+"`", " PATH`").Replace(text + " ")
		hasName := slices.ContainsFunc(names, func(name string) bool { return name != "" && strings.Contains(text, name) })
		if hasName || mayHaveName.MatchString(text) {
			return otherwise
		}
		return strings.TrimSuffix(text, " ")
	}
	for i := range r.Findings {
		f := &r.Findings[i]
		f.Message, f.Remedy, f.EtcdSays = clean(f.Message, withheld), clean(f.Remedy, "Run `etcdmend check` on the files to see it."), clean(f.EtcdSays, "")
		f.File, f.Command = ownFileName.FindString(f.File), nil
	}
	if r.Space == nil {
		return
	}
	for noun, groups := range map[string][]inspect.Group{
		"prefix": r.Space.Prefixes, "namespace": r.Space.Namespaces, "large-key": r.Space.LargestKeys, "busy-key": r.Space.MostRewritten,
	} {
		for i := range groups {
			groups[i].Name = fmt.Sprint(noun, "-", i+1)
		}
	}
	for i, resource := range r.Space.Resources {
		if isCustom := strings.Contains(resource.Name, "."); isCustom {
			r.Space.Resources[i].Name = fmt.Sprint("custom-resource-", i+1)
		}
	}
}

// ownFileName is the end of a path that etcd has chosen.
var ownFileName = regexp.MustCompile(`(snap/db|[0-9a-f-]{16,33}\.(wal|snap|snap\.db))$`)
