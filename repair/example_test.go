package repair_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/repair"
)

// sampleMember extracts a data dir of etcd 3.6 into a new folder.
func sampleMember() (folder, dir string) {
	folder, err := os.MkdirTemp("", "example-")
	if err != nil {
		panic(err)
	}
	dir = filepath.Join(folder, "data")
	if err := fixtures.Extract("v3.6", dir); err != nil {
		panic(err)
	}
	return folder, dir
}

// Rebuild a deleted db from the member's log.
func ExampleRunContext() {
	folder, dir := sampleMember()
	defer os.RemoveAll(folder)
	if err := os.Remove(filepath.Join(dir, "member", "snap", "db")); err != nil {
		panic(err)
	}

	plans, verdict, err := repair.RunContext(context.Background(), job.Request{Dirs: []string{dir}}, repair.Options{})
	if err != nil {
		panic(err)
	}
	fmt.Println(verdict.Proof, plans[0].Applied)
	// Output: proved true
}

// Write a backup of the keys as they were at revision 20.
func ExampleRecoverContext() {
	folder, dir := sampleMember()
	defer os.RemoveAll(folder)
	m, err := datadir.OpenContext(context.Background(), dir, datadir.Options{})
	if err != nil {
		panic(err)
	}
	defer m.Close()

	backup, err := repair.RecoverContext(context.Background(), m, repair.RecoverOptions{Output: filepath.Join(folder, "before.db"), ToRevision: 20})
	if err != nil {
		panic(err)
	}
	fmt.Println(backup.Proof, backup.Revision, backup.Written)
	// Output: proved 20 true
}
