package change

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

// JournalFormat is the version of change.json. Every later release must open it.
// Each change is written in the lowest format that has its fields.
const JournalFormat = replacementFormat

const (
	electionFormat    = 2
	replacementFormat = 3
)

const (
	changeFile = "change.json"
	// replacementPrefix begins the folder of a change that gives the data dir another member ID.
	replacementPrefix = "new-"
)

// State is how far a change has come.
type State string

const (
	preparing State = "preparing"
	applying  State = "applying"
	done      State = "done"
	undoing   State = "undoing"
	// overtaken is a change that stopped part-way, and that etcd has run over since.
	overtaken State = "overtaken"
)

// Change is one entry of the journal: a folder <member ID>-<number> with
// change.json, and a copy of each file that was replaced or removed. The folder of a
// replacement is new-<new member ID>-<number>, and reads as the old data dir.
type Change struct {
	Format      int       `json:"format"`
	Command     string    `json:"command"`
	Time        time.Time `json:"time"`
	State       State     `json:"state"`
	ClusterID   snapdb.ID `json:"cluster_id"`
	MemberID    snapdb.ID `json:"member_id"`
	Clusterwide bool      `json:"clusterwide"`
	// Leaving are not needed for the undo, though half-changed files still list them.
	Leaving []snapdb.ID `json:"leaving,omitempty"`
	// Unchanged were given too, and needed no change. Their journals have no such entry.
	Unchanged []snapdb.ID `json:"unchanged,omitempty"`
	// Each round of an election is an entry of its own.
	Election *job.Election `json:"election,omitempty"`
	Round    job.Round     `json:"round,omitempty"`
	// With a Replacement the IDs above are the old ones, or 0. DataDir finds the entry where the WAL has, or had, no ID.
	Replacement *job.Replacement `json:"replacement,omitempty"`
	DataDir     string           `json:"data_dir,omitempty"`

	Steps []journalStep `json:"steps"`

	Before      checkpoint `json:"before"`
	After       checkpoint `json:"after"`
	FirstNeeded string     `json:"first_needed_segment"`
	// OldSnap is the .snap file that etcd would have started from before the change, or is empty.
	OldSnap string `json:"old_snap,omitempty"`

	// Dir is the entry's folder.
	Dir    string `json:"-"`
	number int
}

type journalStep struct {
	job.Step
	// Saved is set when the file existed, and the entry has a copy of it.
	Saved bool `json:"saved,omitempty"`
	// Linked is set if that copy is the file itself, under a second name.
	Linked bool `json:"linked,omitempty"`
	// Lost are the blocks of that file that gave an I/O error. The copy has zeros for them.
	Lost disk.Blocks `json:"lost_blocks,omitempty"`
	// Mode is what the file has, before and after.
	Mode fs.FileMode `json:"mode,omitempty"`
	// SHA256 is that of a Put's new content. The db has none, as a failed start changes it.
	SHA256 string `json:"sha256,omitempty"`
	// SavedSum is that of the entry's copy, and StagedSum that of the new file until it is in place.
	SavedSum  durable.Checksum `json:"saved_crc32c,omitempty"`
	StagedSum durable.Checksum `json:"staged_crc32c,omitempty"`
}

// Finished reports whether the change was made in full, and is not being undone.
func (c *Change) Finished() bool { return c.State == done }

// isSameAs reports whether two entries, of one member or two, come from one command.
func (c *Change) isSameAs(other *Change) bool {
	if c.Election != nil && other.Election != nil {
		return c.Election.Term == other.Election.Term
	}
	return c.Election == other.Election && c.Command == other.Command
}

func (c *Change) savedCopy(file job.File) string {
	if c.Replacement != nil {
		return filepath.Join(c.Dir, "member", file.String())
	}
	return filepath.Join(c.Dir, string(file.Area)+"-"+file.Name)
}

// whyIrreversible says why the files cannot be put back as they were, or is empty.
func (c *Change) whyIrreversible() string {
	for _, step := range c.Steps {
		if len(step.Lost) > 0 {
			return fmt.Sprintf("%s gave an I/O error at offset %d. Its copy, %s, has zeros there, which etcd could take for data",
				step.File, step.Lost[0], c.savedCopy(step.File))
		}
	}
	return ""
}

