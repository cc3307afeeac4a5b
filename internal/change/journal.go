package change

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/snapdb"
)

// JournalFormat is the version of change.json. Every later release must open it.
const JournalFormat = 1

const (
	changeFile = "change.json"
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
// change.json, and a copy of each file that was replaced or removed.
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

	Steps []journalStep `json:"steps"`

	Before      mark   `json:"before"`
	After       mark   `json:"after"`
	FirstNeeded string `json:"first_needed_segment"`

	// Dir is the entry's folder.
	Dir string `json:"-"`
}

type journalStep struct {
	Step
	// Saved is set when the file existed, and the entry has a copy of it.
	Saved bool `json:"saved,omitempty"`
	// Mode is what the file has, before and after.
	Mode fs.FileMode `json:"mode,omitempty"`
	// SHA256 is that of a Put's new content. The db has none, as a failed start changes it.
	SHA256 string `json:"sha256,omitempty"`
}

// Finished reports whether the change was made in full, and is not being undone.
func (c *Change) Finished() bool { return c.State == done }

func (c *Change) savedCopy(file File) string {
	return filepath.Join(c.Dir, string(file.Area)+"-"+file.Name)
}

func (c *Change) replacesDB() bool {
	return slices.ContainsFunc(c.Steps, func(s journalStep) bool { return s.Op == Put && s.File == DB })
}

// journal is one member's changes, oldest first. Several members may share its folder.
type journal struct {
	dir     string
	member  snapdb.ID
	changes []*Change
	// husks are entry folders without a change.json, left by a crash at either end.
	husks []string
	// exports are the files that changes saved for the user, which outlive them.
	exports []string
	next    int
}

func openJournal(dir string, member snapdb.ID) (*journal, error) {
	j := &journal{dir: dir, member: member, next: 1}
	folders, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, folder := range folders {
		if folder.Type().IsRegular() && strings.Contains(folder.Name(), "-"+member.String()+"-") {
			j.exports = append(j.exports, filepath.Join(dir, folder.Name()))
		}
		var number int
		suffix, ours := strings.CutPrefix(folder.Name(), member.String()+"-")
		if _, err := fmt.Sscanf(suffix, "%06d", &number); !ours || err != nil || !folder.IsDir() {
			continue
		}
		j.next = max(j.next, number+1)
		switch change, err := readChange(filepath.Join(dir, folder.Name())); {
		case errors.Is(err, fs.ErrNotExist):
			j.husks = append(j.husks, filepath.Join(dir, folder.Name()))
		case err != nil:
			return nil, err
		default:
			j.changes = append(j.changes, change)
		}
	}
	return j, nil
}

// requireFound keeps a journal that was looked for wrongly from passing for an empty one.
func (j *journal) requireFound(m *datadir.Member, givenDir string) error {
	switch {
	case len(j.changes)+len(j.husks) > 0:
	case m.Form != datadir.Directory:
		return fmt.Errorf("%s is not a whole data dir, so it has no journal", m.Path)
	case m.Log == nil:
		return fmt.Errorf("%s has no WAL to say which member it is; if the WAL is kept elsewhere, name it with --wal-dir", m.Path)
	case givenDir != "" && !exists(givenDir):
		return fmt.Errorf("--journal-dir: %s does not exist", givenDir)
	}
	return nil
}

func readChange(dir string) (*Change, error) {
	path := filepath.Join(dir, changeFile)
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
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
	for _, step := range c.Steps {
		if !slices.Contains([]Op{Put, Remove, Edit}, step.Op) || step.Area != SnapArea && step.Area != WALArea ||
			step.Name != filepath.Base(step.Name) || !filepath.IsLocal(step.Name) || step.Name == "." {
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

func (j *journal) nextDir() string {
	return filepath.Join(j.dir, fmt.Sprintf("%s-%06d", j.member, j.next))
}

// record makes the change durable in a new state.
func (s *site) record(c *Change, state State) error {
	c.State = state
	return s.replace(filepath.Join(c.Dir, changeFile), s.journalOwner, func(w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(c)
	})
}

// forget removes a change's staged files and its entry. The entry stops
// counting in one atomic step, before its copies go.
func (s *site) forget(c *Change) error {
	if err := s.unstage(c); err != nil {
		return err
	}
	if err := s.remove(filepath.Join(c.Dir, changeFile)); err != nil {
		return err
	}
	s.journal.changes = slices.DeleteFunc(s.journal.changes, func(other *Change) bool { return other == c })
	// No error from here on: told to run undo again, the user would take back the
	// change before this one. Unsynced, the entry may come back, and needs its copies.
	if exists(c.Dir) && s.syncDir(c.Dir) != nil {
		return nil
	}
	s.journal.husks = append(s.journal.husks, c.Dir)
	// What is left is inert, and the next change sweeps it up.
	if s.sweep() == nil && s.journal.dir == filepath.Join(s.Root, datadir.JournalFolder) {
		_ = s.do("remove", s.journal.dir, func() error { return os.Remove(s.journal.dir) }) // only if empty
	}
	return nil
}

func (s *site) sweep() error {
	for _, husk := range s.journal.husks {
		if err := s.remove(husk); err != nil {
			return err
		}
	}
	s.journal.husks = nil
	return nil
}

func (s *site) unstage(c *Change) error {
	for _, step := range c.Steps {
		if err := s.remove(staged(s.path(step.File))); err != nil {
			return err
		}
	}
	return nil
}
