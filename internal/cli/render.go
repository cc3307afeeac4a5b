package cli

import (
	"bytes"
	"fmt"
	"os"
	"strings"

	"github.com/fatih/color"
	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/tw"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/listing"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/verify"
)

// printJSON prints one object on one line.
func printJSON(a *app, value any) error {
	encoded, err := listing.Marshal(value)
	if err == nil {
		a.hasPrintedJSON = true
		a.printf("%s\n", encoded)
	}
	return err
}

func (a *app) printYAML(content map[string]any) error {
	rendered, err := object.YAML(content)
	a.printf("%s", rendered)
	return err
}

// render prints a result as JSON if that was asked for, and otherwise calls printText.
func (a *app) render(c *cli.Context, result any, printText func()) error {
	if wantsJSON(c) {
		return printJSON(a, result)
	}
	printText()
	return nil
}

// renderVerdict is render for a result that exits 1 unless it passed.
func (a *app) renderVerdict(c *cli.Context, result any, passed bool, printText func()) error {
	err := a.render(c, result, printText)
	if !passed {
		return errReported
	}
	return err
}

// notef prints a line on stderr. Like printf, it is for text that is already escaped.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintf(a.Err, "etcdmend: "+format+"\n", args...)
}

// indented sets lines that are already escaped under the row that they belong to.
func indented(lines []byte) string {
	var below []byte
	for line := range bytes.Lines(lines) {
		below = fmt.Appendf(below, "    %s", line)
	}
	return string(below)
}

// printSection prints a table after a blank line, or nothing if it has no rows.
func (a *app) printSection(rows [][]string, header ...string) {
	if len(rows) > 0 {
		a.printf("\n")
		a.printTable(header, rows)
	}
}

// printf is for text that is already escaped.
func (a *app) printf(format string, args ...any) { fmt.Fprintf(a.out, format, args...) }

// printTable prints rows of escaped cells in columns, under a header if there is one.
func (a *app) printTable(header []string, rows [][]string) {
	var rendered strings.Builder
	table := tablewriter.NewTable(&rendered,
		tablewriter.WithRendition(tw.Rendition{Borders: tw.BorderNone, Symbols: tw.NewSymbols(tw.StyleNone),
			Settings: tw.Settings{Separators: tw.SeparatorsNone, Lines: tw.LinesNone}}),
		tablewriter.WithPadding(tw.Padding{Right: "  ", Overwrite: true}),
		tablewriter.WithRowAutoWrap(tw.WrapNone),
	)
	if header != nil {
		rows = append([][]string{header}, rows...)
	}
	// Rendering strings into memory cannot fail.
	_ = table.Bulk(rows)
	_ = table.Render()
	for line := range strings.Lines(rendered.String()) {
		a.printf("%s\n", strings.TrimRight(line, " \n"))
	}
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// paint colours a verdict or severity, on a terminal and unless NO_COLOR is set.
func paint[Word ~string](a *app, word Word) string {
	attribute, ok := map[string]color.Attribute{
		"ok": color.FgGreen, "warning": color.FgYellow, "unsafe": color.FgRed, "blocked": color.FgRed, "damaged": color.FgRed, "diverged": color.FgRed, "alarmed": color.FgRed, "error": color.FgRed,
		"unproved": color.FgYellow, "degraded": color.FgYellow, "no-quorum": color.FgRed,
	}[string(word)]
	if !ok || !isTerminal(a.Out) || os.Getenv("NO_COLOR") != "" {
		return string(word)
	}
	pen := color.New(attribute, color.Bold)
	pen.EnableColor()
	return pen.Sprint(word)
}

// printFindings prints each finding as a paragraph. Advice that several share
// is printed under the first of them.
func (a *app) printFindings(findings verify.Findings) {
	for i, f := range findings {
		a.printf("%s %s", paint(a, f.Severity), f.ID)
		if f.Count > 1 {
			a.printf(" (first of %d)", f.Count)
		}
		a.printf("\n  %s\n", text.Line(f.Message))
		if place := f.Place(); place != "" {
			a.printf("  where:      %s\n", place)
		}
		for j := 1; j < len(f.Keys) && f.Severity == verify.Error; j++ { // the message has the first
			a.printf("  also:       %s\n", text.Word(f.Keys[j]))
		}
		if f.EtcdSays != "" {
			a.printf("  etcd says:  %s\n", text.Line(f.EtcdSays))
		}
		switch repeats := i > 0 && findings[i-1].Remedy == f.Remedy; {
		case f.Remedy == nothingToDo:
		case repeats && f.Command == nil:
			a.printf("  next:       as above\n")
		default:
			a.printf("  next:       %s\n", text.Line(f.Remedy))
		}
		a.printf("\n")
	}
}
