package downgrade

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/launch"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/version"
)

const (
	gatesFlag    = "feature-gates"
	v2StageFlag  = "v2-deprecation"
	skipsV2Check = "write-only-skip-check"
)

// checkFlags returns what a release would die on, or pass over, in its flags. [CheckContext]
// includes it. If the config names a binary, that is asked, and the release need not be known.
func checkFlags(ctx context.Context, config *launch.Config, target version.Target, isFirstStart bool) (verify.Findings, error) {
	if config == nil {
		return nil, nil
	}
	c := &flagChecker{config: config, target: target.Version}
	if config.Stray != "" {
		c.die(FlagBadValue, "is not a valid flag", "Remove it, or join it to its flag with an equals sign.",
			"The command line has a word that is neither a flag nor a flag's value.")
	}
	for _, flag := range config.Flags {
		if flag.From != launch.CommandLine && !slices.Contains(config.InForce(), flag) {
			continue
		}
		if err := c.check(ctx, flag); err != nil {
			return nil, err
		}
	}
	c.checkTogether()
	c.checkProbes()
	for _, obstacle := range config.Obstacles {
		if obstacle.IsMeant {
			c.warn(StartStopped, obstacle.Remedy, "%s", obstacle.Message)
		} else {
			c.die(StartRefused, "", obstacle.Remedy, "%s", obstacle.Message)
		}
	}
	if len(c.findings.Errors()) == 0 { // or it would only find the same in etcd's words
		c.validate()
	}
	if isFirstStart {
		c.checkBootstrap()
	}
	return c.findings, nil
}

type flagChecker struct {
	config *launch.Config
	target release.Version
	// taken are the flags that the target has.
	taken    []launch.Flag
	findings verify.Findings
}

// die does not fold, as the user has to change each flag.
func (c *flagChecker) die(id verify.ID, says, remedy, format string, args ...any) {
	c.findings = append(c.findings, verify.Finding{
		ID: id, Severity: verify.Error, Effect: verify.Dies, EtcdSays: says, Message: fmt.Sprintf(format, args...), Remedy: remedy,
	})
}

func (c *flagChecker) warn(id verify.ID, remedy, format string, args ...any) {
	c.findings = append(c.findings, verify.Finding{ID: id, Severity: verify.Warning, Message: fmt.Sprintf(format, args...), Remedy: remedy})
}

func (c *flagChecker) check(ctx context.Context, flag launch.Flag) error {
	has, faults := release.HasFlag(c.target, flag.Name), c.faultsOfValue(flag)
	if c.config.Binary != "" {
		said, err := launch.Rejection(ctx, c.config.Binary, "--"+flag.Name+"="+flag.Value)
		if err != nil {
			return err
		}
		has = !strings.Contains(said, "not defined: -"+flag.Name)
		switch {
		case flag.From == launch.ConfigFile && flag.Name != gatesFlag: // YAML writes values otherwise
		case said == "":
			faults = nil
		case len(faults) == 0:
			faults = []valueFault{{"that value", "Correct it. `etcd --help` has the form."}}
		}
	}
	_, isKnownElsewhere := release.KindOfFlag(flag.Name)
	name := text.Word(flag.String())
	switch {
	case flag.From == launch.ConfigFile && launch.IsTLSFlag(flag.Name):
		c.warn(FlagIgnored, "Put it under client-transport-security or peer-transport-security, without `peer-`.", "etcd passes over %s at the top level of a config file.", name)
	case has:
		c.taken = append(c.taken, flag)
		says := "invalid"
		if flag.From == launch.ConfigFile {
			says = "verify" // "failed to verify flags", or "error verifying flags"
		}
		for _, fault := range faults {
			c.die(FlagBadValue, says, fault.remedy, "In %s, etcd %s does not take %s.", name, c.target, fault.what)
		}
	case flag.From == launch.CommandLine:
		c.die(FlagUnknown, "flag provided but not defined: -"+text.Line(flag.Name), c.replacement(flag), "etcd %s has no flag %s.", c.target, name)
	case isKnownElsewhere:
		c.warn(FlagIgnored, c.replacement(flag), "etcd %s has no setting %s, and passes over it.", c.target, name)
	}
	return nil
}

// valueFault never quotes a value, which may hold a password. A gate's name it does.
type valueFault struct{ what, remedy string }

