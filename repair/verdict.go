package repair

import (
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/text"
)

// Proof says how far a result can be trusted.
type Proof string

// The proofs, best first.
const (
	// Proved means that the files show the result to be whole.
	Proved = Proof(proof.Proved)
	// Unproved means that nothing contradicts the result, but that some part of it
	// rests on the user's word, such as a backup that overlaps nothing.
	Unproved = Proof(proof.Unproved)
	// Lossy means that something is missing or contradicted.
	Lossy = Proof(proof.Lossy)
)

// Verdict says whether a result is whole, and what of it is not.
type Verdict struct {
	Proof Proof `json:"proof,omitempty"`
	// Losses are sentences on what is missing or in doubt. Where no file gives a
	// lost key's name, one of them has the revisions.
	Losses []string `json:"losses"`
	// LostKeys are missing. DoubtfulKeys may have an old value or another version,
	// or be there or not by mistake. A name that is not UTF-8 is quoted as in Go.
	LostKeys     []string `json:"lost_keys"`
	DoubtfulKeys []string `json:"doubtful_keys"`
}

func newVerdict(grade Proof) Verdict {
	return Verdict{Proof: grade, Losses: []string{}, LostKeys: []string{}, DoubtfulKeys: []string{}}
}

func verdictOf(v proof.Verdict) Verdict {
	verdict := newVerdict(Proof(v.Proof()))
	verdict.Losses = append(verdict.Losses, v.Sentences()...)
	for _, key := range v.LostKeys {
		verdict.LostKeys = append(verdict.LostKeys, text.UTF8(key))
	}
	for _, key := range v.DoubtfulKeys {
		verdict.DoubtfulKeys = append(verdict.DoubtfulKeys, text.UTF8(key))
	}
	return verdict
}

// Doubt lowers the verdict to [Unproved] at best, for a reason that is a sentence.
func (v *Verdict) Doubt(why string) {
	if v.Proof == Proved {
		v.Proof = Unproved
	}
	v.Losses = append(v.Losses, why)
}

// Describe returns the losses, and a line with the first few of each kind of key.
func (v *Verdict) Describe() []string {
	lines := append([]string{}, v.Losses...)
	if len(v.LostKeys) > 0 {
		lines = append(lines, "Lost keys: "+text.List(v.LostKeys))
	}
	if len(v.DoubtfulKeys) > 0 {
		lines = append(lines, "Keys in doubt: "+text.List(v.DoubtfulKeys))
	}
	return lines
}
