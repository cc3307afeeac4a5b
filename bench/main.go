// Command bench times whole etcdmend processes beside the tools that they
// replace, on data dirs that real etcd wrote. Run it with `make bench`.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"text/tabwriter"
)

// dataset is one data dir, and a copy of it for the tools that write.
type dataset struct {
	txns, keys int
	// revokes is how many leases come and go in a second, small data dir: revoked.
	revokes            int
	dir, copy, revoked string
	// unsnapped has 100 MB and a whole log, and manyKeys a million small keys. Both datasets share them.
	unsnapped, manyKeys string
	firstIndex          uint64
}

func (d dataset) db(dir string) string { return filepath.Join(dir, "member", "snap", "db") }

func main() {
	log.SetFlags(0)
	root := flag.String("dir", filepath.Join(os.TempDir(), "etcdmend-bench"), "where the data dirs are kept between runs; needs 8 GB")
	runs := flag.Int("runs", 5, "timed runs of each command; more than one are preceded by one to warm the cache")
	only := flag.String("only", "", "run only the rows that match this regular expression")
	scale := flag.Int("scale", 1, "make both data dirs this many times as large")
	flag.Parse()
	if err := run(*root, *runs, *scale, *only); err != nil {
		log.Fatal(err)
	}
}

func run(root string, runs, scale int, only string) error {
	wanted, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	tools, err := findTools()
	if err != nil {
		return err
	}
	large := &dataset{txns: 640_000 * scale, keys: 270_000 * scale, revokes: 10_000}
	small := &dataset{txns: 64_000 * scale, keys: 27_000 * scale, revokes: 1_000}
	if err := errors.Join(os.MkdirAll(root, 0o700), small.prepare(root, tools), large.prepare(root, tools)); err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "OURS\tSECONDS\tMiB\tGROWTH\tPEER\tSECONDS\tMiB\tFASTER")
	smallRows := rows(tools, *small)
	for i, row := range rows(tools, *large) {
		if !wanted.MatchString(row.name) {
			continue
		}
		log.Println("timing", row.name)
		results, err := measure(runs, row.ours, smallRows[i].ours, row.peer)
		if err != nil {
			return fmt.Errorf("%s: %w", row.name, err)
		}
		ours, peer := results[0], results[2]
		log.Printf("%+v", results)
		fmt.Fprintf(table, "%s\t%.3f\t%d\t%.1fx", row.name, ours.seconds, ours.peakMiB, ours.seconds/results[1].seconds)
		if row.peer.args == nil {
			fmt.Fprintln(table, "\t-\t-\t-\t-")
		} else {
			fmt.Fprintf(table, "\t%s\t%.3f\t%d\t%.1fx\n", row.peerName, peer.seconds, peer.peakMiB, peer.seconds/ours.seconds)
		}
	}
	return errors.Join(table.Flush(), os.RemoveAll(large.copy), os.RemoveAll(small.copy), os.RemoveAll(large.repo()), os.RemoveAll(small.repo()))
}

func (d *dataset) prepare(root string, tools tools) error {
	d.dir = filepath.Join(root, fmt.Sprint("txns-", d.txns))
	d.copy = d.dir + "-copy"
	d.revoked = filepath.Join(root, fmt.Sprint("revokes-", d.revokes))
	if err := generate(d.dir, "-txns", fmt.Sprint(d.txns), "-keys", fmt.Sprint(d.keys)); err != nil {
		return err
	}
	if err := generate(d.revoked, "-txns", "1280", "-keys", "1280", "-revokes", fmt.Sprint(d.revokes)); err != nil {
		return err
	}
	d.unsnapped, d.manyKeys = filepath.Join(root, "unsnapped"), filepath.Join(root, "many-keys")
	err := errors.Join(generate(d.unsnapped, "-txns", "72000", "-keys", "27000", "-snapshot-count", "1000000"),
		generate(d.manyKeys, "-txns", "128", "-keys", "128", "-small-keys", "1000064"))
	if err != nil {
		return err
	}
	report, err := output(tools.ours, "inspect", "-w", "json", d.dir)
	if err != nil {
		return err
	}
	var summary struct {
		First    uint64 `json:"first_index"`
		DB       int64  `json:"db_size"`
		WAL      int64  `json:"wal_size"`
		Segments int    `json:"wal_segments"`
	}
	if err := json.Unmarshal([]byte(report), &summary); err != nil {
		return err
	}
	fmt.Printf("%s: a db of %d MB, and %d MB of WAL in %d segments\n", d.dir, summary.DB/1e6, summary.WAL/1e6, summary.Segments)
	d.firstIndex = summary.First
	return d.freshCopy()
}

// generate makes a data dir, unless an earlier run has.
func generate(dir string, flags ...string) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	log.Println("writing", dir)
	_, err := output("go", append([]string{"run", "./bench/generate", "-dir", dir}, flags...)...)
	return err
}

// freshCopy also syncs, so that a timed command does not pay for writing it out.
func (d dataset) freshCopy() error {
	_, err := output("sh", "-c", `rm -rf "$2" "$2-repo" && cp -R "$1" "$2" && sync`, "sh", d.dir, d.copy)
	return err
}

type tools struct {
	ours, etcdutl, bbolt, dumpLogs, dumpDB string
}

func findTools() (tools, error) {
	var errs []error
	pinned := func(module, name string) string {
		path, err := output("go", "-C", module, "tool", "-n", name)
		errs = append(errs, err)
		return path
	}
	found := tools{
		ours: "bin/etcdmend", etcdutl: pinned("fixtures/servers/v3.7.5", "go.etcd.io/etcd/etcdutl/v3"), bbolt: pinned("tools/bbolt", "bbolt"),
		dumpLogs: pinned("tools/peers", "etcd-dump-logs"), dumpDB: pinned("tools/peers", "etcd-dump-db"),
	}
	return found, errors.Join(errs...)
}

func output(name string, args ...string) (string, error) {
	cmd := exec.Command(name, args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", cmd, err)
	}
	return strings.TrimSpace(string(out)), nil
}
