package downgrade_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/version"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func on(dirs ...string) job.Request { return job.Request{Dirs: dirs} }

func target(t *testing.T, text string) version.Target {
	t.Helper()
	parsed, err := downgrade.ParseTarget(text)
	must(t, err)
	return parsed
}

func open(t *testing.T, path string) *datadir.Member {
	t.Helper()
	m, err := datadir.OpenContext(context.Background(), path, datadir.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, m.Close()) })
	return m
}

func threeMembers(t *testing.T) []string {
	t.Helper()
	root := fixtures.Copy(t, "v3.6-cluster")
	return []string{filepath.Join(root, "m1"), filepath.Join(root, "m2"), filepath.Join(root, "m3")}
}

// requireVerdict also requires exactly these IDs among the errors.
func requireVerdict(t *testing.T, path, release string, want downgrade.Verdict, wantIDs ...verify.ID) {
	t.Helper()
	report, err := downgrade.CheckContext(context.Background(), open(t, path), target(t, release), downgrade.CheckOptions{})
	must(t, err)
	var ids []verify.ID
	for _, f := range report.Findings.Errors() {
		ids = append(ids, f.ID)
	}
	slices.Sort(ids)
	equal(t, "errors for "+release, slices.Compact(ids), slices.Sorted(slices.Values(wantIDs)))
	equal(t, "verdict for "+release, report.Verdict, want)
}

func mustDowngrade(t *testing.T, request job.Request, release string, options downgrade.Options) []*job.Plan {
	t.Helper()
	plans, err := downgrade.RunContext(context.Background(), request, target(t, release), options)
	must(t, err)
	equal(t, "plans", len(plans), len(request.Dirs))
	for i, dir := range request.Dirs {
		equal(t, "applied", plans[i].Applied, true)
		requireVerdict(t, dir, release, downgrade.OK)
	}
	return plans
}

// requireRefused requires the code, and that no file was written.
func requireRefused(t *testing.T, request job.Request, release string, want refusal.Code) {
	t.Helper()
	request.Hook = func(op, path string) error {
		t.Errorf("a refused change went on to %s %s", op, path)
		return nil
	}
	_, err := downgrade.RunContext(context.Background(), request, target(t, release), downgrade.Options{})
	equal(t, fmt.Sprintf("code of the error %v", err), refusal.CodeOf(err), want)
}

// rowsOf has a digest of each row in the buckets.
func rowsOf(t *testing.T, path string, buckets ...snapdb.Bucket) map[string]string {
	t.Helper()
	rows := map[string]string{}
	db := open(t, path).Backend.DB
	for _, bucket := range buckets {
		must(t, db.Scan(snapdb.Scan{Bucket: bucket}, func(item *snapdb.Item) error {
			rows[fmt.Sprintf("%s/%q", bucket, item.Key)] = digest(item.Value)
			return nil
		}))
	}
	if len(rows) == 0 {
		t.Fatalf("%s has no rows in %s", path, buckets)
	}
	return rows
}

// contentsOf has a digest of each row of the db, and of each other file.
func contentsOf(t *testing.T, dir string) map[string]string {
	t.Helper()
	contents := rowsOf(t, dir, snapdb.EtcdBuckets()...)
	paths, err := filepath.Glob(filepath.Join(dir, "member", "*", "*"))
	must(t, err)
	for _, path := range paths {
		if name := filepath.Base(path); name != "db" {
			content, err := os.ReadFile(path)
			must(t, err)
			contents[name] = digest(content)
		}
	}
	return contents
}

func digest(content []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(content)) }

// withV2Put returns a member of 3.5 whose last entry puts a key through the v2 API.
func withV2Put(t *testing.T, key, value string) string {
	t.Helper()
	request := protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), 1) // its ID
	for i, field := range []string{"PUT", "/1" + key, value} {
		request = protowire.AppendTag(request, protowire.Number(2+i), protowire.BytesType)
		request = protowire.AppendString(request, field)
	}
	d := damage.Copy(t, "3.5")
	d.AppendEntry(d.Term, d.Last+1, request)
	d.AppendHardState(d.Term, d.Last+1)
	return d.Path
}
