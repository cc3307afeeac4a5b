package rebuild

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"testing"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/proof"
)

// countdown is a context that is cancelled once it has been asked a number of times.
type countdown struct {
	context.Context
	left atomic.Int64
}

func (c *countdown) Err() error {
	if c.left.Add(-1) < 0 {
		return context.Canceled
	}
	return nil
}

func TestCancelledRunGivesNoVerdictAndLeavesNoFile(t *testing.T) {
	l := plainLife(t, "a")
	m := l.member(zeroRevision(t, l.newest(), l.modified["/old/30"]), oldKeys+1)
	backup := backupOf(t, l.commits[0])
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)

	for name, moment := range map[string]Moment{"newest": {}, "rewound": {Revision: 40}} {
		for checks := int64(0); ; checks += 1 + checks/8 {
			ctx := &countdown{Context: t.Context()}
			ctx.left.Store(checks)
			options := Options{From: []*datadir.Member{backup.WithContext(ctx)}, Goal: proof.Goal{UpTo: proof.WholeLog}, Moment: moment}
			result, err := Run(m.WithContext(ctx), options)
			if ctx.left.Load() >= 0 {
				must(t, err)
				must(t, result.discard())
				if checks == 0 {
					t.Errorf("%s: the context was never asked", name)
				}
				break
			}
			if result != nil || !errors.Is(err, context.Canceled) {
				t.Fatalf("%s, cancelled after %d checks: %+v, %v", name, checks, result, err)
			}
			if left, err := os.ReadDir(temp); len(left) > 0 || err != nil {
				t.Fatalf("%s, cancelled after %d checks: %v is left, %v", name, checks, left, err)
			}
		}
	}
}
