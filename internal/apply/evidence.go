package apply

import (
	"cmp"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/wal"
)

// logEvidence is what the member's log shows of the processes that ran on it.
type logEvidence struct {
	// complete is set if the log was read to its end, so that no later start is missing.
	complete bool
	starts   []start
	// firstCleared is the first entry that asks to clear each type of alarm.
	firstCleared map[etcdserverpb.AlarmType]uint64
}

// start is the entry with which a new process publishes the member's attributes.
// The process has by then applied some earlier entries.
type start struct {
	index  uint64
	minors release.Minors
}

// readLog reads the log on first use, which most replays never come to.
func (a *Applier) readLog() *logEvidence {
	if a.evidence == nil {
		a.evidence = gatherEvidence(a.log, a.entry.Index)
	}
	return a.evidence
}

// gatherEvidence reads the unbroken stretch of the log around an entry.
func gatherEvidence(log *wal.Log, index uint64) *logEvidence {
	if log == nil {
		return &logEvidence{}
	}
	last := log.Reach(index)
	evidence := &logEvidence{complete: last == log.Last(), firstCleared: map[etcdserverpb.AlarmType]uint64{}}
	var e entries.Entry
	for raw, err := range log.Entries(log.UnbrokenFrom(index), last) {
		if err != nil {
			// Less evidence only leaves more entries uncertain.
			evidence.complete = false
			break
		}
		e.Decode(raw)
		evidence.observe(&e, log.MemberID)
	}
	return evidence
}

func (l *logEvidence) observe(e *entries.Entry, member uint64) {
	switch e.Kind {
	case entries.ClusterMemberAttrSet:
		if e.Request().GetClusterMemberAttrSet().GetMember_ID() == member {
			l.starts = append(l.starts, start{e.Index, publishers(e)})
		}
	case entries.Alarm:
		alarm := e.Request().GetAlarm()
		isEnforced := alarm.GetAlarm() == noSpace || alarm.GetAlarm() == corrupt
		if isEnforced && alarm.GetAction() == etcdserverpb.AlarmRequest_DEACTIVATE {
			l.firstCleared[alarm.GetAlarm()] = cmp.Or(l.firstCleared[alarm.GetAlarm()], e.Index)
		}
	default:
	}
}

// publishers returns the minors that publish a member in the form of e.
func publishers(e *entries.Entry) release.Minors {
	switch {
	case e.V2 != nil:
		return release.Minors{Oldest: 4, Newest: 5}
	case e.TypeOmitted:
		return release.MinorsFrom(release.V(7, 0))
	default:
		return release.MinorsFrom(release.V(6, 0))
	}
}

// minorsAt returns the minors of the process that was running when an entry was
// logged, and of the next one, which applied it if the first did not.
func (l *logEvidence) minorsAt(index uint64) (release.Minors, bool) {
	next, _ := slices.BinarySearchFunc(l.starts, index, func(s start, index uint64) int { return cmp.Compare(s.index, index) })
	if next == 0 {
		return release.Minors{}, false
	}
	running := l.starts[next-1].minors
	if next == len(l.starts) {
		return running, l.complete
	}
	following := l.starts[next].minors
	return release.Minors{Oldest: min(running.Oldest, following.Oldest), Newest: max(running.Newest, following.Newest)}, true
}

// dated is an entry, with the oldest release that can have applied it.
type dated struct {
	index  uint64
	lowest release.Version
}

// current dates the current entry. The cluster version is only a lower bound,
// as a member is upgraded before its cluster.
func (a *Applier) current() dated {
	if a.entry.TypeOmitted {
		return dated{a.entry.Index, release.V(7, 0)}
	}
	return dated{a.entry.Index, a.server.version}
}

// minorsAt returns those that may have applied an entry.
func (a *Applier) minorsAt(entry dated) release.Minors {
	allowed := release.MinorsFrom(entry.lowest)
	if allowed.Oldest == allowed.Newest {
		return allowed
	}
	published, known := a.readLog().minorsAt(entry.index)
	if !known || published.Newest < allowed.Oldest {
		return allowed
	}
	return release.Minors{Oldest: max(allowed.Oldest, published.Oldest), Newest: published.Newest}
}

// mayHaveRestartedSince reports whether a process may have applied the current
// entry without applying an earlier one. Index 0 stands for any entry in the base.
func (a *Applier) mayHaveRestartedSince(index uint64) bool {
	if index == 0 {
		return true
	}
	evidence := a.readLog()
	starts := evidence.starts
	startedLater := len(starts) > 0 && starts[len(starts)-1].index > index
	return startedLater || !evidence.complete
}
