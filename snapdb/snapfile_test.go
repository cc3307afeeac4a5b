package snapdb

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/coreos/go-semver/semver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v2store"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/testutil/fuzzguard"
)

func testSnap(t testing.TB) *Snap {
	store := NewV2Store()
	store.Roster, store.Version = testRoster, release.V(5, 0)
	data, err := store.Encode()
	must(t, err)
	return &Snap{Index: 42, Term: 3, ConfState: testRoster.ConfState(), Store: data}
}

// upstreamStore holds a file for each path, or a directory if it ends in a slash.
func upstreamStore(t testing.TB, paths ...string) v2store.Store {
	store := v2store.New("/0", "/1")
	for _, path := range paths {
		_, err := store.Set(path, path[len(path)-1] == '/', "", v2store.TTLOptionSet{})
		must(t, err)
	}
	return store
}

func parseUpstream(t testing.TB, store v2store.Store) *V2Store {
	data, err := store.Save()
	must(t, err)
	parsed, err := ParseV2Store(data)
	must(t, err)
	return parsed
}

func TestEtcdReadsOurSnap(t *testing.T) {
	ours := testSnap(t)
	content, err := ours.Encode()
	must(t, err)
	path := filepath.Join(t.TempDir(), ours.Name())
	must(t, os.WriteFile(path, content, 0o600))

	read, err := snap.Read(zap.NewNop(), path)
	must(t, err)
	meta := read.GetMetadata()
	equal(t, "index, term and members",
		[][]uint64{{meta.GetIndex(), meta.GetTerm()}, meta.GetConfState().GetVoters(), meta.GetConfState().GetLearners()},
		[][]uint64{{42, 3}, {0xa1}, {1<<64 - 2}})

	store := upstreamStore(t)
	must(t, store.Recovery(read.GetData()))
	members, removed := membership.MembersFromStore(zap.NewNop(), store)
	equal(t, "members", []*membership.Member{members[0xa1], members[1<<64-2]}, []*membership.Member{upstreamVoter, upstreamLearner})
	equal(t, "counts", []any{len(members), len(removed), removed[0xdead]}, []any{2, 1, true})
	event, err := store.Get(membership.StoreClusterVersionKey(), false, false)
	must(t, err)
	equal(t, "version", *event.Node.Value, "3.5.0")

	// A write needs the watcher hub and the statistics, which the file leaves out.
	_, err = store.Set("/1/key", false, "value", v2store.TTLOptionSet{})
	must(t, err)
	equal(t, "roster after etcd saves it", parseUpstream(t, store).Roster, testRoster)
}

func TestWeReadEtcdsSnap(t *testing.T) {
	cluster := membership.NewClusterFromMembers(zap.NewNop(), 1, []*membership.Member{upstreamVoter, upstreamLearner})
	cluster.SetVersion(semver.New("3.6.0"), func(*zap.Logger, *semver.Version) {}, membership.ApplyV2storeOnly)
	store := upstreamStore(t, membership.RemovedMemberStoreKey(0xdead))
	cluster.Store(store)
	data, err := store.Save()
	must(t, err)
	want := &Snap{Index: 42, Term: 3, ConfState: ConfState{Voters: []ID{1, 2}}, Store: data}
	dir := t.TempDir()
	must(t, snap.New(zap.NewNop(), dir).SaveSnap(&raftpb.Snapshot{Data: data, Metadata: &raftpb.SnapshotMetadata{
		Index: &want.Index, Term: &want.Term, ConfState: &raftpb.ConfState{Voters: []uint64{2, 1}},
	}}))

	got, err := ReadSnap(filepath.Join(dir, want.Name()))
	must(t, err)
	equal(t, "snap", got, want)
	parsed, err := ParseV2Store(got.Store)
	must(t, err)
	equal(t, "roster", parsed.Roster, testRoster)
	equal(t, "version", parsed.Version, release.V(6, 0))
}

func TestV2KeysSurviveEncoding(t *testing.T) {
	expires := time.Date(2100, 1, 2, 3, 4, 5, 0, time.UTC)
	store := upstreamStore(t, "/1/empty/", "/1/_hidden", "/2/users/")
	_, err := store.Set("/1/a/b", false, "value", v2store.TTLOptionSet{ExpireTime: expires})
	must(t, err)
	data, err := parseUpstream(t, store).Encode()
	must(t, err)
	recovered := upstreamStore(t)
	must(t, recovered.Recovery(data))

	equal(t, "index", recovered.Index(), store.Index())
	equal(t, "has TTL keys", recovered.HasTTLKeys(), true)
	equal(t, "keys", parseUpstream(t, recovered).UserKeys(), []V2Key{
		{Path: "/1/_hidden", CreatedIndex: 2, ModifiedIndex: 2},
		{Path: "/1/a/b", Value: "value", Expires: expires, CreatedIndex: 4, ModifiedIndex: 4},
		{Path: "/1/empty", Dir: true, CreatedIndex: 1, ModifiedIndex: 1},
	})
}

