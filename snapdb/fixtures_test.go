package snapdb

import (
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.uber.org/zap"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/version"
)

func rowsByBbolt(t *testing.T, path string) rows {
	bolt, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true})
	must(t, err)
	defer bolt.Close()
	found := rows{}
	must(t, bolt.View(func(tx *bbolt.Tx) error {
		return tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
			return bucket.ForEach(func(key, value []byte) error {
				found.add(Bucket(name), key, value)
				return nil
			})
		})
	}))
	return found
}

func TestRealBackendsReadAsBboltReadsThem(t *testing.T) {
	for _, name := range []string{"v3.5/member/snap/db", "v3.6/member/snap/db", "v3.7/member/snap/db", "v3.7-upgraded/member/snap/db", "v3.6.backup"} {
		t.Run(name, func(t *testing.T) {
			path := fixtures.Copy(t, name)
			db, err := Open(path)
			must(t, err)
			defer db.Close()
			result, found := survey(t, db)
			equal(t, "damage", result.Damage, nil)
			equal(t, "rows", found, rowsByBbolt(t, path))
			equal(t, "trailer", db.HasTrailer, name == "v3.6.backup")

			buckets, err := db.Buckets()
			must(t, err)
			equal(t, "buckets", buckets, EtcdBuckets())
			for bucket, items := range found {
				for key, value := range items {
					must(t, decodeRow(bucket, key, value))
				}
			}
		})
	}
}

func TestRealSnapsReadAsUpstreamReadsThem(t *testing.T) {
	for _, version := range []version.Version{release.V(5, 0), release.V(6, 0), release.V(7, 0)} {
		t.Run(version.Short(), func(t *testing.T) {
			dir := fixtures.Copy(t, "v"+version.Short()+"/member/snap")
			theirs, err := snap.New(zap.NewNop(), dir).Load()
			must(t, err)
			want := &Snap{Index: theirs.GetMetadata().GetIndex(), Term: theirs.GetMetadata().GetTerm(), Store: theirs.GetData()}
			want.ConfState.Voters = convert[ID](theirs.GetMetadata().GetConfState().GetVoters())
			ours, err := ReadSnap(filepath.Join(dir, want.Name()))
			must(t, err)
			equal(t, "snap", ours, want)

			db, err := Open(filepath.Join(dir, "db"))
			must(t, err)
			defer db.Close()
			state, err := db.ReadState()
			must(t, err)
			store, err := ParseV2Store(ours.Store)
			must(t, err)
			equal(t, "versions", []string{store.Version.String(), state.ClusterVersion.String()}, []string{version.String(), version.String()})
			equal(t, "roster", store.Roster, state.Roster)
		})
	}
}
