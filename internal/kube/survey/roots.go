// Package survey reads through a member's files for what they say about Kubernetes as a
// whole: where its keys are, what time it was, and which objects do not decode.
package survey

import (
	"bytes"
	"math"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/snapdb"
)

// maxRoots bounds the work on data that only looks like Kubernetes'.
const maxRoots = 256

// Prefixes are where the API servers keep their objects.
type Prefixes struct {
	kube.Roots
	// namespaces are the keys of the Namespace objects.
	namespaces map[string]bool
}

// FindPrefixes tells the prefixes from the keys, and from what each object says of itself.
func FindPrefixes(members ...*datadir.Member) (*Prefixes, error) {
	p := &Prefixes{Roots: kube.UsualRoots(), namespaces: map[string]bool{}}
	for _, m := range members {
		if err := eachRow(m, snapdb.Scan{}, math.MaxInt, func(kv *snapdb.KeyValue) { p.learn(kv.Key, kv.Value) }); err != nil {
			return nil, err
		}
		// The log has what was deleted and compacted since.
		isNews := func(key []byte) bool { return !p.explains(string(key)) }
		if err := eachLoggedPut(m, 0, math.MaxUint64, isNews, func(_ uint64, key, value []byte) { p.learn(key, value) }); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *Prefixes) explains(key string) bool {
	parsed, ok := p.Parse(key)
	// With a prefix of /registry/a, /registry/a/namespaces/b would pass for an object in a namespace.
	return ok && parsed.Namespace != kube.Namespaces && (parsed.Resource != kube.Namespaces || p.namespaces[key])
}

func (p *Prefixes) learn(rawKey, value []byte) {
	if !bytes.HasPrefix(rawKey, []byte("/")) || len(p.Roots) >= maxRoots {
		return
	}
	key := string(rawKey)
	if p.explains(key) {
		return
	}
	// Every cluster has this one, so it shows the prefix even if all values are encrypted.
	root, found := strings.CutSuffix(key, "/namespaces/kube-system")
	if metadata := object.Metadata(value); metadata != nil {
		root, found = kube.RootOf(key, metadata.GroupVersionKind().Group, metadata.Namespace, metadata.Name)
	}
	if found {
		p.Roots = p.With(root)
	}
	if parsed, _ := p.Parse(key); parsed.Resource == kube.Namespaces {
		p.namespaces[key] = true
	}
}

// Having returns the prefixes that have a namespace. More than one means several clusters.
func (p *Prefixes) Having(namespace string) (having []string) {
	for _, root := range p.Roots {
		if p.namespaces[root+kube.Namespaces+"/"+namespace] {
			having = append(having, root)
		}
	}
	return having
}

// Only returns the roots of the one cluster with a prefix.
func (p *Prefixes) Only(prefix string) kube.Roots {
	only := kube.Roots{}.With(prefix)
	own := only[0]
	for _, root := range p.Roots {
		isOtherCluster := p.namespaces[root+"namespaces/kube-system"]
		if strings.HasPrefix(root, own) && !isOtherCluster {
			only = only.With(root)
		}
	}
	return only
}

// eachRow visits up to limit rows of the key bucket, and passes over damage.
func eachRow(m *datadir.Member, scan snapdb.Scan, limit int, visit func(*snapdb.KeyValue)) error {
	db := m.Current().Backend.DB
	if db == nil {
		return nil
	}
	scan.Bucket, scan.Damaged = snapdb.KeyBucket, func(*snapdb.PageError) {}
	var kv snapdb.KeyValue
	return db.Scan(scan, func(item *snapdb.Item) error {
		if limit--; limit < 0 {
			return snapdb.ErrStop
		}
		if kv.Decode(item) == nil {
			visit(&kv)
		}
		return nil
	})
}

// eachLoggedPut visits the puts that an API server may have sent, if their key is wanted.
func eachLoggedPut(m *datadir.Member, from, to uint64, wanted func(key []byte) bool, visit func(index uint64, key, value []byte)) error {
	if m.Log == nil {
		return nil
	}
	var e entries.Entry
	isWanted := false
	look := func(op entries.Op) { isWanted = isWanted || (op.Type == entries.PutOp && wanted(op.Key)) }
	for raw, err := range m.Log.Entries(from, to) {
		if err != nil {
			return err
		}
		e.Decode(raw)
		isWanted = false
		if e.Ops(look); !isWanted {
			continue
		}
		request := e.Request()
		put := request.GetPut()
		if ops := request.GetTxn().GetSuccess(); len(ops) > 0 {
			put = ops[0].GetRequestPut()
		}
		if put != nil && wanted(put.GetKey()) {
			visit(e.Index, put.GetKey(), put.GetValue())
		}
	}
	return nil
}
