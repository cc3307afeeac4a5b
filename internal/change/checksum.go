package change

import (
	"context"
	"fmt"

	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/job"
)

// A saved or a staged file may wait for days before it takes the place of a good one, and a db
// has no checksums of its own. So the journal has one of each, and looks before the first step.

// Checksum returns that of a file, for [job.Step.Checksum].
func Checksum(ctx context.Context, path string) (string, error) {
	sum, err := durable.ChecksumOfFile(ctx, path)
	return string(sum), err
}

// sum notes the checksum of the file that a Put has just staged.
func (d *memberDir) sum(step *journalStep) (err error) {
	step.StagedSum, err = durable.ChecksumOfFile(d.Context(), durable.Staged(d.path(step.File)))
	if err == nil && step.Checksum != "" && string(step.StagedSum) != step.Checksum {
		return fmt.Errorf("the new %s was damaged on its way here", step.File)
	}
	return err
}

// hasRotted reports whether a file is there, but no longer reads as it was written. An entry of an earlier release has no checksums.
func (d *memberDir) hasRotted(path string, want durable.Checksum) bool {
	if want == "" || !durable.Exists(path) {
		return false
	}
	got, err := durable.ChecksumOfFile(d.Context(), path)
	return err != nil || got != want
}

// rottenSaved returns a copy in the entry that is damaged, or "".
func (d *memberDir) rottenSaved(c *Change) string {
	for _, step := range c.Steps {
		if path := c.savedCopy(step.File); d.hasRotted(path, step.SavedSum) {
			return path
		}
	}
	return ""
}

// rottenStaged returns a staged file of the change that is damaged, or was removed before it was in place, or "".
func (d *memberDir) rottenStaged(c *Change) string {
	for _, step := range c.Steps {
		if step.Op != job.Put {
			continue
		}
		path := durable.Staged(d.path(step.File))
		if d.hasRotted(path, step.StagedSum) || (!durable.Exists(path) && d.checkPut(c, step) != nil) {
			return path
		}
	}
	return ""
}
