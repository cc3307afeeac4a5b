package e2e

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/disaster"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

type proofGrade string

const (
	proofProved   proofGrade = "proved"
	proofUnproved proofGrade = "unproved"
	proofLossy    proofGrade = "lossy"
)

// claim is what repair or recover says of its result.
type claim struct {
	Proof        proofGrade `json:"proof"`
	LostKeys     []string   `json:"lost_keys"`
	DoubtfulKeys []string   `json:"doubtful_keys"`
	Losses       []string   `json:"losses"`
	Notes        []string   `json:"notes"`
	Error        string     `json:"error"`

	command string
	// consented is set if a flag allowed a result that is not proved.
	consented bool
	exit      int
}

func (c claim) asksForConsent() bool { return c.exit == exitProblem && c.Proof == proofUnproved }

// settlesFor reports whether a result is the scene's fallback, with the warning that this needs.
func (c claim) settlesFor(fallback *disaster.Fallback, got etcdtest.Data) bool {
	if fallback == nil || !c.consented || c.Proof == proofProved {
		return false
	}
	warns := len(fallback.Mentions) == 0 || slices.ContainsFunc(fallback.Mentions, c.mentions)
	return warns && len(c.unadmitted(fallback.Data, got)) == 0
}

func (c claim) mentions(word string) bool {
	reasons := slices.Concat(c.Losses, c.Notes, []string{c.Error})
	return strings.Contains(strings.Join(reasons, "\n"), word)
}

func (c claim) summary(stderr string) string {
	words := strings.Join(strings.Fields(cmp.Or(strings.Join(c.Losses, " "), c.Error, stderr)), " ")
	return fmt.Sprintf("%s: exit %d, proof %q, %d lost, %d doubtful %.160s", c.command, c.exit, c.Proof, len(c.LostKeys), len(c.DoubtfulKeys), words)
}

// unadmitted lists the differences from the oracle that the claim does not cover.
func (c claim) unadmitted(want, got etcdtest.Data) (differences []string) {
	mustBeWhole := !c.consented || c.Proof == proofProved
	differ := func(what string, want, got any) {
		if !reflect.DeepEqual(want, got) {
			differences = append(differences, fmt.Sprintf("%s: got %v, want %v", what, got, want))
		}
	}
	if mustBeWhole {
		differ("revision", want.Revision, got.Revision)
		differ("compaction", want.CompactRevision, got.CompactRevision)
		differ("HashKV", want.Hash, got.Hash)
	}
	// Only a sentence can admit these.
	if mustBeWhole || len(c.Losses) == 0 {
		differ("leases", want.LeaseTTLs, got.LeaseTTLs)
		differ("auth", want.AuthEnabled, got.AuthEnabled)
		differ("users", want.Users, got.Users)
		differ("roles", want.Permissions, got.Permissions)
	}

	ranges := lostRanges(c.Losses)
	admits := func(name string, changed revisionRange) bool {
		named := slices.Contains(c.LostKeys, name) || slices.Contains(c.DoubtfulKeys, name)
		return !mustBeWhole && (named || slices.ContainsFunc(ranges, changed.overlaps))
	}
	surplus := map[string]etcdtest.Key{}
	for _, key := range got.Keys {
		surplus[key.Key] = key
	}
	for _, key := range want.Keys {
		served := surplus[key.Key]
		delete(surplus, key.Key)
		if served != key && !admits(key.Key, revisionRange{key.ModRevision, key.ModRevision}) {
			differences = append(differences, fmt.Sprintf("got %s, want %s", describeKey(served), describeKey(key)))
		}
	}
	for _, key := range got.Keys {
		// The oracle does not say when a key was deleted, only that it was later.
		if _, isBack := surplus[key.Key]; isBack && !admits(key.Key, revisionRange{key.ModRevision + 1, math.MaxInt64}) {
			differences = append(differences, fmt.Sprintf("got %s, want no key", describeKey(key)))
		}
	}
	return differences
}

func describeKey(key etcdtest.Key) string {
	if key.Key == "" {
		return "no key"
	}
	return fmt.Sprintf("%s (created %d, modified %d, version %d, lease %x, %d bytes with CRC %08x)",
		key.Key, key.CreateRevision, key.ModRevision, key.Version, key.Lease, len(key.Value), crc32.ChecksumIEEE([]byte(key.Value)))
}

