package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/version"
)

// answerWithin bounds a run that only parses flags.
const answerWithin = 30 * time.Second

func ask(ctx context.Context, binary string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	command := exec.CommandContext(ctx, binary, args...)
	command.Env = []string{} // or it would read our ETCD_* variables
	command.WaitDelay = time.Second
	output, err := command.CombinedOutput()
	if _, ran := errors.AsType[*exec.ExitError](err); ran {
		err = nil
	}
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return "", fmt.Errorf("run %s: %w", binary, err)
	}
	return string(output), nil
}

var versionLine = regexp.MustCompile(`(?m)^etcd Version: (\S+)`)

// BinaryVersion runs an etcd binary with --version. The release need not be one that this module knows.
func BinaryVersion(ctx context.Context, binary string) (version.Version, error) {
	output, err := ask(ctx, binary, "--version")
	if err != nil {
		return version.Version{}, err
	}
	match := versionLine.FindStringSubmatch(output)
	if match == nil {
		return version.Version{}, fmt.Errorf("%s does not print its version as etcd does", binary)
	}
	return release.ParseVersion(match[1])
}

// Release returns the version in a pod's image, or that of a unit's program. It is zero if that cannot be told.
func (c *Config) Release(ctx context.Context) version.Version {
	if program, err := exec.LookPath(c.Program); err == nil {
		own, _ := BinaryVersion(ctx, program)
		return own
	}
	target, _ := release.ParseTarget(c.Image)
	return target.Version
}

// noSuchFlag ends each probe, so that etcd stops before it opens a file or a port.
const noSuchFlag = "etcdmend-probe"

// Rejection returns what an etcd binary says against some arguments, or "" if it parses them.
func Rejection(ctx context.Context, binary string, args ...string) (string, error) {
	output, err := ask(ctx, binary, append(args, "--"+noSuchFlag, "--"+noSuchFlag+"-too")...)
	if err != nil {
		return "", err
	}
	said, _, _ := strings.Cut(output, "\nUsage:")
	said = said[strings.LastIndex(strings.TrimSpace(said), "\n")+1:]
	if strings.HasSuffix(strings.TrimSpace(said), "not defined: -"+noSuchFlag) {
		return "", nil
	}
	return cmp.Or(strings.TrimSpace(said), "it exits without a word"), nil
}

// Takes reports whether an etcd binary has a flag, such as "wal-dir", or one choice
// of a flag, such as "v2-deprecation=gone" or "feature-gates=LeaseCheckpoint".
func Takes(ctx context.Context, binary, name string) (bool, error) {
	argument := "--" + name
	if strings.HasPrefix(name, "feature-gates=") {
		argument += "=true"
	}
	said, err := Rejection(ctx, binary, argument)
	if isChoice := strings.Contains(name, "="); isChoice {
		return said == "", err
	}
	return !strings.HasSuffix(said, "not defined: -"+name), err
}
