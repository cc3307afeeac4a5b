package repo

import (
	"crypto/sha256"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/snapdb"
)

// A cluster that is wiped and set up again has the same IDs. Where its log no longer overlaps
// the repo's, only its rows can tell: a revision's row never changes, and the oldest live longest.

const (
	sampleSize, mostScanned = 48, 2000
	// enoughRows are more than two clusters of one installer have in common at their start.
	enoughRows = 8
)

// rowMark stands for a row. Its digest has four bits, which is too few to guess a value from.
type rowMark struct {
	Revision int64 `json:"r"`
	Size     int   `json:"n"`
	Digest   byte  `json:"d"`
}

// marksFrom returns those of a db's first rows from a revision on, one for each revision and key, as a key that is
// written often leaves no old row. It passes over what cannot be read.
func marksFrom(db *snapdb.DB, revision int64, count int) (marks []rowMark) {
	var kv snapdb.KeyValue
	isMarked, scanned := map[string]bool{}, 0
	_ = db.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, From: snapdb.Revision{Main: revision}.Key()}, func(item *snapdb.Item) error {
		if kv.Decode(item) == nil && kv.Sub == 0 && !kv.IsBump() && !kv.Tombstone && !isMarked[string(kv.Key)] {
			isMarked[string(kv.Key)] = true
			marks = append(marks, rowMark{kv.Main, len(item.Value), sha256.Sum256(item.Value)[0] >> 4})
		}
		if scanned++; len(marks) == count || scanned == mostScanned {
			return snapdb.ErrStop
		}
		return nil
	})
	return marks
}

// sharesRows reports whether a member's db began as that of a sample did. After a restore, the two may part at any row.
func sharesRows(m *datadir.Member, sample []rowMark) bool {
	db, err := snapdb.OpenLive(m.DB)
	if err != nil {
		return false
	}
	defer db.Close()
	matched := 0
	for _, want := range sample {
		switch got := marksFrom(db, want.Revision, 1); {
		case len(got) == 0 || got[0].Revision != want.Revision:
		case got[0] != want:
			return matched >= enoughRows || (matched > 0 && m.Restored())
		default:
			matched++
		}
	}
	return matched > 0
}

// birthOf returns the first request of a cluster since it was made or restored. It is zero unless the log has its start.
func birthOf(m *datadir.Member) request {
	if !m.Restored() && m.Log.First() > 1 {
		return request{}
	}
	return firstRequestAfter(m, 0)
}

func firstRequestAfter(m *datadir.Member, index uint64) request {
	for raw, err := range m.Log.Entries(index+1, committedIndex(m)) {
		if err != nil {
			break
		}
		if found := requestOf(raw); found.ID != 0 {
			return found
		}
	}
	return request{}
}

// sharesPast reports whether a span that the member does not continue still has some evidence of it.
func (s *span) sharesPast(m *datadir.Member, met fit) bool {
	if birth := birthOf(m); birth.ID != 0 && s.Birth.ID != 0 && (birth == s.Birth || !m.Restored()) {
		return birth == s.Birth
	}
	hasRows := func(h header) bool { return sharesRows(m, h.Sample) }
	return met == confirmed || hasRows(s.head) || slices.ContainsFunc(s.bases, hasRows)
}
