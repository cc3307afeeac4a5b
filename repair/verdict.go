package repair

import (
	"fmt"
	"strings"

	"github.com/etcdmend/etcdmend/internal/rebuild"
	"github.com/etcdmend/etcdmend/internal/text"
)

// Proof says how far a result can be trusted.
type Proof string

// The proofs, best first.
const (
	// Proved means that the files show the result to be whole.
	Proved = Proof(rebuild.Proved)
	// Unproved means that nothing contradicts the result, but that some part of it
	// rests on the user's word, such as a backup that overlaps nothing.
	Unproved = Proof(rebuild.Unproved)
	// Lossy means that something is missing or contradicted.
	Lossy = Proof(rebuild.Lossy)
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

func newVerdict(proof Proof) Verdict {
	return Verdict{Proof: proof, Losses: []string{}, LostKeys: []string{}, DoubtfulKeys: []string{}}
}

func verdictOf(v rebuild.Verdict) Verdict {
	verdict := newVerdict(Proof(v.Proof))
	verdict.Losses = append(verdict.Losses, v.Losses...)
	for _, key := range v.LostKeys {
		verdict.LostKeys = append(verdict.LostKeys, text.UTF8(key))
	}
	for _, key := range v.DoubtfulKeys {
		verdict.DoubtfulKeys = append(verdict.DoubtfulKeys, text.UTF8(key))
	}
	return verdict
}

// Describe returns the losses, and a line with the first few of each kind of key.
func (v *Verdict) Describe() []string {
	lines := append([]string{}, v.Losses...)
	if len(v.LostKeys) > 0 {
		lines = append(lines, "Lost keys: "+someOf(v.LostKeys))
	}
	if len(v.DoubtfulKeys) > 0 {
		lines = append(lines, "Keys in doubt: "+someOf(v.DoubtfulKeys))
	}
	return lines
}

func someOf(keys []string) string {
	const shown = 20
	var words []string
	for _, key := range keys[:min(len(keys), shown)] {
		words = append(words, text.Word(key))
	}
	if len(keys) > shown {
		words = append(words, fmt.Sprintf("and %d more, which the JSON output lists", len(keys)-shown))
	}
	return strings.Join(words, ", ")
}
