package remote

import (
	"fmt"
	"os"
	"regexp"
	"strings"
)

// Address is a data dir, written [USER@]HOST:DIR as for rsync, or as a local path.
type Address struct {
	// Host has the user too. It is empty for a local path. Dir is empty for the host's own etcd, which is found there.
	Host, Dir string
	// Name is the address as it was written.
	Name string
}

var (
	onHost = regexp.MustCompile(`(?s)^(?:([^\s/:]+)@)?(?:\[([\w:.%]+)\]|([\w.-]+)):(.*)$`)
	// isPortOrURL is the rest of a client URL, or of one that lacks its scheme.
	isPortOrURL = regexp.MustCompile(`^(\d+$|//)`)
	plainUser   = regexp.MustCompile(`^(\w[\w.+@\\-]*)?$`)
)

// Parse reads an address. A name with a colon that exists here is a local path.
func Parse(name string) (Address, error) {
	if name == ":" {
		return Address{Name: name}, nil
	}
	match := onHost.FindStringSubmatch(name)
	if _, err := os.Lstat(name); err == nil || match == nil || isPortOrURL.MatchString(match[4]) {
		return Address{Dir: name, Name: name}, nil
	}
	user, host := match[1], match[2]+match[3]
	// The far end starts in the home directory, and no shell sees the path.
	dir := strings.TrimPrefix(match[4], "~/")
	switch {
	case strings.HasPrefix(host, "-"), !plainUser.MatchString(user):
		return Address{}, fmt.Errorf("%s is no [USER@]HOST:DIR: ssh would take a host or a user like that for something else", name)
	case dir == "" && match[4] != "":
		return Address{}, fmt.Errorf("%s names a home directory, not a data dir", name)
	case user != "":
		host = user + "@" + host
	}
	return Address{Host: host, Dir: dir, Name: name}, nil
}

// IsRemote reports whether the data dir is on another host.
func (a Address) IsRemote() bool { return a.Host != "" }
