package datadir

import (
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// alarmEntry is an entry that raises or clears an alarm.
type alarmEntry struct {
	wal.Position
	index  uint64
	alarm  snapdb.Alarm
	raises bool
}

func (c *collector) observeAlarm(e *entries.Entry) {
	request := e.Request().GetAlarm()
	if request.GetAction() == etcdserverpb.AlarmRequest_GET || request.GetAlarm() == etcdserverpb.AlarmType_NONE {
		return
	}
	alarm := snapdb.Alarm{Member: snapdb.ID(request.GetMemberID()), Type: request.GetAlarm().String()}
	c.alarms = append(c.alarms, alarmEntry{e.Position, e.Index, alarm, request.GetAction() == etcdserverpb.AlarmRequest_ACTIVATE})
}

// Alarms returns those that a db has once the rest of the log is applied.
func (m *Member) Alarms(db *Backend) []snapdb.Alarm {
	alarms := slices.Clone(db.Alarms)
	for _, e := range m.alarmEntries {
		if m.Log == nil || e.index <= db.ConsistentIndex || !m.Log.InForce(e.Position, e.index) {
			continue
		}
		alarms = slices.DeleteFunc(alarms, func(a snapdb.Alarm) bool { return a == e.alarm })
		if e.raises {
			alarms = append(alarms, e.alarm)
		}
	}
	return alarms
}
