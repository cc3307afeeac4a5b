package release

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestDifferencesAreFromTheNewestRelease(t *testing.T) {
	known := Known()
	if got := DifferencesOf(known[len(known)-1]); got != 0 {
		t.Errorf("the newest release has the differences %b", got)
	}
}

func TestMinorsHoldEveryPatch(t *testing.T) {
	appliers := Minors{Oldest: 5, Newest: 6}.Appliers()
	for v, want := range map[Version]bool{V(4, 45): false, V(5, 0): true, V(5, 35): true, V(5, 37): true, V(6, 18): true, V(7, 0): false} {
		if got := slices.Contains(appliers, DifferencesOf(v)); got != want {
			t.Errorf("3.5 to 3.6 hold the applier of %s: %t, want %t", v, got, want)
		}
	}
	for v, want := range map[Version]Minors{{}: {4, 7}, V(0, 0): {4, 7}, V(6, 0): {6, 7}, V(9, 0): {7, 7}} {
		if got := MinorsFrom(v); got != want {
			t.Errorf("the minors from %s are %v, want %v", v, got, want)
		}
	}
}

func TestDocsNameTheReleasesOfEachDifference(t *testing.T) {
	page, err := os.ReadFile("../../docs/releases.md")
	if err != nil {
		t.Fatal(err)
	}
	for difference := range applierTable {
		inTable := "| " + difference.Releases() + " |"
		inProse := strings.ReplaceAll(difference.Releases(), ", ", " and ") + " "
		if !strings.Contains(string(page), inTable) && !strings.Contains(string(page), "\n"+inProse) {
			t.Errorf("the docs lack %q", difference.Releases())
		}
	}
}
