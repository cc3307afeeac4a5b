package release

import "testing"

func TestPatchRangesSplitAtEachChange(t *testing.T) {
	for _, s := range table {
		ranges := PatchRanges(s.newest)
		if ranges[0].First != s.newest.Series() || ranges[len(ranges)-1].Last != s.newest {
			t.Errorf("%v does not cover %s", ranges, s.newest.Short())
		}
		want := map[Version]bool{s.newest.Series(): true}
		for _, c := range s.changes {
			want[V(s.newest.Minor, c.patch)] = true
		}
		for patch := range flagsAddedBy {
			if patch.Series() == s.newest.Series() {
				want[patch] = true
			}
		}
		if len(ranges) != len(want) {
			t.Fatalf("the ranges are %v, but should begin at %v", ranges, want)
		}
		for i, r := range ranges {
			followsOn := i == 0 || ranges[i-1].Last.Patch+1 == r.First.Patch
			if !want[r.First] || !followsOn {
				t.Errorf("%v is wrongly split at %s", ranges, r.First)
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