func (c *flagChecker) faultsOfValue(flag launch.Flag) (faults []valueFault) {
	kind, _ := release.KindOfFlag(flag.Name)
	var err error
	switch {
	case flag.From == launch.ConfigFile && !fitsYAML(flag):
		kind, err = release.KindOfKey(flag.Name), strconv.ErrSyntax
	case flag.Name == gatesFlag:
		for gate, value := range gatesOf(flag) {
			if !release.HasFlag(c.target, gatesFlag+"="+gate) {
				faults = append(faults, valueFault{"the feature gate " + text.Word(gate), "Take it out of the list."})
			} else if _, err := strconv.ParseBool(value); err != nil {
				faults = append(faults, valueFault{"that value for " + gate, "Make it true or false."})
			}
		}
	case flag.Name == "initial-cluster-state" && flag.Value != "new" && flag.Value != "existing":
		faults = append(faults, valueFault{"that value", "Make it new or existing."})
	case flag.From == launch.ConfigFile:
	case flag.Name == v2StageFlag && !release.HasFlag(c.target, v2StageFlag+"="+flag.Value):
		faults = append(faults, valueFault{text.Word(flag.Value), "Remove it."})
	case kind == release.BoolFlag:
		_, err = strconv.ParseBool(flag.Value)
	case kind == release.NumberFlag:
		_, err = strconv.ParseInt(flag.Value, 0, 64)
	case kind == release.UnsignedFlag:
		_, err = strconv.ParseUint(flag.Value, 0, 64)
	case kind == release.DurationFlag:
		_, err = time.ParseDuration(flag.Value)
	}
	if err != nil {
		faults = append(faults, valueFault{"that value", "Give it " + kindWords[kind] + "."})
	}
	return faults
}

var kindWords = map[release.FlagKind]string{
	release.BoolFlag: "true or false", release.DurationFlag: "a duration, such as 5s", release.TextFlag: "a text in quotes", release.ListFlag: "a list",
	release.NumberFlag: "a whole number (in YAML, a duration is in nanoseconds)", release.UnsignedFlag: "a whole number that is not negative",
}

func fitsYAML(flag launch.Flag) bool {
	switch release.KindOfKey(flag.Name) {
	case release.BoolFlag:
		return decodesAs[bool](flag)
	case release.NumberFlag:
		return decodesAs[int64](flag)
	case release.UnsignedFlag:
		return decodesAs[uint64](flag)
	case release.TextFlag:
		return decodesAs[string](flag)
	case release.ListFlag:
		return decodesAs[[]string](flag)
	}
	return true
}

func decodesAs[T any](flag launch.Flag) bool { return json.Unmarshal([]byte(flag.JSON), new(T)) == nil }

func gatesOf(flag launch.Flag) iter.Seq2[string, string] {
	return func(yield func(gate, value string) bool) {
		for pair := range strings.SplitSeq(flag.Value, ",") {
			gate, value, _ := strings.Cut(pair, "=")
			if pair != "" && !yield(strings.TrimSpace(gate), strings.TrimSpace(value)) {
				return
			}
		}
	}
}

// replacement says what the target has in place of a flag.
func (c *flagChecker) replacement(flag launch.Flag) string {
	settings := map[string]string{flag.Name: flag.Value}
	if flag.Name == gatesFlag {
		clear(settings)
		for gate, value := range gatesOf(flag) {
			settings[gatesFlag+"="+gate] = value
		}
	}
	var others []string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if other := release.OtherSpelling(name); release.HasFlag(c.target, other) {
			others = append(others, spell(flag.From, other, settings[name]))
		}
	}
	if len(others) == 0 {
		return "Remove it."
	}
	return "Replace it with " + strings.Join(others, " ")
}

// spell writes a setting as its source does. A gate's name is "feature-gates=Gate".
func spell(from launch.Source, name, value string) string {
	name, gate, isGate := strings.Cut(name, "=")
	if isGate {
		value = gate + "=" + value
	}
	joiner := "="
	if from == launch.ConfigFile {
		joiner = ": "
	}
	return launch.Flag{Name: name, From: from}.String() + joiner + text.Shell(value)
}

