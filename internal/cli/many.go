package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/verify"
)

// pathsOf replaces each folder of backups with its files. isList is set unless there is just the one path that was typed.
func (a *app) pathsOf(typed []string) (paths []string, isList bool) {
	paths, _ = state.Expand(typed, func(line string) { a.notef("%s", text.Line(line)) })
	return paths, len(paths) > 1 || !slices.Equal(paths, typed)
}

// unreadable is the verdict on a path in a list that could not be opened.
const unreadable verify.Verdict = "unreadable"

// listed is one row of a list of paths.
type listed struct {
	verdict verify.Verdict
	// cells follow the path and the verdict, and problem comes last.
	cells   []string
	problem string
	// output is the row as JSON.
	output any
}

type unreadableOutput struct {
	Path    string         `json:"path"`
	Verdict verify.Verdict `json:"verdict"`
	Error   string         `json:"error"`
}

// list prints a row for each path, and goes on past one that cannot be read. It opens one at a time, so archives need room for one.
func (a *app) list(c *cli.Context, paths, header []string, examine func(path string) (listed, error)) error {
	var rows [][]string
	failed := 0
	for _, path := range paths {
		row, err := examine(path)
		if c.Err() != nil {
			return err
		} else if err != nil {
			row = listed{verdict: unreadable, problem: err.Error(), output: unreadableOutput{text.UTF8(path), unreadable, text.UTF8(err.Error())}}
			row.cells = slices.Repeat([]string{"-"}, len(header))
		}
		if row.verdict != verify.OK {
			failed++
		}
		rows = append(rows, slices.Concat([]string{text.Line(path), string(row.verdict)}, row.cells, []string{text.Line(row.problem)}))
		if wantsJSON(c) {
			if err := errors.Join(printJSON(a, row.output), a.out.Flush()); err != nil {
				return err
			}
		}
	}
	if !wantsJSON(c) {
		a.printTable(slices.Concat([]string{"PATH", "VERDICT"}, header, []string{"PROBLEM"}), rows)
	}
	if failed > 0 {
		return problem(fmt.Sprintf("%d of %d are not sound", failed, len(paths)))
	}
	return nil
}

func firstProblem(findings verify.Findings) string {
	if len(findings) == 0 || findings[0].Severity == verify.Info {
		return ""
	}
	return string(findings[0].ID) + ": " + findings[0].Message
}

// inspectList also names the newest path that is sound and has the key.
func (a *app) inspectList(c *cli.Context, paths []string) error {
	header := []string{"REVISION", "SIZE", "VERSION"}
	if c.IsSet("key") {
		header = append(header, "KEY'S REVISION")
	}
	var newest string
	var newestRevision int64
	listErr := a.list(c, paths, header, func(path string) (row listed, err error) {
		err = a.withPath(c, path, readOptions(c), func(m *datadir.Member) error {
			output, err := describe(c, m)
			if err != nil {
				return err
			}
			revision := *cmp.Or(output.Revision, new(int64))
			row = listed{output.Verdict, []string{strconv.FormatInt(revision, 10), text.Size(*cmp.Or(output.DBSize, new(int64))), describeVersion(output.ClusterVersion)}, firstProblem(output.Damage), output}
			if output.KeyRevision != nil {
				row.cells = append(row.cells, output.describeKey())
			}
			if hasKey := output.KeyRevision == nil || *output.KeyRevision != 0; hasKey && output.Verdict == verify.OK && revision >= newestRevision {
				newest, newestRevision = path, revision
			}
			return nil
		})
		return row, err
	})
	wanted := map[bool]string{true: "is sound and has the key", false: "is sound"}[c.IsSet("key")]
	if newest == "" {
		return problem("none of them " + wanted)
	}
	if !wantsJSON(c) {
		a.printf("\nBy revision, the newest that %s is %s\n", wanted, text.Line(newest))
	}
	return listErr
}
