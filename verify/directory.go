package verify

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/wal"
)

func (c *checker) checkDirectory() {
	if proxy := filepath.Join(c.Root, "proxy"); c.Form == datadir.Directory {
		if _, err := os.Lstat(proxy); err == nil {
			c.fail(Dies, Finding{
				ID: DirProxy, File: proxy, EtcdSays: "both member and proxy directories exist",
				Message: "The data dir has a proxy folder beside the member folder.", Remedy: "Move it out of the data dir.",
			})
		}
	}
	if newer := c.NewerRelease(); !newer.IsZero() {
		c.fail(RunsWrong, Finding{
			ID: DirUnknownRelease, File: c.Path, Value: newer.String(), Remedy: "Use a newer etcdmend. " + startWhatWroteIt,
			Message: fmt.Sprintf("etcd %s has run on these files. This build does not know that release, so it cannot judge them.", newer.Short()),
		})
	}
	for _, path := range c.Leftovers {
		if info, err := os.Stat(path); err == nil {
			c.note(Finding{
				ID: DirLeftovers, File: path,
				Message: fmt.Sprintf("This file of %s is left from an earlier repair or transfer.", humanize.IBytes(uint64(info.Size()))),
				Remedy:  "Remove it if the member is healthy. If it is not, copy it first: etcd deletes tmp files at start.",
			})
		}
	}
	if c.Form == datadir.Fragment || c.Enclosing() != "" {
		c.note(Finding{
			ID: DirPartial, File: c.Path, Message: "This is only a part of a data dir, so it was not checked against the rest.",
			Remedy: "Give the whole data dir, if you have it.",
		})
	}
}

// checkOwners finds files that etcd cannot open, as after `sudo etcdutl defrag`.
func (c *checker) checkOwners(runsAs *int) {
	user, exists := disk.OwnerOf(filepath.Dir(c.SnapDir))
	if !exists || c.Log == nil || c.start.Segment < 0 {
		return
	}
	lastSegment := c.Segments[len(c.Segments)-1].Path
	// etcd makes its segments itself. Some hosts give it a folder of another user, and run it as root.
	mayRunAsOther := runsAs == nil && user.IsShutOut(lastSegment)
	who := fmt.Sprintf("user %d, who owns the data dir,", user.UID)
	if writer, _ := disk.OwnerOf(lastSegment); user.UID == 0 && writer.UID != 0 {
		user, who = writer, fmt.Sprintf("user %d, who owns the WAL,", writer.UID)
	}
	givenAway := runsAs != nil && *runsAs != user.UID
	if givenAway {
		user.UID = *runsAs
		who = fmt.Sprintf("user %d, whom etcd runs as,", user.UID)
	}
	shutOut, ownedTree := c.closedTo(user), filepath.Dir(c.SnapDir)
	if disk.SameFile(c.Path, c.Root) && user.IsShutOut(c.Root) {
		shutOut, ownedTree = append(shutOut, c.Root), c.Root
	}
	for _, path := range shutOut {
		owner, _ := disk.OwnerOf(path)
		f := Finding{
			ID: DirWrongOwner, File: path, EtcdSays: "permission denied",
			Message: fmt.Sprintf("This belongs to user %d, and %s cannot open it.", owner.UID, who),
			Remedy:  fmt.Sprintf("chown -R %d %s", user.UID, text.Shell(ownedTree)),
		}
		if c.GivenWALDir != "" {
			f.Remedy += " " + text.Shell(c.WALDir)
		}
		if owner.UID == user.UID {
			f.Message, f.Remedy = fmt.Sprintf("Its mode keeps %s from using it.", strings.TrimSuffix(who, ",")), "chmod u+rwX "+text.Shell(path)
		}
		switch {
		case mayRunAsOther:
			f.Remedy = fmt.Sprintf("Nothing to do if etcd runs as user %d. Otherwise: %s", owner.UID, f.Remedy)
			c.warn(f)
			return
		case path == c.DB && !givenAway:
			chown := f.Remedy
			f.Run(append([]string{"repair"}, c.Args()...)...)
			f.Remedy = "As root, run `" + f.Remedy + "` or `" + chown + "`."
		}
		c.fail(Dies, f)
	}
}

// closedTo lists what etcd opens in the member folder, and a user cannot.
func (c *checker) closedTo(user disk.User) []string {
	written := []string{filepath.Dir(c.SnapDir), c.SnapDir, c.WALDir, c.DB}
	var read []string
	for _, segment := range c.Segments[:c.start.Segment] {
		read = append(read, segment.Path)
	}
	for _, segment := range c.Segments[c.start.Segment:] {
		written = append(written, segment.Path)
	}
	// A killed etcd leaves the file that it kept ready for the next segment, and the next run uses it again.
	for _, name := range wal.TempNames {
		written = append(written, filepath.Join(c.WALDir, name))
	}
	if c.start.Swapped {
		written = append(written, c.start.Backend.Path)
	}
	if c.start.Snap != nil {
		read = append(read, c.start.Snap.Path)
	}
	written = slices.DeleteFunc(written, func(path string) bool { return !user.IsShutOut(path) })
	isOpenOrNamed := func(path string) bool { return !user.CannotRead(path) || slices.Contains(written, filepath.Dir(path)) }
	return append(written, slices.DeleteFunc(read, isOpenOrNamed)...)
}
