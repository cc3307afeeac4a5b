package change

import (
	"context"
	"encoding/hex"
	"fmt"
	"hash/crc32"

	"golang.org/x/sync/errgroup"

	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/job"
)

// A saved or a staged file may wait for days before it takes the place of a good one, and a db
// has no checksums of its own. So the journal has one of each, and looks before the first step.

// checksum is a file's CRC-32C in hex. An entry of an earlier release has none.
type checksum string

// Checksum returns that of a file, for [job.Step.Checksum].
func Checksum(ctx context.Context, path string) (string, error) {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	err := durable.CopyOf(ctx, path)(sum)
	return hex.EncodeToString(sum.Sum(nil)), err
}

func (d *memberDir) checksumOf(path string) (checksum, error) {
	sum, err := Checksum(d.Context(), path)
	return checksum(sum), err
}

// sum notes the checksums of a step that has just been staged.
func (d *memberDir) sum(c *Change, step *journalStep) error {
	var both errgroup.Group
	if step.Saved && !step.Linked {
		both.Go(func() (err error) {
			step.SavedSum, err = d.checksumOf(c.savedCopy(step.File))
			return err
		})
	}
	if step.Op == job.Put {
		both.Go(func() (err error) {
			step.StagedSum, err = d.checksumOf(durable.Staged(d.path(step.File)))
			if err == nil && step.Checksum != "" && step.StagedSum != checksum(step.Checksum) {
				return fmt.Errorf("the new %s was damaged on its way here", step.File)
			}
			return err
		})
	}
	return both.Wait()
}

// hasRotted reports whether a file is there, but no longer reads as it was written.
func (d *memberDir) hasRotted(path string, want checksum) bool {
	if want == "" || !durable.Exists(path) {
		return false
	}
	got, err := d.checksumOf(path)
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
