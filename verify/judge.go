package verify

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/timeline"
)

// Comparison counts the db's values by whether a second copy could vouch for them.
type Comparison struct {
	Compared int `json:"compared"`
	// NotCompared are older than the log, and are taken as their page has them.
	NotCompared int `json:"not_compared"`
	Differing   int `json:"differing"`
}

// judged is the judge's verdict on a db, as findings.
type judged struct {
	findings Findings
	// These are kept apart, as the check for a target follows the members and versions through its start.
	ofMembers, ofVersions Findings
	// contested are the entries beyond the db whose findings depend on the release.
	contested []proof.Contested
	counts    *Comparison
}

// inquiry asks the judge whether a db, as it is, is the state that the member's files describe.
// It gathers the evidence on a core of its own, while the exam looks at the structure.
type inquiry struct {
	member    *datadir.Member
	evidence  *proof.Evidence
	gathering errgroup.Group
	cancel    context.CancelFunc
}

func beginInquiry(m *datadir.Member, backend *datadir.Backend) *inquiry {
	view := m.WithBackend(backend)
	// A db that a leader sent, and that etcd would pass over, may show that the member once had more.
	// One that etcd would put in place is held to the db that it replaces.
	current := m.Current().Backend
	view.Received = slices.DeleteFunc(append([]*datadir.Backend{m.Backend}, m.Received...), func(b *datadir.Backend) bool { return b == nil || b == backend || b == current })
	ctx, cancel := context.WithCancel(m.Context())
	q := &inquiry{member: view.WithContext(ctx), cancel: cancel}
	q.gathering.Go(func() (err error) {
		q.evidence, err = proof.Read(q.member, proof.Options{})
		return err
	})
	return q
}

func (q *inquiry) close() {
	q.cancel()
	if q.gathering.Wait() == nil {
		_ = q.evidence.Close() // its files were only read
	}
}

func (q *inquiry) conclude() (judged, error) {
	if err := q.gathering.Wait(); err != nil {
		return judged{}, err
	}
	m, backend := q.member, q.member.Backend
	claim := proof.Claim{DB: backend}
	if backend.DB != nil {
		claim.Tree = backend.DB.Meta.Root
	}
	verdict, err := timeline.Check(q.evidence, backend, claim)
	if err != nil {
		return judged{}, err
	}
	ofData, ofMembers, ofVersions := &checker{Member: m}, &checker{Member: m}, &checker{Member: m}
	apart := map[proof.Kind]*checker{proof.MemberDiffers: ofMembers, proof.VersionDiffers: ofVersions}
	for _, loss := range verdict.Losses {
		cmp.Or(apart[loss.Kind], ofData).fail(RunsWrong, findingOf(loss, backend))
	}
	rerun, found, rerunErr := q.evidence.Reruns(backend, backend.ConsistentIndex)
	if found {
		ofData.failAtNextStart(findingOf(rerun, backend))
	}
	contested, err := q.evidence.ContestedAfter(backend)
	values := verdict.Values
	counts := &Comparison{Compared: values.Confirmed + values.Differing, NotCompared: values.Alone, Differing: values.Differing}
	return judged{ofData.findings, ofMembers.findings, ofVersions.findings, contested, counts}, cmp.Or(rerunErr, err)
}

// judgeReceived is for a folder with only the dbs that leaders sent. Each has to be whole by itself.
func (c *checker) judgeReceived() error {
	for _, backend := range c.Received {
		if backend == c.start.Backend || backend.DB == nil || slices.ContainsFunc(c.findings.Errors(), rulesOutDB) {
			continue
		}
		q := beginInquiry(aloneWith(c.Context(), backend), backend)
		verdict, err := q.conclude()
		q.close()
		if err != nil {
			return err
		}
		c.findings = append(c.findings, verdict.findings...)
	}
	return nil
}

