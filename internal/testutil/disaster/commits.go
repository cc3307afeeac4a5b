package disaster

import (
	"io"
	"time"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// commitRecorder keeps a running server's db as each commit leaves it. Two commits
// in quick succession may be kept as one, which only leaves a cut fewer choices.
type commitRecorder struct {
	t       etcdtest.T
	dir     string
	txID    uint64
	commits [][]byte
}

func newCommitRecorder(t etcdtest.T, dir string) *commitRecorder {
	r := &commitRecorder{t: t, dir: dir}
	r.record()
	return r
}

// record keeps the db if it has committed since the last call, and reports whether it had.
func (r *commitRecorder) record() bool {
	db := openDB(r.t, dbPath(r.dir))
	defer db.Close()
	if db.Meta.TxID == r.txID {
		return false
	}
	if db.Allocated() > db.Size {
		return r.record() // The file grew between the reads of its size and of its meta page.
	}
	content := make([]byte, db.Allocated())
	_, err := io.ReadFull(db.Content(), content)
	must(r.t, err)
	after := openDB(r.t, dbPath(r.dir))
	defer after.Close()
	if after.Meta.TxID != db.Meta.TxID {
		return r.record() // The copy may mix two commits.
	}
	r.txID = db.Meta.TxID
	r.commits = append(r.commits, content)
	return true
}

// runFor makes requests until the db has committed that many times.
func (r *commitRecorder) runFor(w *workload, commits int) {
	for goal := len(r.commits) + commits; len(r.commits) < goal; {
		w.step()
		r.record()
	}
}

// compact records the batches of a compaction, between which etcd pauses for 10 ms.
func (r *commitRecorder) compact(w *workload) {
	request := etcdtest.Compaction(w.announceCompaction())
	client := w.member.Client()
	r.record()
	done := make(chan error, 1)
	go func() { done <- request.Within(etcdtest.Patience, client) }()
	for poll := time.Tick(time.Millisecond); ; {
		select {
		case err := <-done:
			must(r.t, err)
			r.record()
			return
		case <-poll:
			r.record()
		}
	}
}

// copyAtRest copies the data dir, with the last recorded commit as its db.
func (r *commitRecorder) copyAtRest() string {
	for {
		r.record()
		dir := etcdtest.Copy(r.t, r.dir)
		if !r.record() {
			writeFile(r.t, dbPath(dir), r.commits[len(r.commits)-1])
			return dir
		}
	}
}

func (r *commitRecorder) last(count int) [][]byte { return r.commits[len(r.commits)-count:] }
