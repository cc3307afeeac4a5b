package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/kube/survey"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

// copyingTime is how far the times of files that were copied together may be out of order.
const copyingTime = time.Minute

// backup is what a choice needs to know of one.
type backup struct {
	path                  string
	compacted, revision   int64
	index, authRevision   uint64
	isPacked, hidesItsEnd bool
	members               []snapdb.Member
	removed               map[snapdb.ID]bool
	// span is that of its Leases, or is zero. taken is the end of that, or else written, which is the file's time.
	span           clock.Interval
	taken, written time.Time
}

// knowsMemberOf goes by IDs, also of those who have left. That links backups from before and after a move to other hosts.
func (b backup) knowsMemberOf(other backup) bool {
	return slices.ContainsFunc(other.members, func(m snapdb.Member) bool {
		return b.removed[m.ID] || slices.ContainsFunc(b.members, func(own snapdb.Member) bool { return own.ID == m.ID })
	})
}

// choice is the backup to read, and the moment in it.
type choice struct {
	path string
	at   state.Moment
	// highest is the last revision of any backup, and next the one to try if this fails, or "".
	highest int64
	next    string
	// earlier and later are the backups to compare it with, by revision. undated are the earlier ones whose time does not bear that out.
	earlier, later, undated []string
	// deltas are those of Gardener that may follow it.
	deltas []string
}

// withAdvice may be called on nil.
func (c *choice) withAdvice(err error) error {
	if c == nil || c.next == "" || refusal.CodeOf(err) == "" {
		return err
	}
	return fmt.Errorf("%w. The backup before it is %s", err, c.next)
}

// chooseBackup opens one at a time, so that archives need little room.
func (r *restore) chooseBackup(ctx context.Context, options state.Options) (*choice, error) {
	paths, unread := state.Expand(options.From, options.Note)
	if slices.Equal(paths, options.From) && len(paths) == 1 {
		return &choice{path: paths[0], at: options.At}, nil
	}
	var backups []backup
	for _, path := range paths {
		b, err := readBackup(ctx, path, options.Files)
		switch {
		case err == nil:
			backups = append(backups, b)
		case slices.Contains(options.From, path) || ctx.Err() != nil:
			return nil, err
		default:
			unread.Paths = append(unread.Paths, path)
		}
		if err != nil && options.LeftOut != nil {
			options.LeftOut(err)
		}
	}
	if len(backups) == 0 {
		return nil, refusal.New(refusal.NeedsSource, "nothing was changed, as none of the backups can be read")
	}
	slices.SortStableFunc(backups, func(a, b backup) int {
		return cmp.Or(cmp.Compare(b.revision, a.revision), cmp.Compare(b.index, a.index), b.taken.Compare(a.taken))
	})
	_, inDeltas := unread.LastDelta()
	c := &choice{highest: max(backups[0].revision, inDeltas)}
	backups, err := r.ofOneHistory(backups)
	if err != nil {
		return nil, err
	}
	i, err := c.find(backups, options.At)
	if err != nil {
		return nil, err
	}
	if c.path = backups[i].path; i+1 < len(backups) {
		c.next = backups[i+1].path
	}
	for k, b := range backups {
		// To unpack a whole folder could take the room that the restore needs.
		switch isCompared := !b.isPacked || k == i-1 || k == i+1 || slices.Contains(options.From, b.path); {
		case isCompared && k < i:
			c.later = append(c.later, b.path)
		case isCompared && k > i:
			c.earlier = append(c.earlier, b.path)
		}
		if k != i && b.hidesItsEnd {
			unread.Paths = append(unread.Paths, b.path)
		}
		if k > i && backups[i].taken.Sub(b.taken) <= copyingTime {
			c.undated = append(c.undated, b.path)
		}
	}
	if i == 0 {
		c.deltas = unread.Deltas
	}
	return c, c.requireNoneBetter(unread, backups[i].written, options.At)
}

// requireNoneBetter refuses if something that cannot be read might have been the choice.
func (c *choice) requireNoneBetter(unread state.Unread, written time.Time, at state.Moment) error {
	isTooLate := func(path string) bool { return !at.Time.IsZero() && !state.FileTime(path).Before(at.Time) }
	unread.Paths = slices.DeleteFunc(unread.Paths, isTooLate)
	if path := unread.AfterTime(written); path != "" && c.at == (state.Moment{}) {
		return refusal.New(refusal.SourceUnclear, "nothing was changed, as %s cannot be read as a backup, and may be later than %s", path, c.path)
	}
	return nil
}

