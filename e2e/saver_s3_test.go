//go:build s3

package e2e

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

const s3Users = `{"identities": [{"name": "saver", "credentials": [{"accessKey": "saver", "secretKey": "secret"}], "actions": ["Admin", "Read", "List", "Write"]}]}`

// startS3 runs the SeaweedFS that $WEED names, with one bucket, and returns its URL.
func startS3(t *testing.T) string {
	dir, endpoint := t.TempDir(), etcdtest.FreeURL(t)
	portOf := func(url string) string { return url[strings.LastIndex(url, ":")+1:] }
	must(t, os.WriteFile(filepath.Join(dir, "users.json"), []byte(s3Users), 0o600))
	args := []string{
		"server", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.config=" + filepath.Join(dir, "users.json"), "-s3.port.iceberg=0",
		"-s3.port=" + portOf(endpoint), "-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=0", "-master.peers=none",
	}
	for _, listener := range []string{"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc"} {
		args = append(args, "-"+listener+"="+portOf(etcdtest.FreeURL(t)))
	}
	weed := exec.Command(os.Getenv("WEED"), args...)
	weed.Dir, weed.Env = dir, []string{"HOME=" + dir, "TMPDIR=" + dir}
	server := etcdtest.StartHelper(t, weed)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(server.Log()[max(len(server.Log())-1500, 0):])
		}
	})
	client, err := minio.New(strings.TrimPrefix(endpoint, "http://"), &minio.Options{Creds: credentials.NewStaticV4("saver", "secret", ""), MaxRetries: 1})
	must(t, err)
	etcdtest.Eventually(t, "S3 stores a file", func() bool {
		_ = client.MakeBucket(t.Context(), "backups", minio.MakeBucketOptions{}) // it may be there from the last try
		_, err := client.PutObject(t.Context(), "backups", "probe", strings.NewReader(strings.Repeat("x", 1<<20)), 1<<20, minio.PutObjectOptions{})
		return err == nil
	})
	return endpoint
}

func TestS3(t *testing.T) {
	a := archive{t: t, location: "s3://backups/etcd/blue", flags: []string{"--s3-endpoint", startS3(t)}}
	file := filepath.Join(t.TempDir(), "credentials")
	for _, name := range []string{"AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY", "AWS_PROFILE"} {
		t.Setenv(name, "")
	}
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
	requireSays(t, mustExit(t, exitCannotRun, a.command("list")...), "AWS_ACCESS_KEY_ID")
	must(t, os.WriteFile(file, []byte("[default]\naws_access_key_id = saver\naws_secret_access_key = wrong\n"), 0o600))
	requireSays(t, mustExit(t, exitCannotRun, a.command("list")...), "signature")
	must(t, os.WriteFile(file, []byte("[default]\naws_access_key_id = saver\naws_secret_access_key = secret\n"), 0o600))

	identity, recipient := newIdentity(t)
	mustExit(t, exitFine, a.command("init", "--recipient", recipient)...)
	c := etcdtest.Start(t, etcdtest.V36, 3)
	m := c.Members[0]
	var savers []*etcdtest.Helper
	for _, m := range c.Members {
		savers = append(savers, a.follow(m, "--recipient", recipient, "--base-every=2s"))
	}
	early := a.mark(m)
	for range 20 { // enough that cannot be compressed for a base to go up in parts
		m.Put(rand.Text(), randomBytes(1<<20))
	}
	etcdtest.Eventually(t, "there is a large base", func() bool {
		a.mark(m)
		return strings.Contains(savers[0].Log()+savers[1].Log()+savers[2].Log(), "stored a base of 2")
	})
	last := a.mark(m)
	for _, saver := range savers {
		if saver.Kill(); strings.Contains(saver.Log(), "If-None-Match") {
			t.Error(saver.Log())
		}
	}
	c.Kill()

	a.requireRestores(etcdtest.V36, early, early.byRevision(), "--identity", identity)
	mustExit(t, exitFine, a.command("prune", "--keep=0s")...)
	a.flags = append(a.flags, "--identity", identity)
	mustExit(t, exitFine, append([]string{"verify", "--deep", a.location}, a.flags...)...)
	a.requireRestores(etcdtest.V36, last)
	mustExit(t, exitProblem, append([]string{"recover", "--dry-run", early.byRevision(), a.location}, a.flags...)...)
}

func randomBytes(size int) string {
	content := make([]byte, size)
	_, _ = rand.Read(content) // never fails
	return string(content)
}
