// Package release knows what each etcd release does when it starts, and where
// releases apply an entry differently.
package release

import (
	"fmt"
	"regexp"
	"strconv"

	"github.com/etcdmend/etcdmend/version"
)

// Version is an etcd release, or a cluster or storage version.
type Version = version.Version

// V returns version 3.minor.patch.
func V(minor, patch int) Version { return Version{Major: 3, Minor: minor, Patch: patch} }

// ParseVersion reads a version as etcd stores it, such as "3.5.0".
func ParseVersion(text string) (Version, error) { return version.Parse(text) }

// Max returns the newer of two versions.
func Max(v, w Version) Version {
	if w.After(v) {
		return w
	}
	return v
}

// Min returns the older of two versions. An undecided one is the oldest.
func Min(v, w Version) Version {
	if v.After(w) {
		return w
	}
	return v
}

// targetSyntax has an image's name, the version, a build's suffix and an image's digest.
var targetSyntax = regexp.MustCompile(`^(?:[\w.:/-]+:)?[vV]?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?(?:[-+_][\w.+-]+)?(?:@\w+:\w+)?$`)

// ParseTarget reads "3.5", "v3.5.21", a build such as "3.5.15-0" or "3.6.0-rc.3", or an image with such a tag.
func ParseTarget(text string) (version.Target, error) {
	parts := targetSyntax.FindStringSubmatch(text)
	if parts == nil {
		return version.Target{}, fmt.Errorf("%q is not an etcd version; give one like 3.5 or 3.5.21, or an image that has one as its tag", text)
	}
	number := func(i int) int {
		n, _ := strconv.Atoi(parts[i]) // digits or empty
		return n
	}
	given := Version{Major: number(1), Minor: number(2), Patch: number(3)}
	if err := RequireKnown(given); err != nil {
		return version.Target{}, err
	}
	if parts[3] == "" {
		return version.Target{Version: Newest(given), Bare: true}, nil
	}
	return version.Target{Version: given}, nil
}

// RequireKnown returns an error for a minor that has no rules here.
func RequireKnown(v Version) error {
	if Newest(v).Series() == v.Series() {
		return nil
	}
	known := Known()
	return fmt.Errorf("etcd %s is not known to this build, which knows %s to %s", v.Short(), known[0].Short(), known[len(known)-1].Short())
}

// IsStorageVersion reports whether 3.6 and later can read a db's storage version, which is zero if it has none.
func IsStorageVersion(v Version) bool { return v.IsZero() || (v.Major == 3 && v.AtLeast(V(5, 0))) }