// revisionRange includes both ends.
type revisionRange struct{ first, last int64 }

func (r revisionRange) overlaps(other revisionRange) bool {
	return r.first <= other.last && other.first <= r.last
}

var lostRangeWords = regexp.MustCompile(`(?i)\brevision (\d+)|\brevisions (\d+) to (\d+)|\brevisions from (\d+) on`)

func lostRanges(losses []string) (ranges []revisionRange) {
	number := func(digits string) int64 {
		n, _ := strconv.ParseInt(digits, 10, 64) // Too many digits give the highest revision.
		return n
	}
	for _, match := range lostRangeWords.FindAllStringSubmatch(strings.Join(losses, "\n"), -1) {
		only, first, last, from := match[1], match[2], match[3], match[4]
		switch {
		case only != "":
			ranges = append(ranges, revisionRange{number(only), number(only)})
		case from != "":
			ranges = append(ranges, revisionRange{number(from), math.MaxInt64})
		default:
			ranges = append(ranges, revisionRange{number(first), number(last)})
		}
	}
	return ranges
}

func TestDisasterJudgeTakesOnlyAdmittedLosses(t *testing.T) {
	t.Parallel()
	kept, lost := etcdtest.Key{Key: "kept", ModRevision: 3}, etcdtest.Key{Key: "lost", ModRevision: 7}
	both, one := etcdtest.Data{Keys: []etcdtest.Key{kept, lost}}, etcdtest.Data{Keys: []etcdtest.Key{kept}}
	lossy := func(losses ...string) claim { return claim{consented: true, Proof: proofLossy, Losses: losses} }
	for name, c := range map[string]struct {
		claim     claim
		want, got etcdtest.Data
		passes    bool
	}{
		"whole":                   {claim{}, both, both, true},
		"another history":         {claim{}, etcdtest.Data{Hash: 1}, etcdtest.Data{Hash: 2}, false},
		"named without consent":   {claim{LostKeys: []string{"lost"}}, both, one, false},
		"named though proved":     {claim{consented: true, Proof: proofProved, LostKeys: []string{"lost"}}, both, one, false},
		"named as lost":           {claim{consented: true, LostKeys: []string{"lost"}}, both, one, true},
		"named as doubtful":       {claim{consented: true, DoubtfulKeys: []string{"lost"}}, both, one, true},
		"its revision":            {lossy("No file has revision 7."), both, one, true},
		"in a range":              {lossy("Revisions 5 to 7 are lost."), both, one, true},
		"in an open range":        {lossy("The revisions from 6 on are lost."), both, one, true},
		"beside a range":          {lossy("Revisions 4 to 6 are lost."), both, one, false},
		"back, with a later loss": {lossy("Revision 9 is lost."), one, both, true},
		"back, with an older one": {lossy("Revision 5 is lost."), one, both, false},
		"a lease lost in silence": {lossy(), etcdtest.Data{LeaseTTLs: map[int64]int64{1: 60}}, etcdtest.Data{}, false},
	} {
		if unadmitted := c.claim.unadmitted(c.want, c.got); (len(unadmitted) == 0) != c.passes {
			t.Errorf("%s: want it to pass: %t, but the judge finds %q", name, c.passes, unadmitted)
		}
	}
}

func TestDisasterJudgeTakesAFallbackOnlyWithItsWarning(t *testing.T) {
	t.Parallel()
	earlier := etcdtest.Data{Keys: []etcdtest.Key{{Key: "kept", ModRevision: 3}}}
	fallback := &disaster.Fallback{Data: earlier, Mentions: []string{"bump"}}
	warning := []string{"The bump is unknown."}
	for name, c := range map[string]struct {
		claim  claim
		got    etcdtest.Data
		passes bool
	}{
		"with the warning": {claim{consented: true, Proof: proofUnproved, Losses: warning}, earlier, true},
		"without it":       {claim{consented: true, Proof: proofUnproved}, earlier, false},
		"without consent":  {claim{Proof: proofUnproved, Losses: warning}, earlier, false},
		"called proved":    {claim{consented: true, Proof: proofProved, Losses: warning}, earlier, false},
		"another state":    {claim{consented: true, Proof: proofUnproved, Losses: warning}, etcdtest.Data{}, false},
	} {
		if c.claim.settlesFor(fallback, c.got) != c.passes {
			t.Errorf("%s: want it to pass: %t", name, c.passes)
		}
	}
}
