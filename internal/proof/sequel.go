package proof

import "slices"

// Damage from before a moment may show only after it. Say a bit is flipped in the name of a key,
// and a later entry deletes the key by its true name. Nothing up to the moment contradicts the
// row, but that delete does. So a moment is held to its sequel: the state that it was taken from,
// as far on as the log and the dbs go.

// carriedBack are the kinds of loss that a wrong row of an earlier moment can cause.
var carriedBack = slices.Concat(contradictions, []Kind{HistoryBroken, WritesUnlogged, AppliedTwice, LeaseMissing, RevisionLow, OtherHistory})

// LastShown returns the last entry after which some db shows the state. The log may end before it.
func (e *Evidence) LastShown() uint64 {
	last := e.Applied()
	for _, s := range e.Sources {
		if s.Standing != Foreign && !s.PredatesRestore {
			last = max(last, s.Index)
		}
	}
	return last
}

// HasSequel reports whether some db is from after an entry of the log.
func (e *Evidence) HasSequel(index uint64) bool { return e.Member.Log != nil && index < e.LastShown() }

func (c *checker) checkSequel() {
	if !c.Past || c.Proof() == Lossy {
		return
	}
	if c.Sequel == nil {
		if c.HasSequel(c.DB.ConsistentIndex) {
			c.Add(Loss{Kind: SequelContradicted, Detail: "It was not compared with the entries after it."})
		}
		return
	}
	for _, loss := range c.Sequel.Losses {
		if slices.Contains(carriedBack, loss.Kind) && !c.Has(loss.Kind) {
			c.Add(Loss{Kind: SequelContradicted, Keys: slices.Clone(loss.Keys), File: loss.File, Detail: loss.String()})
		}
	}
}
