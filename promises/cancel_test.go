package promises

import (
	"context"
	"crypto/sha256"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/keys"
	"github.com/etcdmend/etcdmend/progress"
	"github.com/etcdmend/etcdmend/repair"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

type operation func(ctx context.Context, dir string) error

// reading gives an operation the member m1.
func reading(use func(context.Context, *datadir.Member) error) operation {
	return func(ctx context.Context, dir string) error {
		m, err := datadir.OpenContext(ctx, filepath.Join(dir, "m1"), datadir.Options{})
		if err != nil {
			return err
		}
		return errors.Join(use(ctx, m), m.Close())
	}
}

func onAll(dir string) job.Request {
	return job.Request{Dirs: []string{filepath.Join(dir, "m1"), filepath.Join(dir, "m2"), filepath.Join(dir, "m3")}}
}

func downgradeAll(ctx context.Context, dir string) error {
	target, _ := downgrade.ParseTarget("3.5")
	_, err := downgrade.RunContext(ctx, onAll(dir), target, downgrade.Options{})
	return err
}

func zeroLeaf(m members) {
	d := m.open("m1")
	row := d.Rows(snapdb.KeyBucket)[0]
	d.ZeroPage(snapdb.PageID(row.Offset / int64(d.Meta().PageSize)))
}

func require(holds bool, err error) error {
	if err == nil && !holds {
		return errors.New("the result is wrong")
	}
	return err
}

// Each operation is cancelled at each of its reads and copies in turn.
func TestCancellingGivesTheWholeResultOrNone(t *testing.T) {
	for name, c := range map[string]struct {
		before func(members)
		run    operation
	}{
		"verify": {run: reading(func(ctx context.Context, m *datadir.Member) error {
			report, err := verify.MemberContext(ctx, m, verify.Options{})
			return require(err == nil && report.Verdict == verify.OK, err)
		})},
		"check": {run: reading(func(ctx context.Context, m *datadir.Member) error {
			reports, err := downgrade.CheckAllContext(ctx, m, downgrade.CheckOptions{})
			return require(err == nil && reports[len(reports)-1].Verdict == downgrade.OK, err)
		})},
		"compare": {run: reading(func(ctx context.Context, m *datadir.Member) error {
			report, err := downgrade.Describe(ctx, m, downgrade.DescribeOptions{Digests: true})
			if err != nil {
				return err
			}
			judgement, err := cluster.Compare(ctx, []*cluster.View{{Report: report, Files: m}}, cluster.Question{})
			return require(err == nil && judgement.Verdict == cluster.NoQuorum && len(judgement.Lost) == 2, err) // one member of three
		})},
		"keys": {run: reading(func(ctx context.Context, m *datadir.Member) error {
			count := 0
			err := keys.Range(ctx, m, nil, keys.Latest, func(*snapdb.KeyValue) error {
				count++
				return nil
			})
			return require(count > 0, err)
		})},
		"recover": {zeroLeaf, reading(func(ctx context.Context, m *datadir.Member) error {
			backup, err := repair.RecoverContext(ctx, m, repair.RecoverOptions{Output: m.Root + ".db", AcceptUnproved: true})
			return require(err == nil && backup.Written && len(backup.Losses) == 1, err) // the other voters are not given
		})},
		"repair": {zeroLeaf, func(ctx context.Context, dir string) error {
			plans, verdict, err := repair.RunContext(ctx, job.Request{Dirs: onAll(dir).Dirs[:1]}, repair.Options{})
			return require(err == nil && plans[0].Applied && verdict.Proof == repair.Proved, err)
		}},
		"downgrade": {run: downgradeAll},
		"undo": {func(m members) { must(m.t, downgradeAll(m.t.Context(), m.dir)) }, func(ctx context.Context, dir string) error {
			plans, err := downgrade.UndoContext(ctx, onAll(dir))
			return require(err == nil && plans[2].Applied, err)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			dir, temp := fixtures.Copy(t, "v3.6-cluster"), t.TempDir()
			if c.before != nil {
				c.before(members{t: t, dir: dir})
			}
			t.Setenv("TMPDIR", temp)
			want := contentsOf(t, dir)
			cancelled := 0
			for {
				err := cancelAt(t, cancelled, dir, c.run)
				if left, _ := os.ReadDir(temp); len(left) > 0 {
					t.Fatalf("cancelled at report %d, it leaves %v", cancelled, left)
				}
				if err == nil {
					break
				}
				if !errors.Is(err, context.Canceled) || !maps.Equal(want, contentsOf(t, dir)) {
					t.Fatalf("cancelled at report %d, it changes a file or gives: %v", cancelled, err)
				}
				cancelled++
			}
			t.Logf("it can be cancelled at %d points", cancelled)
			if cancelled < 3 {
				t.Error("that is too few")
			}
		})
	}
}

func cancelAt(t *testing.T, position int, dir string, run operation) error {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var last int64
	return run(progress.With(ctx, func(bytes int64) {
		if bytes < last {
			t.Errorf("the progress falls from %d to %d", last, bytes)
		}
		last = bytes
		if position == 0 {
			cancel()
		}
		position--
	}), dir)
}

func contentsOf(t *testing.T, dir string) map[string][sha256.Size]byte {
	sums := map[string][sha256.Size]byte{}
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var content []byte
		if err == nil && !entry.IsDir() {
			content, err = os.ReadFile(path)
		}
		sums[path] = sha256.Sum256(content)
		return err
	}))
	return sums
}