func readBackup(ctx context.Context, path string, options datadir.Options) (backup, error) {
	m, err := datadir.OpenContext(ctx, path, datadir.Options{UnpackedSize: options.UnpackedSize})
	if err != nil {
		return backup{}, err
	}
	defer m.Close()
	db := m.Current().Backend
	if db.DB == nil || len(db.Roster.List()) == 0 {
		return backup{}, errors.New(path + " has no readable db")
	}
	written := state.LastWritten(m)
	b := backup{
		path: path, compacted: db.Compacted(), revision: db.Revision, index: db.ConsistentIndex, authRevision: db.AuthRevision,
		isPacked: m.Archived(), hidesItsEnd: state.HidesItsEnd(m), members: db.Roster.List(), removed: db.Roster.Removed, taken: written, written: written,
	}
	if m.Log != nil { // a member goes as far as its log may
		if b.revision, err = state.Reach(m); err != nil {
			return b, err
		}
		b.index = max(b.index, m.Log.Last())
	}
	if b.span, err = survey.Span(m); !b.span.IsZero() {
		b.taken = b.span.Latest
	}
	return b, err
}

// ofOneHistory takes backups by revision, highest first. It keeps those of the members' cluster, and refuses if their order is in doubt.
func (r *restore) ofOneHistory(backups []backup) ([]backup, error) {
	sharesMemberWith := func(members []snapdb.Member) func(backup) bool {
		return func(b backup) bool {
			return slices.ContainsFunc(members, func(m snapdb.Member) bool {
				return slices.ContainsFunc(b.members, isSameMemberAs(m))
			})
		}
	}
	var given, names []snapdb.Member
	for _, s := range r.sites {
		self := selfOf(s, nil)
		given, names = append(given, snapdb.Member{ID: self.ID, PeerURLs: self.PeerURLs}), append(names, snapdb.Member{Name: self.Name})
	}
	for _, move := range r.PeerURLs {
		given = append(given, snapdb.Member{PeerURLs: move.URLs})
	}
	// Clusters often share names, so those count last.
	for _, isOwn := range []func(backup) bool{sharesMemberWith(given), sharesMemberWith(names)} {
		if first := slices.IndexFunc(backups, isOwn); first >= 0 {
			own := backups[first]
			// A restore onto some of the hosts gives new IDs, and so does another cluster there. Only the user can tell which.
			for _, b := range backups[:first] {
				if isRival := slices.Contains(r.Input.From, b.path) || sharesMemberWith(own.members)(b); isRival && !b.knowsMemberOf(own) {
					return nil, refusal.New(refusal.SourceUnclear, "nothing was changed, as %s is further on than %s, and may be of the same cluster or of another", b.path, own.path)
				}
			}
			backups = slices.DeleteFunc(backups, func(b backup) bool { return !isOwn(b) && !b.knowsMemberOf(own) })
			break
		}
	}
	for i, b := range backups[1:] {
		higher := backups[i]
		isLater := b.taken.Sub(higher.taken) > copyingTime
		switch {
		case !sharesMemberWith(higher.members)(b) && !higher.knowsMemberOf(b):
			return nil, refusal.New(refusal.SourceUnclear, "nothing was changed, as %s and %s have no member in common, and may be of two clusters", higher.path, b.path)
		case b.revision < higher.revision && isLater:
			return nil, refusal.New(refusal.SourceUnclear, "nothing was changed, as %s is later than %s, yet has a lower revision, as after a restore", b.path, higher.path)
		case b.revision == higher.revision && b.index < higher.index && (isLater || b.authRevision > max(higher.authRevision, 1)):
			return nil, refusal.New(refusal.SourceUnclear, "nothing was changed, as %s is later than %s, yet has a lower index, as after a restore", b.path, higher.path)
		}
	}
	return backups, nil
}

// find returns the backup that has a moment. A time that lies between two backups gets the earlier.
func (c *choice) find(backups []backup, at state.Moment) (int, error) {
	hasMoment := func(b backup) bool { return b.compacted <= at.Revision && at.Revision <= b.revision }
	switch {
	case at.Index != 0:
		return 0, errors.New("a backup has no log, so name its moment by a revision or a time")
	case !at.Time.IsZero():
		hasMoment = func(b backup) bool {
			return !b.span.IsZero() && b.span.Earliest.Before(at.Time) && at.Time.Before(b.span.Latest)
		}
	case at.Revision == 0:
		return 0, nil
	}
	if i := slices.IndexFunc(backups, hasMoment); i >= 0 {
		c.at = at
		return i, nil
	}
	if i := slices.IndexFunc(backups, func(b backup) bool { return b.taken.Before(at.Time) }); i >= 0 {
		return i, nil
	}
	var held []string
	for _, b := range backups {
		held = append(held, fmt.Sprintf("%s, of %s", text.Span("revision", max(b.compacted, 1), b.revision), clock.Format(b.taken)))
	}
	return 0, refusal.New(refusal.OutOfReach, "nothing was changed, as no backup has that moment. They have %s", text.List(held))
}
