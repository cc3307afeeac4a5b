package release

import (
	_ "embed"
	"slices"
	"strings"
	"sync"
)

// FlagKind is the type of a flag's value.
type FlagKind string

// The kinds. A choice is not a flag but one value of one, written as "feature-gates=LeaseCheckpoint".
const (
	BoolFlag     FlagKind = "bool"
	NumberFlag   FlagKind = "number"
	UnsignedFlag FlagKind = "unsigned"
	DurationFlag FlagKind = "duration"
	TextFlag     FlagKind = "text"
	// IgnoredFlag is one of etcd 0.4, which takes any value or none.
	IgnoredFlag FlagKind = "ignored"
	Choice      FlagKind = "choice"
	// ListFlag and NoKey are kinds only in a YAML config.
	ListFlag FlagKind = "list"
	NoKey    FlagKind = "-"
)

// flagsText is written by `make flags`. Each line has a flag, its kind on the command line
// and in a YAML config, and the probed releases that take it.
//
//go:embed flags.txt
var flagsText string

type probedFlag struct {
	kind, yamlKind FlagKind
	releases       []Version
}

var probedFlags = sync.OnceValue(func() map[string]probedFlag {
	flags := map[string]probedFlag{}
	for line := range strings.Lines(flagsText) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		fields := strings.Fields(line)
		flag := probedFlag{kind: FlagKind(fields[1]), yamlKind: FlagKind(fields[2])}
		for _, field := range fields[3:] {
			probed, _ := ParseVersion(field) // a test reads the whole file
			flag.releases = append(flag.releases, probed)
		}
		flags[fields[0]] = flag
	}
	return flags
})

// flagsAddedBy has the exact patch for each flag that a minor gained after its first release.
// It comes from etcd's source, as not every patch can be built. No patch has dropped a flag.
var flagsAddedBy = map[Version][]string{
	V(4, 10): {"auth-token-ttl", "unsafe-no-fsync"},
	V(4, 11): {"experimental-watch-progress-notify-interval"},
	V(4, 16): {"experimental-warning-apply-duration"},
	V(4, 20): {"experimental-enable-lease-checkpoint-persist", "max-concurrent-streams"},
	V(4, 25): {"listen-client-http-urls", "tls-max-version", "tls-min-version"},
	V(4, 31): {NextVersionFlag},
	V(5, 2):  {"experimental-enable-lease-checkpoint-persist"},
	V(5, 5):  {"experimental-compact-hash-check-enabled", "experimental-compact-hash-check-time", "max-concurrent-streams"},
	V(5, 8):  {"listen-client-http-urls", "tls-max-version", "tls-min-version"},
	V(5, 11): {"experimental-distributed-tracing-sampling-rate"},
	V(5, 14): {"experimental-snapshot-catchup-entries", "experimental-stop-grpc-service-on-defrag"},
	V(5, 16): {"experimental-compaction-sleep-interval"},
	V(5, 32): {"v2-deprecation=write-only-skip-check"},
	V(6, 13): {"v2-deprecation=write-only-skip-check"},
}

// NextVersionFlag lets 3.4 start on a cluster of 3.5. No probed release has it.
const NextVersionFlag = "next-cluster-version-compatible"

// KindOfFlag reports whether any release has a flag, and its kind.
func KindOfFlag(name string) (FlagKind, bool) {
	if name == NextVersionFlag {
		return BoolFlag, true
	}
	flag, known := probedFlags()[name]
	return flag.kind, known
}

// KindOfKey returns the kind of a flag's value in a YAML config, where a duration is a number.
func KindOfKey(name string) FlagKind { return probedFlags()[name].yamlKind }

// HasFlag reports whether a release takes a flag or a choice.
func HasFlag(v Version, name string) bool {
	for patch, added := range flagsAddedBy {
		if patch.Series() == v.Series() && slices.Contains(added, name) {
			return v.AtLeast(patch)
		}
	}
	return slices.ContainsFunc(probedFlags()[name].releases, func(probed Version) bool { return probed.Series() == v.Series() })
}

// gateFlags are the flags that came before feature gates.
var gateFlags = map[string]string{
	"CompactHashCheck":             "experimental-compact-hash-check-enabled",
	"InitialCorruptCheck":          "experimental-initial-corrupt-check",
	"LeaseCheckpoint":              "experimental-enable-lease-checkpoint",
	"LeaseCheckpointPersist":       "experimental-enable-lease-checkpoint-persist",
	"StopGRPCServiceOnDefrag":      "experimental-stop-grpc-service-on-defrag",
	"TxnModeWriteWithSharedBuffer": "experimental-txn-mode-write-with-shared-buffer",
}

// OtherSpelling returns the name that other releases have for a flag or a feature gate,
// or "". A gate is written as a choice.
func OtherSpelling(name string) string {
	for gate, flag := range gateFlags {
		switch name {
		case flag:
			return "feature-gates=" + gate
		case "feature-gates=" + gate:
			return flag
		}
	}
	other, isExperimental := strings.CutPrefix(name, "experimental-")
	if !isExperimental {
		other = "experimental-" + name
	}
	if _, known := KindOfFlag(other); known {
		return other
	}
	return ""
}

// IsLivezProbe reports whether a pod's probe is of the newer kind.
func IsLivezProbe(path string) bool {
	return strings.HasPrefix(path, "/livez") || strings.HasPrefix(path, "/readyz")
}

// FirstWithLivez returns the first patch of v's minor that serves those probes, or zero if all do.
func FirstWithLivez(v Version) Version {
	return map[Version]Version{V(4, 0): V(4, 29), V(5, 0): V(5, 11)}[v.Series()]
}
