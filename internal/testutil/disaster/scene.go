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
)

// Files is where a member's files are.
type Files struct {
	Dir    string
	WALDir string // empty for the usual place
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
	Family Family
	Files
	// From is a backup or a data dir for --from, or is empty.
	From string
	// Want is what clients last saw.
	Want etcdtest.State
	// Harmful is set if etcd would not serve Want on the files.
	Harmful bool
	// ValueChanged is set if a sound tree has other bytes in a row, which only a
	// comparison with the log can show.
	ValueChanged bool
	// ValuesGone counts the live keys that a power cut left in neither the db nor the log.
	ValuesGone int

	events []string
}

func (s *Scene) String() string { return fmt.Sprintf("%s: %s", s.Family, strings.Join(s.events, "; ")) }

func (s *Scene) note(format string, args ...any) {
	s.events = append(s.events, fmt.Sprintf(format, args...))
}

// Strike makes the scene of a seed. Its files belong to t.
func (l *Life) Strike(t etcdtest.T, seed uint64) *Scene {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, disasterStream))
	var s *Scene
	switch seed % 10 {
	case 6, 9:
		s = l.makeMistakes(t, random)
	case 3:
		s = l.cutPower(t, random)
		s.Family = PowerCutBackup
		l.offerBackup(t, s, random, true)
	default:
		s = l.cutPower(t, random)
	}
	s.Harmful = s.Harmful || l.doesHarm(t, s)
	return s
}

func pick[E any](random *rand.Rand, choices ...E) E { return choices[random.IntN(len(choices))] }
