package release

import "testing"

func TestPatchRangesSplitAtEachChange(t *testing.T) {
	for _, s := range table {
		ranges := PatchRanges(s.newest)
		if len(ranges) != len(s.changes)+1 {
			t.Fatalf("%s has %d changes, but the ranges %v", s.newest.Short(), len(s.changes), ranges)
		}
		if ranges[0].First != s.newest.Series() || ranges[len(ranges)-1].Last != s.newest {
			t.Errorf("%v does not cover %s", ranges, s.newest.Short())
		}
		for i, c := range s.changes {
			if ranges[i].Last.Patch != c.patch-1 || ranges[i+1].First.Patch != c.patch {
				t.Errorf("%v is not split at patch %d", ranges, c.patch)
			}
		}
	}
}

func TestPatchRangeString(t *testing.T) {
	for want, r := range map[string]PatchRange{"3.5.1": {V(5, 1), V(5, 1)}, "3.5.2 to 3.5.4": {V(5, 2), V(5, 4)}} {
		if r.String() != want {
			t.Errorf("got %s, want %s", r, want)
		}
	}
}

func TestLaterPatchKeepsTheNewestRules(t *testing.T) {
	for _, newest := range Known() {
		if later := V(newest.Minor, newest.Patch+1); RulesFor(later) != RulesFor(newest) || Newest(later) != newest {
			t.Errorf("%v is not treated like %v", later, newest)
		}
	}
}

func TestNewestOfAnUnknownMinorIsTheNearest(t *testing.T) {
	known := Known()
	for v, want := range map[Version]Version{{}: known[0], V(0, 0): known[0], V(99, 0): known[len(known)-1]} {
		if got := Newest(v); got != want {
			t.Errorf("Newest(%v) = %v, want %v", v, got, want)
		}
	}
}