// SavedDB returns the entry's copy of the db that the change replaced, or "".
func (c *Change) SavedDB() string {
	if path := c.savedCopy(DB); durable.Exists(path) {
		return path
	}
	return ""
}

func (c *Change) replacesDB() bool {
	return slices.ContainsFunc(c.Steps, func(step journalStep) bool { return step.Op == job.Put && step.File == DB })
}

// journal is one member's changes, oldest first. Several members may share its folder.
type journal struct {
	dir     string
	member  snapdb.ID
	changes []*Change
	// leftovers are entry folders without a change.json, left by a crash at either end.
	leftovers []string
	// exports are the files that changes saved for the user, which outlive them.
	exports []string
	next    int
}

// entryName has the prefix, the member ID and the number of an entry's folder.
var entryName = regexp.MustCompile(`^(` + replacementPrefix + `)?([0-9a-f]+)-(\d{6,9})$`)

// openJournal reads the entries of a member, and of those that its data dir held before.
func openJournal(m *datadir.Member, givenDir string) (*journal, error) {
	j := &journal{dir: journalDir(m.Root, givenDir), member: m.ID(), next: 1}
	folders, err := os.ReadDir(j.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	ids, err := j.lineage(m, folders, givenDir == "")
	if err != nil {
		return nil, err
	}
	for _, folder := range folders {
		path := filepath.Join(j.dir, folder.Name())
		if folder.Type().IsRegular() && strings.Contains(folder.Name(), "-"+j.member.String()+"-") {
			j.exports = append(j.exports, path)
		}
		parts := entryName.FindStringSubmatch(folder.Name())
		if parts == nil || !folder.IsDir() {
			continue
		}
		number, _ := strconv.Atoi(parts[3]) // it is all digits
		isOwn := slices.Contains(ids, parts[2])
		if isOwn || j.member == 0 { // without its ID, any entry may be this member's
			j.next = max(j.next, number+1)
		}
		if !isOwn {
			continue
		}
		switch change, err := readChange(path); {
		case errors.Is(err, fs.ErrNotExist):
			j.leftovers = append(j.leftovers, path)
		case err != nil:
			return nil, err
		default:
			change.number = number
			j.changes = append(j.changes, change)
		}
	}
	slices.SortStableFunc(j.changes, func(a, b *Change) int { return cmp.Compare(a.number, b.number) })
	return j, nil
}

// lineage returns the member's ID, and each that a replacement gave its data dir or took from it.
// A repair of the WAL's header, which has the ID, is filed under 0.
func (j *journal) lineage(m *datadir.Member, folders []fs.DirEntry, isOwnFolder bool) ([]string, error) {
	ids := []string{m.ID().String()}
	root, err := filepath.Abs(m.Root)
	for _, folder := range folders {
		parts := entryName.FindStringSubmatch(folder.Name())
		if parts == nil || (parts[1] == "" && parts[2] != snapdb.ID(0).String()) {
			continue
		}
		c, readErr := readChange(filepath.Join(j.dir, folder.Name()))
		switch {
		case readErr != nil && isOwnFolder: // which the caller then reports, or sweeps up
			ids = append(ids, parts[2])
		case readErr != nil:
		case isOwnFolder, c.DataDir == root:
			ids = append(ids, parts[2], c.MemberID.String())
		}
	}
	return ids, err
}

// ErrNoWAL is a data dir whose journal cannot be looked up.
var ErrNoWAL = errors.New("has no WAL to say which member it is")

// requireFound keeps a journal that was looked for wrongly from passing for an empty one.
func (j *journal) requireFound(m *datadir.Member, givenDir string) error {
	switch {
	case len(j.changes)+len(j.leftovers) > 0:
	case m.Form != datadir.Directory:
		return fmt.Errorf("%s is not a whole data dir, so it has no journal", m.Path)
	case m.IsEmpty():
		_, err := datadir.Locate(m.Path, m.GivenWALDir)
		return err
	case m.Log == nil:
		return fmt.Errorf("%s %w", m.Path, ErrNoWAL)
	case givenDir != "" && !durable.Exists(givenDir):
		return fmt.Errorf("the journal's folder, %s, does not exist", givenDir)
	}
	return nil
}

func readChange(dir string) (*Change, error) {
	content, err := os.ReadFile(filepath.Join(dir, changeFile))
	if err != nil {
		return nil, err
	}
	return parseChange(dir, content)
}

func parseChange(dir string, content []byte) (_ *Change, err error) {
	path := filepath.Join(dir, changeFile)
	var version struct{ Format int }
	if json.Unmarshal(content, &version) == nil && version.Format > JournalFormat {
		return nil, fmt.Errorf("%s has journal format %d, and this build knows up to %d; use a newer etcdmend", path, version.Format, JournalFormat)
	}
	change := &Change{Dir: dir}
	if err = json.Unmarshal(content, change); err == nil {
		err = change.validate()
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged (%w); move its folder aside to go on without it", path, err)
	}
	return change, nil
}

func (c *Change) validate() error {
	if c.Format < 1 || !slices.Contains([]State{preparing, applying, done, undoing, overtaken}, c.State) {
		return errors.New("it has no format or state")
	}
	if isRound := c.Round >= job.Vote && c.Round <= job.Commit; isRound != (c.Election != nil) || (!isRound && c.Round != 0) {
		return fmt.Errorf("it has the round %d", c.Round)
	}
	if c.Replacement != nil && (len(c.Replacement.Members) == 0 || !c.replacesDB() || c.Steps[len(c.Steps)-1].File != DB) {
		return errors.New("it has no new members or no new db")
	}
	for _, step := range c.Steps {
		knownOp := step.Op == job.Put || step.Op == job.Remove || step.Op == job.Edit
		knownArea := step.Area == job.SnapArea || step.Area == job.WALArea
		plainName := step.Name == filepath.Base(step.Name) && filepath.IsLocal(step.Name) && step.Name != "."
		if !knownOp || !knownArea || !plainName {
			return fmt.Errorf("it has a step %q on %q", step.Op, step.File)
		}
	}
	return nil
}

func (j *journal) last() *Change {
	if len(j.changes) == 0 {
		return nil
	}
	return j.changes[len(j.changes)-1]
}

// lastRounds returns the last change, and the earlier rounds of its election, newest first.
func (j *journal) lastRounds() (rounds []*Change) {
	last := j.last()
	for _, c := range slices.Backward(j.changes) {
		if c != last && (c.Election == nil || !c.isSameAs(last)) {
			break
		}
		rounds = append(rounds, c)
	}
	return rounds
}

func (j *journal) nextDir(replacement *job.Replacement) string {
	if replacement != nil {
		return filepath.Join(j.dir, fmt.Sprintf("%s%s-%06d", replacementPrefix, replacement.MemberID, j.next))
	}
	return filepath.Join(j.dir, fmt.Sprintf("%s-%06d", j.member, j.next))
}

// record makes the change durable in a new state.
func (d *memberDir) record(c *Change, state State) error {
	c.State = state
	return d.Replace(filepath.Join(c.Dir, changeFile), d.journalOwner, func(w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(c)
	})
}

// forget removes a change's staged files and its entry. The entry stops
// counting in one atomic step, before its copies go.
func (d *memberDir) forget(c *Change) error {
	if err := d.unstage(c); err != nil {
		return err
	}
	if err := d.Remove(filepath.Join(c.Dir, changeFile)); err != nil {
		return err
	}
	d.journal.changes = slices.DeleteFunc(d.journal.changes, func(other *Change) bool { return other == c })
	// No error from here on: told to run undo again, the user would take back the
	// change before this one. Unsynced, the entry may come back, and needs its copies.
	if durable.Exists(c.Dir) && d.SyncDir(c.Dir) != nil {
		return nil
	}
	d.journal.leftovers = append(d.journal.leftovers, c.Dir)
	// What is left is inert, and the next change sweeps it up.
	if d.sweep() == nil && d.journal.dir == filepath.Join(d.Root, datadir.JournalFolder) {
		_ = d.Do("remove", d.journal.dir, func() error { return os.Remove(d.journal.dir) }) // only if empty
	}
	return nil
}

func (d *memberDir) sweep() error {
	for _, leftover := range d.journal.leftovers {
		if err := d.Remove(leftover); err != nil {
			return err
		}
	}
	d.journal.leftovers = nil
	return nil
}

func (d *memberDir) unstage(c *Change) error {
	for _, step := range c.Steps {
		if err := d.Remove(durable.Staged(d.path(step.File))); err != nil {
			return err
		}
	}
	return nil
}
