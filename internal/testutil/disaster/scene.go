package disaster

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// Family is a kind of disaster, for which rates are counted.
type Family string

// The families.
const (
	PowerCut       Family = "power cut"
	PowerCutBackup Family = "power cut with --from"
	Mistakes       Family = "mistakes"
	DiskFaults     Family = "disk faults"
	Restores       Family = "restores"
	StaleMember    Family = "stale member"
)

// familyTurns is the order in which seeds go to the families. Power cuts get more than half.
var familyTurns = [...]Family{
	PowerCut, PowerCut, DiskFaults, PowerCutBackup, PowerCut,
	Mistakes, PowerCut, DiskFaults, Restores, PowerCut,
	Mistakes, PowerCut, DiskFaults, StaleMember, PowerCut,
}

// FamilyOf returns the family of a seed's scene.
func FamilyOf(seed uint64) Family { return familyTurns[seed%uint64(len(familyTurns))] }

// turnOf counts the lower seeds of the same family. The small families take their
// kinds of disaster in turn, so that a short run has them all.
func turnOf(seed uint64) (turn int) {
	for lower := range seed {
		if FamilyOf(lower) == FamilyOf(seed) {
			turn++
		}
	}
	return turn
}

// Files is where a member's files are.
type Files struct {
	Dir    string `json:"dir"`
	WALDir string `json:"wal_dir,omitempty"` // empty for the usual place
}

// Copy copies the files to a temporary place.
func (f Files) Copy(t etcdtest.T) Files { return f.CopyTo(t, t.TempDir()) }

// CopyTo copies the files to the folders "data" and "wal" of a parent.
func (f Files) CopyTo(t etcdtest.T, parent string) Files {
	copied := Files{Dir: filepath.Join(parent, "data")}
	must(t, os.CopyFS(copied.Dir, os.DirFS(f.Dir)))
	if f.WALDir != "" {
		copied.WALDir = filepath.Join(parent, "wal")
		must(t, os.CopyFS(copied.WALDir, os.DirFS(f.WALDir)))
	}
	return copied
}

// Scene is a member after one disaster.
type Scene struct {
	Seed    uint64           `json:"seed"`
	Family  Family           `json:"family"`
	Release etcdtest.Release `json:"release"`
	// Traits describes the life, and Events the disaster.
	Traits string   `json:"traits"`
	Events []string `json:"events"`

	Files
	// Unreadable is a block for the test to mark, so that it gives an I/O error. The file has junk there.
	Unreadable *Block `json:"unreadable,omitempty"`
	// From is a backup, a folder of backups or a data dir for --from, or is empty.
	From string `json:"from,omitempty"`
	// Extra is one more source, to try on its own.
	Extra ExtraSource `json:"extra"`

	// Harmful is set if etcd would not serve Want on the files.
	Harmful bool `json:"harmful"`
	// NeedsSource is set if some of the damage shows only beside From.
	NeedsSource bool `json:"needs_source"`
	// Gone is not counted where an operator deleted files or zeroed a leaf.
	Gone Gone `json:"gone"`
	// SetAside counts the invisible disasters that were drawn before this one.
	SetAside int `json:"set_aside"`

	// Want is what clients last saw.
	Want     etcdtest.State `json:"want"`
	Fallback *Fallback      `json:"fallback,omitempty"`

	life *Life
	// fromTwin is set if From is of another history.
	fromTwin bool
	// restoredFrom is the backup that the cluster now descends from, if any.
	restoredFrom string
	// peerDir is the data dir of another member, if there is one.
	peerDir string
	// lostRows is set if the db is gone, or was replaced by an old one.
	lostRows bool
}

// Block is a place in a file, whose path is relative to the data dir.
type Block struct {
	File   string `json:"file"`
	Offset int64  `json:"offset"`
}

// Gone counts the parts of the clients' last state that no file has any more.
type Gone struct {
	Values int `json:"values"`
	// History counts the other rows since the compaction, and Versions the rows whose value is logged, but whose key's count of writes is nowhere.
	History  int `json:"history"`
	Versions int `json:"versions"`
	Leases   int `json:"leases"`
	// Accounts are users and roles.
	Accounts int `json:"accounts"`
	// Bump is set if no file shows by how much a restore raised the revision.
	Bump bool `json:"bump"`
}

// Fallback is the state that the files describe, where they cannot show the last one.
// It is a right result only below "proved".
type Fallback struct {
	Data etcdtest.Data `json:"data"`
	// Mentions are words of which the result's reasons must have one, if there are any.
	Mentions []string `json:"mentions,omitempty"`
}

func (l *Life) newScene(family Family, dir string) *Scene {
	return &Scene{Family: family, Release: l.release, Traits: l.String(), Files: Files{Dir: dir}, Want: l.want, life: l}
}

// ShowsHarm reports whether the member's own files show that etcd would not serve Want.
func (s *Scene) ShowsHarm() bool { return s.Harmful && !s.NeedsSource && s.Family != StaleMember }

// HasAllData reports whether every row of the keys, and every lease, user and role is still in some file.
func (s *Scene) HasAllData() bool { return s.Gone == Gone{} }

func (s *Scene) String() string { return fmt.Sprintf("%s: %s", s.Family, strings.Join(s.Events, "; ")) }

func (s *Scene) note(format string, args ...any) {
	s.Events = append(s.Events, fmt.Sprintf(format, args...))
}

// Strike makes the scene of a seed. Its files belong to t.
func (l *Life) Strike(t etcdtest.T, seed uint64) *Scene {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, disasterStream))
	var s *Scene
	switch family := FamilyOf(seed); family {
	case PowerCut, PowerCutBackup:
		s = l.cutPower(t, random, family)
	case Mistakes:
		s = l.makeMistakes(t, random)
	case DiskFaults:
		s = l.sibling().failDisk(t, random, turnOf(seed))
	case Restores:
		s = l.loseAfterRestore(t, random, turnOf(seed))
	case StaleMember:
		s = l.leaveBehind(t, random, turnOf(seed))
	}
	s.Seed = seed
	s.Harmful = s.Harmful || s.doesHarm(t)
	s.Extra = l.drawExtraSource(t, s, rand.New(rand.NewPCG(seed, extraSourceStream)))
	return s
}

func pick[E any](random *rand.Rand, choices ...E) E { return choices[random.IntN(len(choices))] }