// lossIDs gives each kind of loss its finding. Any other is [DBUnproved].
var lossIDs = map[proof.Kind]ID{
	proof.RowDiffers: DBValueDiffers, proof.CopiesDiffer: DBValueDiffers, proof.ValueZeroed: DBZeroedValue,
	proof.WriteMissing: DBWriteMissing, proof.WriteUnfounded: DBWriteMissing, proof.KeyMissing: DBWriteMissing,
	proof.KeyBack: DBWriteMissing, proof.RowsDropped: DBWriteMissing, proof.RevisionLow: DBWriteMissing,
	proof.WritesUnlogged: DBWriteUnlogged, proof.StateDiffers: DBRowDiffers, proof.StateCopiesDiffer: DBRowDiffers,
	proof.MemberDiffers: DBRowDiffers, proof.VersionDiffers: DBRowDiffers,
	proof.HistoryBroken: DBBadHistory, proof.RowsLost: DBBadHistory, proof.LeaseMissing: DBOrphanLease, proof.RowUnfounded: DBBadRecord,
	proof.BackupLost: DBLacksBackup, proof.BackupMayBeEmpty: DBLacksBackup, proof.HashBroken: BackupHashMismatch,
	proof.RefusalUndone: DBRefusedWrite, proof.SegmentUnnamed: WALCutEntries,
	proof.EntriesCut: WALCutEntries, proof.EntriesReplaced: SnapAheadOfLog, proof.LogTruncated: WALTruncated, proof.SegmentMayBeLost: WALTruncated,
	proof.SegmentEmptied: WALTruncated,
}

func findingOf(loss proof.Loss, backend *datadir.Backend) Finding {
	f := Finding{ID: cmp.Or(lossIDs[loss.Kind], DBUnproved), File: backend.Path, Index: loss.Index, Message: loss.String()}
	if loss.Offset != 0 {
		f.Offset = &loss.Offset
	}
	switch f.ID {
	case DBZeroedValue:
		f.Remedy = "Look at the value with `etcdmend db get`. If it is damaged, give a backup from before the damage, or a peer, to `etcdmend repair --from`. " +
			"If a client wrote those zeros, put the key again and compact."
	case DBOrphanLease:
		f.EtcdSays = "failed to attach a lease"
		f.Remedy = "Start etcd and delete the keys with `etcdctl del`, so that every member does."
	case DBLacksBackup:
		f.Remedy = "Move the db aside, and give that backup to `etcdmend repair` with --from."
	case BackupHashMismatch:
		f.Remedy = "Verify the backup that it was copied from. If that is damaged too, move the db aside and give another backup to `etcdmend repair --from`."
	case WALTruncated:
		f.File = loss.File
		f.Remedy = "Copy the WAL again. If there is no other copy, `etcdmend repair --accept-unproved` keeps what is left."
		if loss.Kind == proof.SegmentEmptied {
			f.Remedy = "Check your clients' writes from before that start. Then run `etcdmend repair --accept-unproved`."
		}
	case SnapAheadOfLog:
		f.File = loss.File
		f.Remedy = "Look for a backup or a member that has those writes. To go on without them, move the file out of the data dir."
	case WALCutEntries:
		f.File = loss.File
		f.Message += fmt.Sprintf(" Their keys: %s.", cmp.Or(text.List(slices.Compact(slices.Sorted(slices.Values(loss.Keys)))), "none that can be read"))
		f.Remedy = fmt.Sprintf("List the writes with `%s`, and make again those that you need. Then move the file out of the data dir.",
			text.Command("wal", "entries", "--values", "--from-index", strconv.FormatUint(loss.Index, 10), loss.File))
		if loss.Kind == proof.SegmentUnnamed && loss.Detail != "" {
			f.Remedy = fmt.Sprintf("Give it its name before etcd starts: mv %s %s", text.Shell(loss.File), text.Shell(filepath.Join(filepath.Dir(loss.File), loss.Detail)))
		}
	case DBUnproved:
		if loss.Kind == proof.SourceDisputes {
			f.Remedy = fmt.Sprintf("Compare the two with `etcdmend db get` before etcd starts, which may remove %[1]s. If that is the wrong one, move it out of the data dir. "+
				"If it is right, replace the member, or move %[1]s out and put the keys again.", text.Word(loss.File))
		}
	default:
	}
	return f
}
