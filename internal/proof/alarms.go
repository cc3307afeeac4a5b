package proof

import (
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/snapdb"
)

// No entry that raises or clears an alarm is refused. So an alarm is as the last such entry left it.

// AlarmChange is an entry that raises or clears an alarm.
type AlarmChange struct {
	snapdb.Alarm
	Index  uint64
	Raises bool
}

// HasType is false for the type NONE, which only 3.4 stores.
func (a AlarmChange) HasType() bool { return a.Type != etcdserverpb.AlarmType_NONE.String() }

func (l *Logged) addAlarm(index uint64, r *etcdserverpb.AlarmRequest) {
	if r.GetAction() != etcdserverpb.AlarmRequest_GET {
		alarm := snapdb.Alarm{Member: snapdb.ID(r.GetMemberID()), Type: r.GetAlarm().String()}
		l.Alarms = append(l.Alarms, AlarmChange{alarm, index, r.GetAction() == etcdserverpb.AlarmRequest_ACTIVATE})
	}
}

// settledAlarms returns the last entry of each alarm that the log decides for the db.
func (c *checker) settledAlarms() map[snapdb.Alarm]AlarmChange {
	index, start := c.DB.ConsistentIndex, c.logStart(c.DB.ConsistentIndex)
	last := map[snapdb.Alarm]AlarmChange{}
	for _, change := range c.Logged.Alarms {
		switch {
		case change.Index <= start, !change.HasType():
		case change.Index <= index:
			last[change.Alarm] = change
		case c.rowsRunAhead():
			delete(last, change.Alarm)
		}
	}
	return last
}

func (c *checker) checkAlarms() {
	for alarm, change := range c.settledAlarms() {
		if isStored := slices.Contains(c.DB.Alarms, alarm); isStored != change.Raises {
			what := fmt.Sprintf("the alarm %s of member %s", alarm.Type, alarm.Member)
			c.Add(mismatchLoss(model.Mismatch{What: what, Index: change.Index, Missing: change.Raises, Extra: isStored}, "the log"))
		}
	}
	if c.BeginsEmpty() && c.joins(0) && len(c.DB.Alarms) > 0 && len(c.Logged.Alarms) == 0 {
		c.Add(mismatchLoss(model.Mismatch{What: "an alarm", Extra: true}, "the log"))
	}
}

// settlesAlarms reports whether the log decides each alarm that an entry after the db names, up to an index.
func (c *checker) settlesAlarms(upTo uint64) bool {
	settled := c.settledAlarms()
	return !slices.ContainsFunc(c.Logged.Alarms, func(change AlarmChange) bool {
		_, isSettled := settled[change.Alarm]
		return !isSettled && c.DB.ConsistentIndex < change.Index && change.Index <= upTo
	})
}
