package disaster

import (
	"math/rand/v2"
	"slices"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// ExtraSource is a source with which a result must be no worse than with none.
type ExtraSource struct {
	Name string `json:"name"`
	// Path is a sound backup or data dir, whose db is at Revision.
	Path     string `json:"path"`
	Revision int64  `json:"revision"`
	// Foreign is set if the source is of another history.
	Foreign bool `json:"foreign"`
	// Damaged is a copy of Path with one leaf zeroed, or is empty. That leaf had rows of DamagedKeys.
	Damaged     string   `json:"damaged,omitempty"`
	DamagedKeys []string `json:"damaged_keys,omitempty"`
}

func (l *Life) drawExtraSource(t etcdtest.T, s *Scene, random *rand.Rand) ExtraSource {
	dice := random.IntN(4)
	// A restored member without its rows could descend from any cluster's backup.
	canTellForeign := s.restoredFrom == "" || !s.lostRows
	if dice == 0 && canTellForeign {
		stranger := l
		if s.life == l {
			stranger = l.sibling()
		}
		return ExtraSource{Name: "another cluster's backup", Path: pick(random, stranger.backups...), Foreign: true}
	}
	extra := pick(random, s.trueSources()...)
	extra.Revision = readContents(t, dbOf(t, extra.Path)).revision()
	if dice == 1 {
		extra.Damaged = etcdtest.Copy(t, extra.Path)
		db := dbOf(t, extra.Damaged)
		lost := pick(random, leavesOf(t, db, snapdb.KeyBucket)...)
		zeroPage(t, db, lost.id)
		extra.DamagedKeys = lost.keys
	}
	return extra
}

// trueSources lists the sources of the member's own history.
func (s *Scene) trueSources() (sources []ExtraSource) {
	backups := s.life.backups
	if restored := slices.Index(backups, s.restoredFrom); restored >= 0 {
		// The restore abandoned the later ones.
		backups = backups[:restored+1]
	}
	for age, backup := range backups {
		sources = append(sources, ExtraSource{Name: "the " + backupAges[age] + " backup", Path: backup})
	}
	if s.peerDir != "" {
		peer := ExtraSource{Name: "a peer", Path: s.peerDir}
		sources = append(sources, peer, peer) // Few scenes have one.
	}
	return sources
}
