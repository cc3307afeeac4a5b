// Package release knows what each etcd release does when it starts, and where
// releases apply an entry differently.
package release

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"

	"github.com/coreos/go-semver/semver"
)

// Version is an etcd release, or a cluster or storage version. The zero value
// means none.
type Version struct {
	Major, Minor, Patch int
}

// V returns version 3.minor.patch.
func V(minor, patch int) Version { return Version{3, minor, patch} }

// ParseVersion reads a version as etcd stores it, such as "3.5.0".
func ParseVersion(text string) (Version, error) {
	v, err := semver.NewVersion(text)
	if err != nil {
		return Version{}, fmt.Errorf("%.40q is not a version", text)
	}
	return Version{int(v.Major), int(v.Minor), int(v.Patch)}, nil
}

func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v.Major, v.Minor, v.Patch) }

// Short returns "3.5" for any 3.5 version.
func (v Version) Short() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }

// Series drops the patch number, giving the form that cluster versions take.
func (v Version) Series() Version { return Version{v.Major, v.Minor, 0} }

// IsZero reports whether v is no version at all.
func (v Version) IsZero() bool { return v == Version{} }

// Decided reports whether a cluster version was agreed. A cluster that is still
// forming has 3.0.0, and a member that stopped early has none.
func (v Version) Decided() bool { return v.After(V(0, 0)) }

// Compare orders versions as cmp.Compare orders numbers.
func (v Version) Compare(w Version) int {
	return cmp.Or(cmp.Compare(v.Major, w.Major), cmp.Compare(v.Minor, w.Minor), cmp.Compare(v.Patch, w.Patch))
}

// After reports whether v is newer than w.
func (v Version) After(w Version) bool { return v.Compare(w) > 0 }

// AtLeast reports whether v is w or newer.
func (v Version) AtLeast(w Version) bool { return v.Compare(w) >= 0 }

// Max returns the newer of two versions.
func Max(v, w Version) Version {
	if w.After(v) {
		return w
	}
	return v
}

// MarshalJSON writes "3.5.0", or null for none.
func (v Version) MarshalJSON() ([]byte, error) {
	if v.IsZero() {
		return []byte("null"), nil
	}
	return strconv.AppendQuote(nil, v.String()), nil
}

// UnmarshalText reads what MarshalJSON wrote.
func (v *Version) UnmarshalText(text []byte) (err error) {
	*v, err = ParseVersion(string(text))
	return err
}

// Target is a release that a user asks about.
type Target struct {
	Version
	// Bare is set when only the minor was given. Version is then the newest
	// known patch.
	Bare bool
}

var targetSyntax = regexp.MustCompile(`^[vV]?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?$`)

// ParseTarget reads "3.5", "v3.5" or "3.5.21".
func ParseTarget(text string) (Target, error) {
	parts := targetSyntax.FindStringSubmatch(text)
	if parts == nil {
		return Target{}, fmt.Errorf("%q is not an etcd version; give one like 3.5 or 3.5.21", text)
	}
	number := func(i int) int {
		n, _ := strconv.Atoi(parts[i]) // digits or empty
		return n
	}
	version := Version{number(1), number(2), number(3)}
	known := Known()
	for _, newest := range known {
		switch {
		case newest.Series() != version.Series():
		case parts[3] == "":
			return Target{Version: newest, Bare: true}, nil
		default:
			return Target{Version: version}, nil
		}
	}
	return Target{}, fmt.Errorf("etcd %s is not known to this build, which knows %s to %s",
		version.Short(), known[0].Short(), known[len(known)-1].Short())
}

// String returns the target as the user would type it.
func (t Target) String() string {
	if t.Bare {
		return t.Short()
	}
	return t.Version.String()
}
