package disaster

import (
	"bytes"
	"math/rand/v2"
	"path/filepath"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

var backupAges = []string{"oldest", "older", "newer", "newest"}

// offerBackup gives the scene a backup of any age: sound, rotten or a twin's.
//
// A twin's backup agrees with all of a purged log, so only the member's own old
// rows can show that it is foreign. It is offered only if hasOldRows is set.
func (l *Life) offerBackup(t etcdtest.T, s *Scene, random *rand.Rand, hasOldRows bool) {
	age := random.IntN(len(l.backups))
	// A twin costs a second life, so only some lives have one.
	mayBeTwin := hasOldRows && l.number%3 == 0
	dice := random.IntN(10)
	switch {
	case dice < 5 && mayBeTwin:
		s.From = l.twin()[age]
		s.fromTwin = true
		s.note("--from a twin's %s backup", backupAges[age])
	case dice < 8:
		s.From = l.backups[age]
		s.note("--from the %s backup", backupAges[age])
	default:
		s.From = rotten(t, l.backups[age], s.Want.Keys, random)
		s.note("--from the %s backup, rotten", backupAges[age])
	}
}

// rotten copies a backup with one bit flipped in a value that is still live. The
// backup keeps its hash, without which nothing might show the flip.
func rotten(t etcdtest.T, backup string, live []etcdtest.Key, random *rand.Rand) string {
	content := readFile(t, backup)
	for _, position := range random.Perm(len(live)) {
		value := []byte(live[position].Value)
		if !bytes.Contains(content, value) {
			continue
		}
		flipped := bytes.Clone(value)
		flipped[len(flipped)-1] ^= 1
		path := filepath.Join(t.TempDir(), "backup.db")
		writeFile(t, path, bytes.ReplaceAll(content, value, flipped))
		return path
	}
	t.Fatalf("%s has no live value", backup)
	return ""
}
