package survey

import (
	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/kube"
)

// PrefixesAmong is FindPrefixes for the keys of one moment.
func PrefixesAmong(store *inspect.Store, live []*inspect.Key) *Prefixes {
	p := &Prefixes{Roots: kube.UsualRoots(), namespaces: map[string]bool{}}
	for _, key := range live {
		if !p.explains(key.Name) {
			value, _ := store.Read(key) // without it, the key must tell
			p.learn([]byte(key.Name), value)
		}
	}
	return p
}