// checkTogether finds flags that each are fine alone.
func (c *flagChecker) checkTogether() {
	inForce, set := c.config.InForce(), map[string]launch.Flag{}
	for _, flag := range c.taken {
		if !slices.Contains(inForce, flag) {
			continue
		}
		if earlier, isSet := set[flag.Name]; isSet && earlier.From != flag.From {
			c.die(FlagConflict, "conflicting environment variable", "Remove one of them.", "Both %s and %s are set.", earlier, flag)
		}
		set[flag.Name] = flag
		if flag.Name == gatesFlag {
			for gate := range gatesOf(flag) {
				set[gatesFlag+"="+gate] = flag
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(set)) {
		if newer, isSet := set[release.OtherSpelling(name)]; isSet && strings.HasPrefix(name, "experimental-") {
			c.die(FlagConflict, "at the same time", "Remove "+set[name].String()+".", "%s and %s set the same thing.", set[name], newer)
		}
	}
	heartbeat, _ := strconv.Atoi(cmp.Or(set["heartbeat-interval"].Value, "100"))
	if election, err := strconv.Atoi(cmp.Or(set["election-timeout"].Value, "1000")); err == nil && election < 5*heartbeat {
		c.die(FlagConflict, "should be at least as 5 times", "Raise the election timeout.", "The election timeout, %d ms, is less than five heartbeats of %d ms.", election, heartbeat)
	}
	stage := set[v2StageFlag].Value
	if isOn(set["enable-v2"].Value) && stage != "" && stage != "not-yet" {
		c.die(FlagConflict, "mutually exclusive", "Remove one of them.", "%s switches on the v2 API, and %s switches it off.", set["enable-v2"], set[v2StageFlag])
	}
	if force := set["force-new-cluster"]; isOn(force.Value) {
		c.warn(FlagForcesNewCluster, "Remove it after one start. `etcdmend member remove` drops members without losing a write.",
			"With %s, etcd drops any other members and the uncommitted end of the log at every start.", force)
	}
}

func isOn(value string) bool {
	on, _ := strconv.ParseBool(value)
	return on
}

// settings are the flags that change what a release does with the files.
type settings struct {
	maxLearners int
	// refusesV2Keys and skipsV2Check are the two ways that --v2-deprecation can go.
	refusesV2Keys, skipsV2Check bool
	// takesNextMinor lets 3.4 run in a cluster of 3.5.
	takesNextMinor bool
}

func (o CheckOptions) settingsFor(target release.Version) settings {
	value := func(name string) string {
		if o.Launch != nil && (o.Launch.Binary != "" || release.HasFlag(target, name)) {
			return o.Launch.Value(name)
		}
		return ""
	}
	learners, _ := strconv.Atoi(cmp.Or(value("max-learners"), value("experimental-max-learners")))
	stage := value(v2StageFlag)
	return settings{
		maxLearners:    max(o.MaxLearners, learners, 1),
		refusesV2Keys:  release.HasFlag(target, v2StageFlag+"="+stage) && stage != "not-yet",
		skipsV2Check:   release.HasFlag(target, v2StageFlag+"="+stage) && stage == skipsV2Check,
		takesNextMinor: release.HasFlag(target, release.NextVersionFlag) && isOn(value(release.NextVersionFlag)),
	}
}

// usualFlags are what installers set for a release, and an older one lacks.
var usualFlags = []launch.Flag{
	{Name: gatesFlag, Value: "InitialCorruptCheck=true"},
	{Name: "watch-progress-notify-interval", Value: "5s"},
	{Name: "listen-client-http-urls"},
	{Name: "tls-min-version"},
}

// flagNotes say which flags must change before the target starts.
func flagNotes(ctx context.Context, config *launch.Config, target version.Target) (notes []string, err error) {
	if config == nil || len(config.Flags) == 0 {
		c := &flagChecker{target: target.Version}
		for _, flag := range usualFlags {
			if !release.HasFlag(target.Version, flag.Name) {
				notes = append(notes, fmt.Sprintf("etcd %s dies on %s, which installers often set. %s", target, flag, c.replacement(flag)))
			}
		}
		return notes, nil
	}
	findings, err := checkFlags(ctx, config, target, false)
	for _, f := range findings {
		notes = append(notes, f.Message+" "+f.Remedy)
	}
	if len(notes) == 0 {
		notes = []string{fmt.Sprintf("etcd %s takes all of the flags as they are.", target)}
	}
	return notes, err
}
