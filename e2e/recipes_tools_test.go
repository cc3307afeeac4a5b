package e2e

import (
	"context"
	"path/filepath"
	"slices"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// Recipes that use etcd's own means of going back.

func previousMinor(release etcdtest.Release) etcdtest.Release {
	return minors[slices.Index(minors, release)-1]
}

func enableDowngrade(minor string) etcdtest.Request {
	return func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Downgrade(ctx, clientv3.DowngradeEnable, minor)
		return err
	}
}

func downgradedOnline(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1)
	minor := previousMinor(release).Minor()
	m.Do("enable a downgrade", enableDowngrade(minor))
	c.AwaitVersion(minor)
	return stopped(c)
}

// downgradeFlagOnly asks 3.5 for a downgrade: it sets the flag, never answers,
// and then refuses its own files.
func downgradeFlagOnly(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1)
	client, answer := m.Client(), make(chan error)
	ctx, cancel := context.WithCancel(t.Context())
	go func() { answer <- enableDowngrade("3.4")(ctx, client) }()
	etcdtest.Eventually(t, "the flag is set", func() bool { return m.Said("ready to downgrade") })
	cancel()
	if <-answer == nil {
		t.Fatal("the downgrade was answered")
	}
	return stopped(c)
}

func migrated(t *testing.T, release etcdtest.Release) specimen {
	s := noSnapshot(t, release)
	release.Etcdutl(t, "migrate", "--data-dir", s.first().Dir, "--target-version", previousMinor(release).Minor())
	return s
}

// backUp returns a backup file, and what it holds.
func backUp(t *testing.T, release etcdtest.Release) (string, etcdtest.Data) {
	t.Helper()
	c, m := startPopulated(t, release, 1)
	m.AddUser("alice", "/alice/")
	m.EnableAuth()
	path := filepath.Join(t.TempDir(), "backup.db")
	m.SaveBackup(path)
	return path, killed(c).state.Data
}

// restore returns a cluster that has never run. etcdutl verifies the file's hash.
func restore(t *testing.T, release etcdtest.Release, backup string, flags ...string) *etcdtest.Cluster {
	t.Helper()
	c := etcdtest.New(t, 1)
	m := c.Members[0]
	release.Etcdutl(t, append([]string{"snapshot", "restore", backup, "--data-dir", m.Dir, "--name", m.Name,
		"--initial-cluster", m.Name + "=" + m.PeerURL, "--initial-advertise-peer-urls", m.PeerURL}, flags...)...)
	return c
}

func restored(t *testing.T, release etcdtest.Release) specimen {
	backup, _ := backUp(t, release)
	return asServedBy(t, restore(t, release, backup), release)
}

func restoredAndRun(t *testing.T, release etcdtest.Release) specimen {
	backup, _ := backUp(t, release)
	c := restore(t, release, backup)
	c.Upgrade(release)
	c.Members[0].Put("/after-the-restore", "value")
	return stopped(c)
}
