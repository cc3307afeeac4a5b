package release

import (
	"maps"
	"slices"
	"testing"
)

// The patches that come from the source must explain each difference between the binaries.
func TestFlagsByPatchAgreeWithTheProbedBinaries(t *testing.T) {
	probed := map[Version]bool{}
	for _, flag := range probedFlags() {
		for _, v := range flag.releases {
			probed[v] = true
		}
	}
	for _, newest := range Known()[1:] {
		if !probed[newest] {
			t.Errorf("%s was not probed; run `make flags`", newest)
		}
	}
	for name, flag := range probedFlags() {
		for v := range maps.Keys(probed) {
			if takes := slices.Contains(flag.releases, v); HasFlag(v, name) != takes {
				t.Errorf("etcd %s takes %s: %t", v, name, takes)
			}
		}
	}
}
