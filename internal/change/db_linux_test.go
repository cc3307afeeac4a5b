package change_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/job"
)

func TestNewDBIsWrittenOnceAndUnseen(t *testing.T) {
	dir := fixtures.Copy(t, "v3.6-fresh")
	snapDir := filepath.Dir(dbOf(dir))
	before, err := os.Stat(snapDir)
	must(t, err)
	var written os.FileInfo
	request := on(dir)
	request.Confirm = func(plans []*job.Plan) (_ bool, err error) {
		if now, err := os.Stat(snapDir); err != nil || !now.ModTime().Equal(before.ModTime()) {
			t.Errorf("planning has changed the folder: %v", err)
		}
		written, err = os.Stat(plans[0].Scratch.Path)
		return true, err
	}

	_, err = change.Run(t.Context(), request, replaceDB)

	must(t, err)
	if placed, err := os.Stat(dbOf(dir)); err != nil || !os.SameFile(placed, written) {
		t.Errorf("the db is a copy of the scratch db: %v", err)
	}
}
