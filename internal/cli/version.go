package cli

import (
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/release"
)

// stampedVersion is set by the linker in a release.
var stampedVersion string

func buildVersion() string {
	if build, ok := debug.ReadBuildInfo(); ok && stampedVersion == "" {
		return build.Main.Version
	}
	return stampedVersion
}

// buildID tells builds apart that have no version of their own, by the hash of the program.
var buildID = sync.OnceValue(func() string {
	version := buildVersion()
	if version != "" && version != "(devel)" && !strings.HasSuffix(version, "+dirty") {
		return version
	}
	path, _ := os.Executable() // without it the read fails
	program, err := os.Open(path)
	if err != nil {
		return version
	}
	defer program.Close()
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	_, _ = io.Copy(sum, program) // a part of it will do
	return fmt.Sprintf("%s %x", version, sum.Sum(nil))
})

func (a *app) versionCommand() *cli.Command {
	return &cli.Command{
		Name:        "version",
		Usage:       "print the build, and the etcd releases that it knows",
		UsageText:   "etcdmend version [flags]",
		Description: "Example:\n  etcdmend version",
		Flags:       []cli.Flag{formatFlag()},
		Action:      a.version,
	}
}

type versionOutput struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
	// Etcd has the newest known patch of each minor.
	Etcd          []release.Version `json:"etcd"`
	JournalFormat int               `json:"journal_format"`
	ReportFormat  int               `json:"report_format"`
}

func (a *app) version(c *cli.Context) error {
	if _, err := exactArgs(c); err != nil {
		return err
	}
	v := versionOutput{buildVersion(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH, release.Known(), change.JournalFormat, cluster.ReportFormat}
	if wantsJSON(c) {
		return printJSON(a, v)
	}
	a.printf("etcdmend %s, built with %s for %s\n", v.Version, v.Go, v.Platform)
	for _, newest := range v.Etcd {
		a.printf("knows etcd %s\n", release.PatchRange{First: newest.Series(), Last: newest})
	}
	return nil
}
