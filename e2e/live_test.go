package e2e

import (
	"context"
	"flag"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

var liveRuns = flag.Int("live-runs", 30, "how often to read a busy member of each minor")

// keepBusy repeats each task until the test ends, and passes over its errors.
func keepBusy(t *testing.T, client *clientv3.Client, tasks map[time.Duration]func(context.Context, *clientv3.Client, int)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	t.Cleanup(func() { cancel(); running.Wait() })
	for period, task := range tasks {
		running.Go(func() {
			for round, ticks := 0, time.Tick(period); ctx.Err() == nil; round++ {
				task(ctx, client, round)
				<-ticks
			}
		})
	}
}

// TestLiveReadsSeeOneMoment reads under writes, compaction and defrag. Two keys always change in one txn,
// and a third of the writes is deleted again, so a read that mixes moments shows. For a long run:
//
//	go test ./e2e -timeout 0 -run TestLiveReads -live-runs 334
func TestLiveReadsSeeOneMoment(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		m := etcdtest.Start(t, release, 1, "--snapshot-count=50", "--max-snapshots=2").Members[0]
		m.Fill("/old/", 200, 6000)
		m.Put("/pair/a", "0")
		m.Put("/pair/b", "0")
		m.Apply(clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpPut("/pair/a", "0"), clientv3.OpPut("/pair/b", "0")}, nil))
		keepBusy(t, m.Client(), map[time.Duration]func(context.Context, *clientv3.Client, int){
			4 * time.Millisecond: func(ctx context.Context, client *clientv3.Client, round int) {
				value := fmt.Sprint(round)
				_, _ = client.Txn(ctx).Then(clientv3.OpPut("/pair/a", value), clientv3.OpPut(fmt.Sprint("/churn/", round%60), strings.Repeat(value, 200)),
					clientv3.OpDelete(fmt.Sprint("/churn/", (round+20)%60)), clientv3.OpPut("/pair/b", value)).Commit()
			},
			300 * time.Millisecond: func(ctx context.Context, client *clientv3.Client, _ int) {
				if now, err := client.Get(ctx, "/pair/a"); err == nil {
					_, _ = client.Compact(ctx, now.Header.Revision)
				}
			},
			700 * time.Millisecond: func(ctx context.Context, client *clientv3.Client, _ int) { _, _ = client.Defragment(ctx, m.ClientURL) },
		})
		for i := range *liveRuns {
			switch i % 10 {
			case 0:
				requireSays(t, mustExit(t, exitFine, "recover", "--live", "--output", filepath.Join(t.TempDir(), "now.db"), m.Dir), "Proved whole")
			case 1:
				mustExit(t, exitFine, "history", "--live", m.Dir, "/pair/a")
			case 2, 3, 4, 5:
				r := mustExit(t, exitFine, "verify", "--live", fmt.Sprint("--deep=", i%10 == 2), m.Dir)
				if strings.Contains(r.stdout, "warning") {
					t.Fatalf("a healthy member has a warning: %s", r)
				}
			default:
				rows := strings.Split(mustExit(t, exitFine, "db", "keys", "--live", m.Dir).stdout, "\n")
				a, b := strings.Fields(rows[len(rows)-3]), strings.Fields(rows[len(rows)-2])
				if len(rows) < 204 || len(rows) > 264 || a[1] != b[1] {
					t.Fatalf("these %d rows are of no one moment; they end with %q and %q", len(rows), a, b)
				}
			}
		}
	})
}
