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
	return l.audit(s)
}

func (l *Ledger) audit(s *stored) ([]Mismatch, error) {
	wrong, err := l.wrongFacts(s)
	if len(wrong) == 0 && err == nil {
		wrong, err = l.wrongInEveryPast(s)
	}
	var found []Mismatch
	for _, f := range wrong {
		want, value := l.get(f), s.facts[f]
		isPlain := l.passwords[f].choices != nil && !want.known
		found = append(found, Mismatch{
			What: f.String(), Bucket: f.bucket(), Index: max(want.index, l.passwords[f].index), Missing: value == "", Extra: want.isAbsent(),
			IsShortTTL: f.aspect == leaseTTL && want.allows(func(choice string) bool { return raisedToMinimum(value, choice) }),
			IsPassword: f.aspect == password && value != "" && !want.isAbsent() && !isPlain,
		})
	}
	slices.SortFunc(found, func(a, b Mismatch) int { return cmp.Compare(a.What, b.What) })
	return found, err
}

// wrongFacts returns those that are not stored as the log allows.
func (l *Ledger) wrongFacts(s *stored) ([]fact, error) {
	wrong, err := l.wrongHashes(s)
	for f, value := range s.facts {
		if s.hasAllLike(f) && !l.allows(f, value) {
			wrong = append(wrong, f)
		}
	}
	for f := range l.beliefs {
		if _, isStored := s.facts[f]; !isStored && s.hasAllLike(f) && !l.allows(f, "") {
			wrong = append(wrong, f)
		}
	}
	return wrong, err
}

// allows reports whether the log allows a fact's stored value.
func (l *Ledger) allows(f fact, value string) bool {
	switch want := l.get(f); {
	case l.rowsRunAhead && (f.aspect == password || f == authRevision): // 3.4 makes its own hashes, and counts otherwise
		return true
	case want.choices() == nil:
		return f.aspect != password || !IsDamagedCopy(value, l.hashes[f.subject])
	default:
		return want.allows(func(choice string) bool {
			return choice == value || (value == listedTwice && choice != "") || (f.aspect == leaseTTL && raisedToMinimum(choice, value))
		})
	}
}

func (b belief) allows(fits func(choice string) bool) bool {
	return slices.ContainsFunc(b.choices(), fits)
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
