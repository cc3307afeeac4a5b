// Command generate prints internal/release/flags.txt, by asking the etcd binaries that it
// is given which flags they take. Run it with `make flags`.
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/launch"
)

// unlisted are names to try that no help prints.
var unlisted = strings.Fields(`cluster-active-size cluster-remove-delay cluster-sync-interval config force log-output
	max-result-buffer max-retry-attempts peer-heartbeat-interval peer-election-timeout retry-interval snapshot v vv
	v2-deprecation=not-yet v2-deprecation=write-only v2-deprecation=write-only-skip-check
	v2-deprecation=write-only-drop-data v2-deprecation=gone`)

var (
	listedFlag = regexp.MustCompile(`--([a-z][a-z0-9-]+[a-z0-9])\b`)
	wantedType = regexp.MustCompile(`cannot unmarshal object into Go struct field \S+ of type ([\w.[\]]*\w)`)
	listedGate = regexp.MustCompile(`(?m)^\s+([A-Z]\w+)=true\|false`)
)

func main() {
	log.SetFlags(0)
	binaries := map[release.Version]string{}
	names := slices.Clone(unlisted)
	for _, binary := range os.Args[1:] {
		version, err := launch.BinaryVersion(context.Background(), binary)
		if err != nil {
			log.Fatal(err)
		}
		binaries[version] = binary
		names = append(names, namesInHelp(binary)...)
	}
	fmt.Println("# Written by `make flags`: a flag or a choice, its kind, its kind in YAML, and the probed releases that take it.")
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		var kind, yamlKind release.FlagKind
		var takers []string
		for _, version := range slices.SortedFunc(maps.Keys(binaries), release.Version.Compare) {
			if !takes(binaries[version], name) {
				continue
			}
			takers = append(takers, version.String())
			if kind == "" {
				kind, yamlKind = kindOf(binaries[version], name), yamlKindOf(binaries[version], name)
			} else if yamlKind != release.NoKey && yamlKindOf(binaries[version], name) != yamlKind {
				yamlKind = release.NoKey
			}
		}
		if len(takers) > 0 {
			fmt.Println(name, kind, yamlKind, strings.Join(takers, " "))
		}
	}
}

func namesInHelp(binary string) (names []string) {
	help, _ := exec.Command(binary, "--help").CombinedOutput() // a binary that fails lists nothing
	for _, match := range listedFlag.FindAllSubmatch(help, -1) {
		if name := string(match[1]); name != "help" {
			names = append(names, name, "experimental-"+name)
		}
	}
	for _, match := range listedGate.FindAllSubmatch(help, -1) {
		names = append(names, "feature-gates="+string(match[1]))
	}
	return names
}

func rejection(binary, argument string) string {
	said, err := launch.Rejection(context.Background(), binary, argument)
	if err != nil {
		log.Fatal(err)
	}
	return said
}

func takes(binary, name string) bool {
	taken, err := launch.Takes(context.Background(), binary, name)
	if err != nil {
		log.Fatal(err)
	}
	return taken
}

func kindOf(binary, name string) release.FlagKind {
	parses := func(suffix string) bool { return rejection(binary, "--"+name+suffix) == "" }
	switch {
	case strings.Contains(name, "="):
		return release.Choice
	case parses("") && parses("=word"):
		return release.IgnoredFlag
	case parses(""):
		return release.BoolFlag
	case parses("=word"):
		return release.TextFlag
	case parses("=1s"):
		return release.DurationFlag
	case parses("=-1"):
		return release.NumberFlag
	case parses("=1"):
		return release.UnsignedFlag
	}
	return release.TextFlag
}

// yamlKindOf reads the type from the binary's complaint about a map. Where it has no such
// key, the bad cluster state stops it before it opens a file or a port.
func yamlKindOf(binary, name string) release.FlagKind {
	probe := exec.Command(binary, "--config-file=/dev/stdin")
	probe.Env = []string{}
	probe.Stdin = strings.NewReader(fmt.Sprintf("initial-cluster-state: none\n%q: {}\n", name))
	said, _ := probe.CombinedOutput() // it always fails
	switch match := wantedType.FindSubmatch(said); {
	case match == nil:
		return release.NoKey
	case string(match[1]) == "bool":
		return release.BoolFlag
	case string(match[1]) == "[]string":
		return release.ListFlag
	case bytes.HasPrefix(match[1], []byte("uint")):
		return release.UnsignedFlag
	case bytes.HasPrefix(match[1], []byte("int")), string(match[1]) == "time.Duration":
		return release.NumberFlag
	}
	return release.TextFlag
}
