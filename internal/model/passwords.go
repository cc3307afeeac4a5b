package model

import (
	"crypto/sha256"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/crypto/bcrypt"
	"golang.org/x/sync/errgroup"
)

// 3.4 logs a password itself, and each member stores a hash with a salt of its own.
// So the log gives no value to compare, but the stored hash must accept the password.

const (
	// longestPassword is bcrypt's limit. Releases differ on a longer one.
	longestPassword = 72
	// highestCost takes seconds for each login. A damaged cost could take days to try.
	highestCost = 16
)

// plainPasswords are those of which a user surely has one, if it has any.
type plainPasswords struct {
	choices []string
	// index is the last entry that surely set one, or 0.
	index uint64
}

// notePlainPassword must come before the entry changes the belief in the user's hash.
func (l *Ledger) notePlainPassword(effective Answer, f fact, plain string) {
	earlier, areAllKnown := l.passwords[f]
	switch {
	case effective == No:
	case len(plain) > longestPassword:
		delete(l.passwords, f)
	case effective == Yes && !l.inDoubt:
		l.passwords[f] = plainPasswords{[]string{plain}, l.index}
	case l.get(f).isAbsent():
		l.passwords[f] = plainPasswords{choices: []string{plain}}
	case areAllKnown:
		l.passwords[f] = plainPasswords{append(earlier.choices, plain), earlier.index}
	}
}

// wrongHashes returns the stored hashes that accept none of their user's passwords. bcrypt is slow by design, so it uses every core.
func (l *Ledger) wrongHashes(s *stored) (wrong []fact, err error) {
	var group errgroup.Group
	var found sync.Mutex
	group.SetLimit(runtime.GOMAXPROCS(0))
	for f, logged := range l.passwords {
		hash := s.facts[f]
		if hash == "" || !s.allAuth || l.get(f).known {
			continue
		}
		group.Go(func() error {
			if l.ctx.Err() == nil && !slices.ContainsFunc(logged.choices, func(plain string) bool { return accepts(hash, plain) }) {
				found.Lock()
				defer found.Unlock()
				wrong = append(wrong, f)
			}
			return l.ctx.Err()
		})
	}
	err = group.Wait()
	return wrong, err
}

// tried keeps the answers of accepts, since one command audits the same rows many times.
var tried sync.Map

func accepts(hash, plain string) bool {
	pair := sha256.Sum256(fmt.Appendf(nil, "%q%q", hash, plain))
	answer, _ := tried.LoadOrStore(pair, sync.OnceValue(func() bool {
		cost, err := bcrypt.Cost([]byte(hash))
		return err == nil && cost <= highestCost && bcrypt.CompareHashAndPassword([]byte(hash), []byte(plain)) == nil
	}))
	return answer.(func() bool)()
}

// rehash gives each user with a wrong hash a new one, if the log leaves no choice of password. It returns those users.
func (l *Ledger) rehash(s *stored) (users []string, err error) {
	wrong, err := l.wrongHashes(s)
	for _, f := range wrong {
		if choices := l.passwords[f].choices; len(choices) == 1 && err == nil {
			var hash []byte
			hash, err = bcrypt.GenerateFromPassword([]byte(choices[0]), bcrypt.DefaultCost)
			s.facts[f], users = string(hash), append(users, f.subject)
		}
	}
	return users, err
}
