// Package apply applies log entries offline, with etcd's own code, to a
// scratch copy of a backend or to a v2 store in memory.
package apply

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/coreos/go-semver/semver"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/auth"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3alarm"
	"go.etcd.io/etcd/server/v3/etcdserver/apply"
	"go.etcd.io/etcd/server/v3/etcdserver/cindex"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/crypto/bcrypt"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/version"
	"github.com/etcdmend/etcdmend/wal"
)

// Applier runs requests on keys, leases, alarms and auth. It leaves membership,
// the versions and the consistent index to its caller: etcd's code for those
// checks them against its own release, and changes process-wide state.
type Applier struct {
	backend   backend.Backend
	lessor    lease.Lessor
	kv        mvcc.KV
	auth      auth.AuthStore
	authRows  auth.AuthBackend
	applier   apply.UberApplier
	unchecked apply.UberApplier
	server    *stoppedServer
	entry     entries.Entry
	result    *apply.Result

	// The rest serves to judge entries as other releases do.
	log            *wal.Log
	evidence       *logEvidence
	settle         func(*entries.Entry, int64) (ran, known bool)
	alarms         alarms
	grantedAt      map[int64]uint64 // the entry that granted each forgettable lease
	lastCompaction dated
}

// stoppedServer is what the applier asks of a server. It is never the leader, so
// no lease expires.
type stoppedServer struct {
	version version.Version
}

func (*stoppedServer) MemberID() types.ID     { return 0 }
func (*stoppedServer) Leader() types.ID       { return 0 }
func (*stoppedServer) CommittedIndex() uint64 { return 0 }
func (*stoppedServer) AppliedIndex() uint64   { return 0 }
func (*stoppedServer) Term() uint64           { return 0 }
func (*stoppedServer) ForceSnapshot()         {}

// Version decides whether lease checkpoints are stored.
func (s *stoppedServer) Version() *semver.Version {
	return &semver.Version{Major: int64(s.version.Major), Minor: int64(s.version.Minor)}
}

// Open opens a scratch backend whose pages are known to be sound. version is the
// cluster version at its consistent index. Open finishes an interrupted compaction.
func Open(path string, version version.Version) (a *Applier, err error) {
	defer recoverTo(&err)
	// By default etcd's Fatal exits the process, even with a silent logger.
	logger := zap.New(zapcore.NewNopCore(), zap.WithFatalHook(zapcore.WriteThenPanic))
	config := backend.DefaultBackendConfig(logger)
	config.Path = path
	config.UnsafeNoFsync = true
	// etcd maps 10 GB, which a limit on address space forbids. bbolt maps more as the db grows.
	config.MmapSize = 0
	// No timed commits: a failure in that goroutine could not be recovered.
	config.BatchInterval = 1000 * time.Hour
	// Each txn copies all that was written since the last commit, so long batches take quadratic time.
	config.BatchLimit = 256
	a = &Applier{backend: backend.New(config), server: &stoppedServer{version}, grantedAt: map[int64]uint64{}}
	schema.CreateMetaBucket(a.backend.BatchTx())
	schema.NewMembershipBackend(logger, a.backend).MustCreateBackendBuckets()
	a.lessor = lease.NewLessor(logger, a.backend, a.server, lease.LessorConfig{MinLeaseTTL: model.DefaultMinimumTTL})
	a.kv = mvcc.NewStore(logger, a.backend, a.lessor, mvcc.StoreConfig{CompactionBatchLimit: 10_000, CompactionSleepInterval: time.Microsecond})
	a.awaitCompaction()
	tokens, err := auth.NewTokenProvider(logger, "", nil, 0)
	if err != nil {
		return nil, err
	}
	a.authRows = schema.NewAuthBackend(logger, a.backend)
	a.auth = auth.NewAuthStore(logger, a.authRows, tokens, bcrypt.DefaultCost)
	alarmStore, err := v3alarm.NewAlarmStore(logger, schema.NewAlarmBackend(logger, a.backend))
	if err != nil {
		return nil, err
	}
	a.alarms = alarms{store: alarmStore, stored: storedTypes(alarmStore)}
	options := apply.ApplierOptions{
		Logger: logger, KV: a.kv, AlarmStore: alarmStore, AuthStore: a.auth, Lessor: a.lessor, Backend: a.backend,
		Cluster: membership.NewCluster(logger), RaftStatus: a.server, SnapshotServer: a.server,
		ConsistentIndex: cindex.NewFakeConsistentIndex(0), WarningApplyDuration: time.Hour,
		// The quota changes no outcome here: a write over it is applied, and the alarm is an entry of its own.
		QuotaBackendBytesCfg: 1 << 62,
	}
	a.applier = apply.NewUberApplier(options)
	a.unchecked = newUncheckedApplier(options)
	return a, nil
}