func TestCustomContentAgreesWithEtcd(t *testing.T) {
	for _, path := range []string{"/0/other", "/1/key", "/1/dir/", "/1/_hidden", "/_top/key", "/2/enabled", "/2/users/", "/2/users/root", "/2/users/_x", "/3/"} {
		store := upstreamStore(t, path)
		metaOnly, err := membership.IsMetaStoreOnly(store)
		must(t, err)
		equal(t, path, parseUpstream(t, store).HasCustomContent(true), !metaOnly)
	}
	equal(t, "empty auth, not tolerated", parseUpstream(t, upstreamStore(t, "/2/users/")).HasCustomContent(false), true)
}

func TestBadSnapFiles(t *testing.T) {
	sound, err := testSnap(t).Encode()
	must(t, err)
	flipped := slices.Clone(sound)
	flipped[100] ^= 1
	path := filepath.Join(t.TempDir(), "x.snap")
	for name, content := range map[string][]byte{"empty": nil, "flipped": flipped, "truncated": sound[:100], "zeroed": make([]byte, 100), "no data": {8, 1}} {
		must(t, os.WriteFile(path, content, 0o600))
		_, ours := ReadSnap(path)
		if _, theirs := snap.Read(zap.NewNop(), path); !errors.Is(ours, ErrBadSnap) || theirs == nil {
			t.Errorf("%s: we say %v, etcd says %v", name, ours, theirs)
		}
	}
}

func TestBadV2Stores(t *testing.T) {
	under0 := func(children string) string { return `{"Root":{"Children":{"0":{"Children":{` + children + `}}}}}` }
	for _, data := range []string{
		``, `{}`, `{"Root":{}}`, `{"Root":{"Children":{"1":null}}}`,
		under0(`"version":{"Value":"three"}`),
		under0(`"removed_members":{"Children":{"xyz":{}}}`),
		under0(`"members":{"Children":{"a1":{}}}`),
		under0(`"members":{"Children":{"a1":{"Children":{"raftAttributes":{"Value":"{}"},"stray":{}}}}}`),
	} {
		if _, err := ParseV2Store([]byte(data)); err == nil {
			t.Errorf("%s was accepted", data)
		}
	}
}

func FuzzSnap(f *testing.F) {
	seed := testSnap(f)
	file, err := seed.Encode()
	must(f, err)
	f.Add(file)
	f.Add(seed.Store)
	f.Add([]byte(`{"Root":{"Children":{"1":{"Children":{"k":{"Path":"/1/k","ExpireTime":"2100-01-01T00:00:00Z"}}}}},"Stats":null}`))

	// The input is also tried as a v2 store, since few mutations get past the CRC.
	f.Fuzz(func(t *testing.T, data []byte) {
		fuzzguard.Run(t, len(data), func() {
			checkSnapRoundTrip(t, data)
			checkV2RoundTrip(t, data)
		})
	})
}

func checkSnapRoundTrip(t *testing.T, data []byte) {
	first, err := decodeSnap(data)
	if err != nil {
		equal(t, "wraps ErrBadSnap", errors.Is(err, ErrBadSnap), true)
		return
	}
	encoded, err := first.Encode()
	must(t, err)
	second, err := decodeSnap(encoded)
	must(t, err)
	equal(t, "snap", second, first)
}

func checkV2RoundTrip(t *testing.T, data []byte) {
	first, err := ParseV2Store(data)
	if err != nil {
		return
	}
	encoded, err := first.Encode()
	if _, badTime := errors.AsType[*json.MarshalerError](err); badTime {
		return // Go reads some time zones that it will not write.
	}
	must(t, err)
	second, err := ParseV2Store(encoded)
	must(t, err)
	equal(t, "roster", second.Roster, first.Roster)
	equal(t, "version", second.Version, first.Version)
	equal(t, "number of keys", len(second.UserKeys()), len(first.UserKeys()))
	equal(t, "custom content", second.HasCustomContent(true), first.HasCustomContent(true))
}
