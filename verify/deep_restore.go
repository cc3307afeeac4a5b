package verify

import (
	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/timeline"
)

// checkEmptyRestore is for a db that was empty when its log began with a restore.
// Either the backup was empty, or etcd lost the db and its .snap files, and then
// applied the log to a new db. Only in the second case have clients seen higher revisions.
func (c *deepChecker) checkEmptyRestore() error {
	var highestSeen int64
	var e entries.Entry
	for raw, err := range c.Log.Entries(c.after+1, c.applied) {
		if err != nil {
			return err
		}
		e.Decode(raw)
		for _, compare := range e.Request().GetTxn().GetCompare() {
			if compare.GetTarget() == etcdserverpb.Compare_MOD && compare.GetResult() == etcdserverpb.Compare_EQUAL {
				highestSeen = max(highestSeen, timeline.Operand(compare))
			}
		}
	}
	f := c.finding(DBLacksBackup, nowhere, "The cluster was restored from a backup, but the db has no write from before the restore.")
	if highestSeen > c.backend.Revision {
		f.Remedy = "Move the db aside, and give that backup to `etcdmend repair` with --from."
		c.fail(RunsWrong, f)
		return nil
	}
	f.Remedy = "Nothing to do if the backup was empty. Otherwise restore it again."
	c.warn(f)
	return nil
}