// awaitCompaction waits for the compaction that etcd resumes in the background.
// Close would cut it short, and the result would then depend on timing.
func (a *Applier) awaitCompaction() {
	// etcd refuses a compaction to the mark, but still queues it behind the running one.
	done, _ := a.kv.Compact(traceutil.TODO(), a.kv.FirstRev())
	<-done
}

func recoverTo(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("etcd's applier failed: %v", r)
	}
}

// Apply applies one entry. A request that etcd denies is no error. An
// *Uncertain error means that the entry was left out, but may have run: the
// releases that may have applied it disagree. Later entries can still be applied.
func (a *Applier) Apply(raw *wal.Entry) (err error) {
	defer recoverTo(&err)
	e := &a.entry
	a.result = nil
	e.Decode(raw)
	switch {
	case e.Kind == entries.Unknown:
		return &Uncertain{e.Index, e.Reason}
	case e.Kind == entries.ClusterVersionSet:
		a.server.version = e.ClusterVersion()
		return nil
	case !ChangesData(e.Kind):
		return nil
	}
	request := e.Request()
	if request == nil {
		return &Uncertain{e.Index, "it has a name that is not UTF-8, which etcd 3.7 cannot decode"}
	}
	verdict, err := a.judge(request)
	switch verdict {
	case asLinked:
		a.run(a.applier, request)
	case unchecked:
		a.runUnchecked(request)
	case rejected:
		a.result = &apply.Result{Err: cmp.Or(err, errRejected)}
	}
	return err
}

var errRejected = errors.New("the member's release rejected the request")

func (a *Applier) run(applier apply.UberApplier, request *etcdserverpb.InternalRaftRequest) {
	a.result = applier.Apply(&apply.InternalRaftRequestWrapper{InternalRaftRequest: request, SkipRangeExecution: true}, membership.ApplyBoth)
	switch {
	case a.result == nil || a.result.Err != nil:
	case request.GetCompaction() != nil:
		<-a.result.Physc
		a.lastCompaction = a.current()
	case request.GetAlarm() != nil:
		a.alarms.applied(a.entry.Index, request.GetAlarm())
	case isForgettable(request.GetLeaseGrant().GetID()):
		a.grantedAt[request.GetLeaseGrant().GetID()] = a.entry.Index
	}
}

// Consult names the member's own log, which the entries come from. Its publish
// entries show restarts and narrow the release, so fewer entries are uncertain.
// Call it before the first Apply.
func (a *Applier) Consult(log *wal.Log) { a.log = log }

// Settle names other evidence, which Apply asks before it calls an entry
// uncertain. ask says whether the entry made nextRevision.
// It is asked only about a request that makes that revision if it runs, and
// before anything is applied.
func (a *Applier) Settle(ask func(entry *entries.Entry, nextRevision int64) (ran, known bool)) {
	a.settle = ask
}

// ChangesData reports whether a kind of entry needs an Applier.
func ChangesData(kind entries.Kind) bool {
	switch kind {
	case entries.Empty, entries.ConfChange, entries.V2, entries.ClusterVersionSet, entries.ClusterMemberAttrSet, entries.DowngradeInfoSet,
		entries.AuthStatus, "range", "authenticate", "auth_user_get", "auth_user_list", "auth_role_get", "auth_role_list", "downgrade_version_test":
		return false
	default:
		return true
	}
}

// Result returns etcd's answer to the last entry, or nil if it gave none.
func (a *Applier) Result() *apply.Result { return a.result }

// Revision returns the store's revision.
func (a *Applier) Revision() int64 { return a.kv.Rev() }

// Close commits what was applied.
func (a *Applier) Close() (err error) {
	defer recoverTo(&err)
	a.dropHashedTombstones()
	a.lessor.Stop()
	return errors.Join(a.kv.Close(), a.auth.Close(), a.backend.Close())
}

// Range applies the entries with after < index <= upTo to the scratch backend at path.
func Range(path string, version version.Version, log *wal.Log, after, upTo uint64) (err error) {
	if reach := log.Reach(after); reach < upTo {
		return fmt.Errorf("the log lacks entry %d", reach+1)
	}
	a, err := Open(path, version)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.Close()) }()
	a.Consult(log)
	for entry, err := range log.Entries(after+1, upTo) {
		if err == nil {
			err = a.Apply(entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
