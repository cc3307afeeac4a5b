package edit

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/apply"
	"github.com/etcdmend/etcdmend/internal/clusterrows"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

// keysShown is how many of the keys to delete a plan names.
const keysShown = 10

// proposeAtEnd returns the edit for the cluster as it is once a member's whole log is applied.
func proposeAtEnd(m *datadir.Member, e Edit) (_ proposal, err error) {
	db, last := m.Current().Backend, m.Log.Last()
	roster := m.ClusterAt(last).Roster
	if e.Moves != nil || db.ConsistentIndex >= last {
		return e.propose(roster, db)
	}
	copied, err := scratch.Copy(m.Context(), db.DB, 0)
	if err != nil {
		return proposal{}, err
	}
	defer func() { err = errors.Join(err, copied.Remove()) }()
	err = apply.Range(copied.Path, db.ClusterVersion, m.Log, db.ConsistentIndex, last)
	if uncertain, ok := errors.AsType[*apply.Uncertain](err); ok {
		err = refusal.New(refusal.NeedsEtcd, "%v. %s", uncertain, clusterrows.LetEtcdApply(m))
	}
	if err != nil {
		return proposal{}, err
	}
	if db, err = datadir.OpenBackend(copied.Path); err != nil {
		return proposal{}, err
	}
	defer db.DB.Close()
	return e.propose(roster, db)
}

// add proposes a request. With auth on, etcd ignores one that does not come from a known user.
func (p *proposal) add(db *datadir.Backend, request *etcdserverpb.InternalRaftRequest) error {
	request.Header = &etcdserverpb.RequestHeader{ID: requestID(db.ConsistentIndex + uint64(len(p.entries)))}
	if db.AuthEnabled {
		request.Header.Username, request.Header.AuthRevision = "root", db.AuthRevision
	}
	data, err := proto.Marshal(request)
	p.entries = append(p.entries, entry{Data: data})
	return err
}

// requestID is one that no server waits for: a server's own begin with its member ID, and then the time.
func requestID(serial uint64) uint64 { return serial%(1<<32) + 1 }

// Delete names the keys to delete.
type Delete struct {
	Keys, Prefixes [][]byte
}

func (d *Delete) command() string {
	words := []string{"db delete"}
	for _, key := range d.Keys {
		words = append(words, "--key", text.Word(key))
	}
	for _, prefix := range d.Prefixes {
		words = append(words, "--prefix", text.Word(prefix))
	}
	return strings.Join(words, " ")
}

func (d *Delete) propose(db *datadir.Backend) (p proposal, err error) {
	var ranges []*etcdserverpb.DeleteRangeRequest
	for _, key := range d.Keys {
		ranges = append(ranges, &etcdserverpb.DeleteRangeRequest{Key: key})
	}
	for _, prefix := range d.Prefixes {
		ranges = append(ranges, &etcdserverpb.DeleteRangeRequest{Key: prefix, RangeEnd: endOfPrefix(prefix)})
	}
	isLive, err := d.matches(db)
	if err != nil {
		return p, err
	}
	if unknown := d.firstUnmatched(isLive); unknown != nil {
		return p, refusal.New(refusal.NoEffect, "nothing was changed, as no key matches %s", text.Word(unknown))
	}
	maps.DeleteFunc(isLive, func(_ string, isLive bool) bool { return !isLive })
	doomed := slices.Sorted(maps.Keys(isLive))
	if len(doomed) == 0 {
		return proposal{notes: []string{"The log has that delete already."}}, nil
	}
	for _, r := range ranges {
		err = cmp.Or(err, p.add(db, &etcdserverpb.InternalRaftRequest{DeleteRange: r}))
	}
	names := doomed[:min(len(doomed), keysShown)]
	for i, name := range names {
		names[i] = text.Word(name)
	}
	if len(doomed) > keysShown {
		names = append(names, "...")
	}
	p.notes = []string{fmt.Sprintf("This deletes %s from the cluster: %s", text.Count(len(doomed), "key"), joinNames(names))}
	return p, err
}

// endOfPrefix returns the first key after all that have the prefix. To etcd, "\x00" is no end.
func endOfPrefix(prefix []byte) []byte {
	for i, b := range slices.Backward(prefix) {
		if b < 0xff {
			return append(slices.Clone(prefix[:i]), b+1)
		}
	}
	return []byte{0}
}

// firstUnmatched returns a key or prefix that is likely to be mistyped, or nil.
func (d *Delete) firstUnmatched(matches map[string]bool) []byte {
	for _, key := range d.Keys {
		if _, found := matches[string(key)]; !found {
			return key
		}
	}
	names := slices.Collect(maps.Keys(matches))
	for _, prefix := range d.Prefixes {
		if !slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, string(prefix)) }) {
			return prefix
		}
	}
	return nil
}

// matches returns the keys to delete that a db has a trace of, and whether each is live.
func (d *Delete) matches(db *datadir.Backend) (_ map[string]bool, err error) {
	if db.DB == nil {
		return nil, nil
	}
	live := map[string]bool{}
	var kv snapdb.KeyValue
	err = db.DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket}, func(item *snapdb.Item) error {
		err := kv.Decode(item)
		isKey := func(key []byte) bool { return bytes.Equal(kv.Key, key) }
		isPrefix := func(prefix []byte) bool { return bytes.HasPrefix(kv.Key, prefix) }
		if slices.ContainsFunc(d.Keys, isKey) || slices.ContainsFunc(d.Prefixes, isPrefix) {
			live[string(kv.Key)] = !kv.Tombstone
		}
		return err
	})
	return live, err
}

func proposeNoAuth(db *datadir.Backend) (p proposal, err error) {
	if !db.AuthEnabled {
		return proposal{notes: []string{"The cluster's auth is off already."}}, nil
	}
	p.notes = []string{"Users and roles stay. Until auth is on again, anyone who can connect can read and write every key."}
	p.afterwards = []string{"Keep clients away. Once etcd runs: `etcdctl user passwd root`, then `etcdctl auth enable`."}
	err = p.add(db, &etcdserverpb.InternalRaftRequest{AuthDisable: &etcdserverpb.AuthDisableRequest{}})
	return p, err
}
