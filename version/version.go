// Package version has the types for etcd's releases, and for the versions that it stores.
package version

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/coreos/go-semver/semver"
)

// Version is an etcd release, or a cluster or storage version. The zero value
// means none.
type Version struct {
	Major, Minor, Patch int
}

// Parse reads a version as etcd stores it, such as "3.5.0".
func Parse(text string) (Version, error) {
	v, err := semver.NewVersion(text)
	if err != nil {
		return Version{}, fmt.Errorf("%.40q is not a version", text)
	}
	return Version{int(v.Major), int(v.Minor), int(v.Patch)}, nil
}

// String returns "3.5.21".
func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v.Major, v.Minor, v.Patch) }

// Short returns "3.5" for any 3.5 version.
func (v Version) Short() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }

// Series drops the patch number, giving the form that cluster versions take.
func (v Version) Series() Version { return Version{v.Major, v.Minor, 0} }

// IsZero reports whether v is no version at all.
func (v Version) IsZero() bool { return v == Version{} }

// Decided reports whether a cluster version was agreed. A cluster that is still
// forming has 3.0.0, and a member that stopped early has none.
func (v Version) Decided() bool { return v.After(Version{Major: 3}) }

// Compare orders versions as cmp.Compare orders numbers.
func (v Version) Compare(w Version) int {
	return cmp.Or(cmp.Compare(v.Major, w.Major), cmp.Compare(v.Minor, w.Minor), cmp.Compare(v.Patch, w.Patch))
}

// After reports whether v is newer than w.
func (v Version) After(w Version) bool { return v.Compare(w) > 0 }

// AtLeast reports whether v is w or newer.
func (v Version) AtLeast(w Version) bool { return v.Compare(w) >= 0 }

// MarshalJSON writes "3.5.0", or null for none.
func (v Version) MarshalJSON() ([]byte, error) {
	if v.IsZero() {
		return []byte("null"), nil
	}
	return strconv.AppendQuote(nil, v.String()), nil
}

// UnmarshalText reads what MarshalJSON wrote.
func (v *Version) UnmarshalText(text []byte) (err error) {
	*v, err = Parse(string(text))
	return err
}

// Target is a release that a user asks about.
type Target struct {
	Version
	// Bare is set when only the minor was given. Version is then the newest
	// known patch.
	Bare bool
}

// String returns the target as the user would type it.
func (t Target) String() string {
	if t.Bare {
		return t.Short()
	}
	return t.Version.String()
}
