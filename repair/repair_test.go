package repair_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/repair"
	"github.com/etcdmend/etcdmend/snapdb"
)

// What etcd makes of each result is tested in package e2e.

func open(t *testing.T, path string) *datadir.Member {
	t.Helper()
	m, err := datadir.OpenContext(t.Context(), path, datadir.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() })
	return m
}

func keyRows(t *testing.T, path string) (rows string) {
	t.Helper()
	err := open(t, path).Backend.DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket}, func(item *snapdb.Item) error {
		rows += string(item.Key) + string(item.Value)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return rows
}

func TestEachRemedyKeepsEveryRow(t *testing.T) {
	for name, spoil := range map[string]func(*damage.Dir){
		"a leaf":          func(d *damage.Dir) { d.ZeroPage(d.MiddleLeaf()) },
		"the db":          func(d *damage.Dir) { d.Remove(d.DB) },
		"the .snap files": func(d *damage.Dir) { d.Remove(d.SnapFiles()...) },
	} {
		t.Run(name, func(t *testing.T) {
			d := damage.Copy(t, "3.6")
			want := keyRows(t, d.Path)
			spoil(d)
			for _, isDamaged := range []bool{true, false} {
				plans, verdict, err := repair.RunContext(t.Context(), job.Request{Dirs: []string{d.Path}}, repair.Options{})
				if err != nil || verdict.Proof != repair.Proved || plans[0].Applied != isDamaged {
					t.Fatalf("got %+v, %v", verdict, err)
				}
			}
			if keyRows(t, d.Path) != want {
				t.Error("the rows differ")
			}
		})
	}
}

func TestLostRowsNeedASource(t *testing.T) {
	d, sound := damage.Copy(t, "3.6"), damage.Copy(t, "3.6")
	d.Remove(d.DB, d.Split(20)[0])
	request := job.Request{Dirs: []string{d.Path}}
	if _, verdict, err := repair.RunContext(t.Context(), request, repair.Options{}); refusal.CodeOf(err) != refusal.NeedsSource || verdict.Proof != repair.Lossy {
		t.Fatalf("got %+v, %v", verdict, err)
	}
	_, verdict, err := repair.RunContext(t.Context(), request, repair.Options{From: []*datadir.Member{open(t, sound.DB)}})
	if err != nil || verdict.Proof != repair.Proved || keyRows(t, d.Path) != keyRows(t, sound.Path) {
		t.Errorf("got %+v, %v", verdict, err)
	}
}

func TestRecoverWritesOnlyWhatItFinishes(t *testing.T) {
	d := damage.Copy(t, "3.6")
	options := repair.RecoverOptions{Output: filepath.Join(t.TempDir(), "backup.db")}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := repair.RecoverContext(cancelled, open(t, d.Path), options)
	if _, missing := os.Stat(options.Output); err == nil || missing == nil {
		t.Fatalf("a cancelled run gives %v, and its file %v", err, missing)
	}
	if _, err := repair.RecoverContext(t.Context(), open(t, d.Path), options); err != nil || keyRows(t, options.Output) != keyRows(t, d.Path) {
		t.Errorf("the rows differ, or %v", err)
	}
	if _, err := repair.RecoverContext(t.Context(), open(t, d.Path), options); err == nil {
		t.Error("it writes over a file")
	}
}

// The change is a page of zeros at the end, to which no judge would object.
func TestNewDBThatChangesAfterItsExamIsTakenBack(t *testing.T) {
	d := damage.Copy(t, "3.6")
	d.ZeroPage(d.MiddleLeaf())
	before, err := os.ReadFile(d.DB)
	if err != nil {
		t.Fatal(err)
	}
	hasRotted := false
	rot := func(op, path string) error {
		if op != "rename" || filepath.Base(path) != "db" || hasRotted {
			return nil
		}
		hasRotted = true
		staged, err := os.OpenFile(path+".etcdmend", os.O_WRONLY|os.O_APPEND, 0)
		if err != nil {
			return err
		}
		_, err = staged.Write(make([]byte, 4096))
		return errors.Join(err, staged.Close())
	}
	_, _, err = repair.RunContext(t.Context(), job.Request{Dirs: []string{d.Path}, Hook: rot}, repair.Options{})
	if after, _ := os.ReadFile(d.DB); refusal.CodeOf(err) != refusal.ReadBackFailed || !bytes.Equal(before, after) {
		t.Errorf("want the old db back, after a failed read-back; got %v", err)
	}
}

func TestSourceThatChangesMeanwhileIsNotWritten(t *testing.T) {
	d := damage.Copy(t, "3.6")
	options := repair.RecoverOptions{Output: filepath.Join(t.TempDir(), "backup.db")}
	m := open(t, d.Path)
	if err := os.Chtimes(d.DB, time.Time{}, time.Now().Add(time.Hour)); err != nil {
		t.Fatal(err)
	}
	_, err := repair.RecoverContext(t.Context(), m, options)
	if _, missing := os.Stat(options.Output); err == nil || !strings.Contains(err.Error(), "changed while it was read") || missing == nil {
		t.Fatalf("got %v, and of its file %v", err, missing)
	}
	if _, err := repair.RecoverContext(t.Context(), open(t, d.Path), options); err != nil {
		t.Error(err)
	}
}
