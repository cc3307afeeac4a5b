package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// dbAnswers is what a server, or the db commands, say about one revision.
type dbAnswers struct {
	Keys []dbKey
	Hash dbHash
}

type dbKey struct {
	Key            string `json:"key"`
	Value          string `json:"value"`
	CreateRevision int64  `json:"create_revision"`
	ModRevision    int64  `json:"mod_revision"`
	Version        int64  `json:"version"`
	Lease          int64  `json:"lease"`
	Size           int    `json:"size"`
}

type dbHash struct {
	Hash            uint32 `json:"hash"`
	CompactRevision int64  `json:"compact_revision"`
}

func TestDBCommandsAnswerAsTheServerDoes(t *testing.T) {
	t.Parallel()
	for seed, release := range []etcdtest.Release{etcdtest.V35, etcdtest.V36, etcdtest.V37} {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			h := &history{t: t, random: rand.New(rand.NewPCG(uint64(seed), 0)), cluster: etcdtest.Start(t, release, 1)}
			m := h.member()
			for _, stage := range []struct {
				name  string
				begin func()
			}{
				{"never compacted", func() {}},
				{"compacted at a put", h.compact},
				{"compacted at a delete", func() {
					h.write()
					m.Put("/doomed", "soon")
					m.Apply(clientv3.OpDelete("/doomed"))
					m.Compact()
				}},
			} {
				t.Log(stage.name)
				before := m.State().Revision - 1
				served := serverAnswers(m, max(before, 1)).Keys
				stage.begin()
				for range 12 {
					pick(h.random, []func(){h.write, h.write, h.transact, h.grant, h.revoke})()
				}
				// With no key left, etcd hashes by another rule.
				m.Apply(clientv3.OpDelete("/", clientv3.WithPrefix()))
				h.write()
				// A restart empties the server's cache of hashes taken while compacting.
				m.Stop()
				files := etcdtest.Copy(t, m.Dir)
				m.Start(release)
				requireSameAnswers(t, h, files)
				if before > 0 {
					if diff := cmp.Diff(served, fileAnswers(t, files, before).Keys); diff != "" {
						t.Fatalf("revision %d, rebuilt from the log (-server +files):\n%s", before, diff)
					}
				}
			}
		})
	}
}

func requireSameAnswers(t *testing.T, h *history, files string) {
	t.Helper()
	state := h.member().State()
	oldest := max(state.CompactRevision, 1)
	for revision := oldest; revision <= state.Revision; revision++ {
		want := serverAnswers(h.member(), revision)
		if diff := cmp.Diff(want, fileAnswers(t, files, revision)); diff != "" {
			t.Fatalf("at revision %d (-server +files):\n%s", revision, diff)
		}
		requireSameValue(t, files, revision, h.key(), want.Keys)
	}
	mustExit(t, exitProblem, "db", "keys", "--rev", fmt.Sprint(state.Revision+1), files)
	if oldest > 1 {
		mustExit(t, exitProblem, "db", "hash", "--rev", fmt.Sprint(oldest-1), filepath.Join(files, "member", "snap", "db"))
	}
}

func requireSameValue(t *testing.T, files string, revision int64, key string, served []dbKey) {
	t.Helper()
	get := []string{"db", "get", "--raw", "--rev", fmt.Sprint(revision), files, key}
	if i := slices.IndexFunc(served, func(k dbKey) bool { return k.Key == key }); i < 0 {
		mustExit(t, exitProblem, get...)
	} else if r := mustExit(t, exitFine, get...); r.stdout != served[i].Value {
		t.Fatalf("want %q: %s", served[i].Value, r)
	}
}

func serverAnswers(m *etcdtest.Member, revision int64) (answers dbAnswers) {
	m.Do("read at a revision", func(ctx context.Context, client *clientv3.Client) error {
		keys, err := client.Get(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(revision))
		if err != nil {
			return err
		}
		hash, err := client.HashKV(ctx, m.ClientURL, revision)
		if err != nil {
			return err
		}
		answers.Hash = dbHash{hash.Hash, hash.CompactRevision}
		for _, kv := range keys.Kvs {
			answers.Keys = append(answers.Keys, dbKey{string(kv.Key), string(kv.Value), kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease, len(kv.Value)})
		}
		return nil
	})
	return answers
}

func fileAnswers(t *testing.T, files string, revision int64) dbAnswers {
	t.Helper()
	at := fmt.Sprint("--rev=", revision)
	return dbAnswers{Keys: dbObjects[dbKey](t, "keys", "--values", at, files), Hash: dbObjects[dbHash](t, "hash", at, files)[0]}
}

// dbObjects runs a db command, and decodes each line that it prints.
func dbObjects[T any](t *testing.T, args ...string) (objects []T) {
	t.Helper()
	r := mustExit(t, exitFine, append([]string{"db", "-w", "json"}, args...)...)
	for line := range strings.Lines(r.stdout) {
		var object T
		if err := json.Unmarshal([]byte(line), &object); err != nil {
			t.Fatalf("%v: %s", err, r)
		}
		objects = append(objects, object)
	}
	return objects
}

func TestDBStatsPredictsTheSizeAfterDefrag(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	random := rand.New(rand.NewPCG(1, 0))
	for range 40 {
		var puts []clientv3.Op
		for _, n := range random.Perm(1500)[:100] {
			size := pick(random, []int{50, 300, 1000, 1000, 2500, 9000})
			puts = append(puts, clientv3.OpPut(fmt.Sprint("/key/", n), strings.Repeat("x", size)))
		}
		m.Apply(txnOf(puts...))
	}
	m.Apply(clientv3.OpDelete("/key/2", clientv3.WithPrefix()))
	m.Stop()
	stats := dbObjects[struct {
		AfterDefrag     int64 `json:"size_after_defrag"`
		AfterCompaction int64 `json:"size_after_compaction"`
	}](t, "stats", m.Dir)[0]

	m.Start(etcdtest.V36)
	requireSizeAfterDefrag(t, m, stats.AfterDefrag)
	m.Compact()
	requireSizeAfterDefrag(t, m, stats.AfterCompaction)
}

func requireSizeAfterDefrag(t *testing.T, m *etcdtest.Member, predicted int64) {
	t.Helper()
	m.Do("defragment", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Defragment(ctx, m.ClientURL)
		return err
	})
	size := m.Status().DbSize
	t.Logf("predicted %d bytes, and etcd has %d", predicted, size)
	if max(size-predicted, predicted-size) > size/50 {
		t.Error("the prediction is more than 2% off")
	}
}
