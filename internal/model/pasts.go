package model

import (
	"cmp"
	"maps"
	"slices"
)

// A purged log does not show whether a user or a role that it adds was there before. If so, etcd refused
// the add, and ran the earlier changes to it. If not, it was the reverse. The db must fit one of the two.
//
// Say that entry 40 sets a user's password to B, and entry 50 adds that user with the password A.
// The ledger then knows no password. But a db with a third one fits neither past.

// past supposes that the users which the log adds or deletes were all there before it, or that none was. The same goes for the roles.
// No fact belongs to more than one user and one role, so four pasts show each fact in any mix.
type past struct{ hadUsers, hadRoles bool }

// everyPast begins with the one that leaves the most open.
var everyPast = []past{{true, true}, {true, false}, {false, true}, {false, false}}

func (p past) had(owner fact) bool {
	if owner.aspect == userRow {
		return p.hadUsers
	}
	return p.hadRoles
}

func (l *Ledger) openPasts(s *stored, between *edits) {
	if !between.editsAuth || !s.allAuth {
		return
	}
	l.pasts = map[past]*Ledger{}
	for _, p := range everyPast {
		supposed := &Ledger{ctx: l.ctx, hashes: map[string][]string{}, rowsRunAhead: l.rowsRunAhead}
		supposed.Forget()
		supposed.openAuth(s, between)
		for f := range between.edited {
			switch {
			case f.aspect != userRow && f.aspect != roleRow:
			case p.had(f):
				supposed.believeStored(s, f, isSet)
			default:
				supposed.remove(Yes, f)
			}
		}
		l.pasts[p] = supposed
	}
}

// wrongInEveryPast returns a fact that fits no past which the other facts of its user and its role leave open, if there is one.
func (l *Ledger) wrongInEveryPast(s *stored) ([]fact, error) {
	if l.pasts == nil {
		return nil, nil
	}
	open := map[fact][]past{}
	for _, p := range everyPast {
		wrong, err := l.pasts[p].wrongFacts(s)
		wrong = slices.DeleteFunc(wrong, func(f fact) bool { return f.owners() == nil })
		if len(wrong) == 0 || err != nil {
			return nil, err
		}
		for _, f := range wrong {
			if _, isListed := open[f]; !isListed {
				open[f] = slices.Clone(everyPast)
			}
			open[f] = slices.DeleteFunc(open[f], func(other past) bool { return other == p })
		}
	}
	suspects := slices.SortedFunc(maps.Keys(open), func(a, b fact) int { return cmp.Compare(a.String(), b.String()) })
	wasThere := map[fact]bool{}
	for settled := -1; settled < len(wasThere); {
		settled = len(wasThere)
		for _, f := range suspects {
			if open[f] = narrow(open[f], f.owners(), wasThere); len(open[f]) == 0 {
				return []fact{f}, nil
			}
		}
	}
	return nil, nil
}

// narrow drops the pasts that what is settled of the owners rules out. It then settles each owner on which the rest agree.
func narrow(open []past, owners []fact, wasThere map[fact]bool) []past {
	for _, owner := range owners {
		if was, isSettled := wasThere[owner]; isSettled {
			open = slices.DeleteFunc(open, func(p past) bool { return p.had(owner) != was })
		}
	}
	for _, owner := range owners {
		differs := func(p past) bool { return p.had(owner) != open[0].had(owner) }
		if len(open) > 0 && !slices.ContainsFunc(open, differs) {
			wasThere[owner] = open[0].had(owner)
		}
	}
	return open
}
