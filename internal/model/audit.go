package model

import (
	"cmp"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Mismatch is a lease, user, role or part of one that a backend does not have as
// the log left it.
type Mismatch struct {
	// What names it, as in "the TTL of lease 1f". It holds no secret.
	What string
	// Bucket is the one that it is stored in.
	Bucket snapdb.Bucket
	// Index is the entry that last set it, or 0.
	Index uint64
	// Missing is set if the backend lacks it, and Extra if it should. With
	// neither, it has another value.
	Missing, Extra bool
	// IsShortTTL is set if both TTLs may be a member's minimum, and IsPassword for two hashes.
	IsShortTTL, IsPassword bool
}

// Audit compares a backend's leases and auth with the ledger, which must have
// passed the backend's consistent index. It says nothing of the leases, or of auth,
// if some of their rows cannot be read.
func (l *Ledger) Audit(backend *datadir.Backend) ([]Mismatch, error) {
	s, err := readStored(backend)
	if err != nil {
		return nil, err
	}
	for f := range l.beliefs {
		if _, ok := s.facts[f]; !ok {
			s.facts[f] = ""
		}
	}
	var found []Mismatch
	for f, value := range s.facts {
		if s.hasAllLike(f) && !l.allows(f, value) {
			want := l.get(f)
			found = append(found, Mismatch{
				What: f.String(), Bucket: f.bucket(), Index: want.index, Missing: value == "", Extra: want.isAbsent(),
				IsShortTTL: f.aspect == leaseTTL && raisedToMinimum(value, want.value), IsPassword: f.aspect == password && value != "" && !want.isAbsent(),
			})
		}
	}
	wrong, err := l.wrongHashes(s)
	for _, f := range wrong {
		found = append(found, Mismatch{What: f.String(), Bucket: f.bucket(), Index: l.passwords[f].index})
	}
	slices.SortFunc(found, func(a, b Mismatch) int { return cmp.Compare(a.What, b.What) })
	return found, err
}

// allows reports whether the log allows a fact's stored value.
func (l *Ledger) allows(f fact, value string) bool {
	switch want := l.get(f); {
	case want.known && want.value == value, value == listedTwice:
		return true
	case l.rowsRunAhead && (f.aspect == password || f == authRevision): // 3.4 makes its own hashes, and counts otherwise
		return true
	case !want.known:
		return f.aspect != password || !IsDamagedCopy(value, l.hashes[f.subject])
	default:
		return f.aspect == leaseTTL && raisedToMinimum(want.value, value)
	}
}

// IsDamagedCopy reports whether a bcrypt hash is none of the logged ones, yet has
// the salt or the digest of one. Hashes that were made apart share neither.
func IsDamagedCopy(stored string, logged []string) bool {
	const digestStart = 29
	return !slices.Contains(logged, stored) && slices.ContainsFunc(logged, func(hash string) bool {
		return min(len(hash), len(stored)) > digestStart &&
			(hash[:digestStart] == stored[:digestStart] || hash[digestStart:] == stored[digestStart:])
	})
}
