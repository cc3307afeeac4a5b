//go:build etcd34

package e2e

import (
	"context"
	"os"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func TestEtcd34ApplierDifferences(t *testing.T) {
	t.Parallel()
	for _, d := range disputes {
		t.Run(d.name, func(t *testing.T) { d.holdTo(t, etcdtest.V34) })
	}
}

func TestEtcd34ApplierDecidesEverydayRequests(t *testing.T) { decidesEverydayRequests(t, etcdtest.V34) }

func TestEtcd34ApplierCompactsAtADelete(t *testing.T) { compactsAtADelete(t, etcdtest.V34) }

// Only 3.4 logs a plain password, so later releases are given its log to apply.
func TestEtcd34ApplierLongPassword(t *testing.T) {
	t.Parallel()
	for _, r := range []etcdtest.Release{etcdtest.V34, etcdtest.V359, etcdtest.V35} {
		t.Run(string(r), func(t *testing.T) {
			t.Parallel()
			m := etcdtest.Start(t, etcdtest.V34, 1).Members[0]
			m.Stop()
			earlier := etcdtest.Copy(t, backendPath(m))
			m.Start(etcdtest.V34)
			m.Do("add a user", func(ctx context.Context, client *clientv3.Client) error {
				_, err := client.UserAdd(ctx, "bob", strings.Repeat("x", 73))
				return err
			})
			m.Stop()
			must(t, os.Rename(earlier, backendPath(m)))
			m.Start(r)
			_, ran := m.State().Users["bob"]
			m.Stop()

			if listed := differencesOf(t, r).Has(release.AcceptsLongPassword); ran != listed {
				t.Fatalf("the request ran: %t; the table lists this release: %t", ran, listed)
			}
			requireOneDoubt(t, m, replayOptions{})
		})
	}
}
