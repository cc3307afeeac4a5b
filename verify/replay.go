package verify

import (
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
)

// ConcernsReplay reports whether a finding is about what a start does with sound files.
func ConcernsReplay(f Finding) bool { return f.ID == WALReplayDiffers || f.ID == DBRefusedWrite }

// checkReplay requires that a release does with the entries beyond the db what their clients were told.
func (c *checker) checkReplay(contested []proof.Contested, version release.Version) {
	for _, entry := range contested {
		loss, found := entry.LossOn(version)
		if !found {
			continue
		}
		f := Finding{ID: WALReplayDiffers, Index: loss.Index, Message: loss.String()}
		if len(loss.Keys) > 0 {
			f.Message += fmt.Sprintf(" At stake: %s.", text.List(slices.Compact(slices.Sorted(slices.Values(loss.Keys)))))
		}
		c.failAtNextStart(f)
	}
}

// failAtNextStart adds a finding that concerns the replay. Its remedy is to have etcd save an index beyond the entry.
func (c *checker) failAtNextStart(f Finding) {
	const start = "Start the very patch of etcd that last ran, without a start-up gate. Look at what is at stake, and write it again if it is wrong. "
	needsPut := release.RulesFor(c.LastRelease()).RowsRunAhead()
	switch {
	case c.Running && needsPut:
		f.Remedy = "Put any key before etcd stops."
	case c.Running:
		f.Remedy = "Stop etcd cleanly, which saves what it has applied."
	case needsPut:
		f.Remedy = start + "Put any key, and stop it cleanly."
	default:
		f.Remedy = start + "Then stop it cleanly."
	}
	if !c.Running && len(c.ClusterAt(c.Committed()).Others(c.ID())) > 0 {
		f.Remedy += " Compare the members with `etcdmend cluster`."
	}
	// A repo's entries are judged when they are restored.
	if isAboutToSave := c.Running && !needsPut; isAboutToSave || c.IsFromRepo() {
		c.warn(f)
	} else {
		c.fail(RunsWrong, f)
	}
}
