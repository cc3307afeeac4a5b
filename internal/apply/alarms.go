package apply

import (
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3alarm"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/release"
)

const (
	noAlarm = etcdserverpb.AlarmType_NONE
	noSpace = etcdserverpb.AlarmType_NOSPACE
	corrupt = etcdserverpb.AlarmType_CORRUPT
)

// alarms follows the stored alarms, and their last change. 3.4 and 3.5 obey
// that change, and look at what is stored only when they start.
type alarms struct {
	store *v3alarm.AlarmStore
	// stored has the types that are raised, the strictest first.
	stored []etcdserverpb.AlarmType
	// changedAt is the last entry that raised or cleared a type, or 0 if no
	// replayed entry did.
	changedAt uint64
	// raised is the type that it raised, or NONE if it cleared one.
	raised etcdserverpb.AlarmType
}

func storedTypes(store *v3alarm.AlarmStore) []etcdserverpb.AlarmType {
	return slices.DeleteFunc([]etcdserverpb.AlarmType{corrupt, noSpace}, func(t etcdserverpb.AlarmType) bool { return len(store.Get(t)) == 0 })
}

// applied follows an alarm request that has run.
func (s *alarms) applied(index uint64, request *etcdserverpb.AlarmRequest) {
	before := len(s.stored)
	s.stored = storedTypes(s.store)
	switch {
	case len(s.stored) > before:
		s.changedAt, s.raised = index, request.GetAlarm()
	case len(s.stored) < before:
		s.changedAt, s.raised = index, noAlarm
	}
}

// strictest returns the alarm that a process obeys when it starts. CORRUPT
// rejects all that NOSPACE does.
func (s *alarms) strictest() etcdserverpb.AlarmType {
	if len(s.stored) == 0 {
		return noAlarm
	}
	return s.stored[0]
}

// alarmStates returns the states that a release may be in, given the alarms.
func (a *Applier) alarmStates(differences release.Differences) []process {
	started := process{differences &^ release.SkipsAuthUnderAlarm, a.alarms.strictest()}
	if len(a.alarms.stored) == 0 || !differences.Has(release.ObeysLastAlarm) {
		return []process{started}
	}
	var states []process
	if a.mayHaveRestartedSince(a.alarms.changedAt) {
		states = append(states, started)
	}
	for _, raised := range a.lastAlarmChanges() {
		if raised == noAlarm {
			states = append(states, process{started.differences, noAlarm})
		} else {
			states = append(states, process{differences, raised})
		}
	}
	return states
}

// lastAlarmChanges returns what the last change may have raised, with NONE for
// a change that cleared a type.
func (a *Applier) lastAlarmChanges() []etcdserverpb.AlarmType {
	if a.alarms.changedAt != 0 {
		return []etcdserverpb.AlarmType{a.alarms.raised}
	}
	// A cleared alarm leaves no row. To suppose one without a sign in the log
	// would put every write under the space alarm in doubt.
	changes := slices.Clone(a.alarms.stored)
	for cleared, index := range a.readLog().firstCleared {
		if index < a.entry.Index && !slices.Contains(a.alarms.stored, cleared) {
			changes = append(changes, noAlarm)
		}
	}
	return changes
}

func (a *Applier) alarmObjections(request *etcdserverpb.InternalRaftRequest) objections {
	if len(a.alarms.stored) == 0 || !model.UsesKeysOrLeases(request) {
		return nil
	}
	switch model.NeedsSpace(request) {
	case model.Yes:
		return objections{{under: corrupt}, {under: noSpace}}
	case model.Maybe:
		return objections{{under: corrupt}, {under: noSpace, unless: release.AllowsNestedPuts}}
	default:
		return objections{{under: corrupt}}
	}
}
