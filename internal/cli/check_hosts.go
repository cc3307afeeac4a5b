package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/cluster/live"
	"github.com/etcdmend/etcdmend/internal/remote"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/verify"
)

// unjudged is the verdict on a member whose check could not run.
const unjudged downgrade.Verdict = "unknown"

// checkedMember is one of several.
type checkedMember struct {
	Member string `json:"member"`
	checkOutput
	Error string `json:"error,omitempty"`
	exit  int
}

type checkedCluster struct {
	// Verdict is that of the first member that does not pass, or else the cluster's.
	Verdict string             `json:"verdict"`
	Members []checkedMember    `json:"members"`
	Cluster *cluster.Judgement `json:"cluster"`
	Next    string             `json:"next"`
}

func (a *app) checkHosts(c *cli.Context) (err error) {
	var all checkedCluster
	for _, name := range c.Args().Slice() {
		address, err := remote.Parse(name)
		if err != nil {
			return err
		}
		all.Members = append(all.Members, a.checkHost(c, address))
	}
	if only := all.Members[0]; c.NArg() == 1 {
		if only.Verdict != unjudged {
			err = a.render(c, only.checkOutput, func() { a.printCheck(only.checkOutput) })
		}
		return cmp.Or(err, exitingWith(only.exit))
	}
	if all.Cluster, err = a.judgeTogether(c); err != nil {
		return err
	}
	all.conclude(c)
	return a.renderVerdict(c, all, all.Verdict == string(cluster.OK), func() { a.printCheckedCluster(all) })
}

func (a *app) checkHost(c *cli.Context, address remote.Address) checkedMember {
	checked := checkedMember{Member: text.UTF8(address.Name), exit: exitCannot}
	output, err := a.runOn(c, address, "json")
	if err != nil {
		output.Err = []byte(text.Line(err.Error()))
	} else {
		checked.exit = output.Exit
	}
	a.relayNotes(address, output.Err)
	if json.Unmarshal(output.Out, &checked.checkOutput) != nil || checked.Report == nil {
		lines := strings.Split(strings.TrimSpace(string(output.Err)), "\n")
		checked.Report = &downgrade.Report{Verdict: unjudged, Findings: verify.Findings{}}
		checked.Error = strings.TrimPrefix(lines[len(lines)-1], "etcdmend: ")
	}
	for i := range checked.Findings {
		moveToHost(c, &checked.Findings[i], address)
	}
	return checked
}

// takeHosts are the commands that a finding may give, and that can be run from here.
var takeHosts = []string{"downgrade", "snapshot", "repair", "member", "undo", "verify"}

// moveToHost makes a remedy that was worded on the member's host work on this one.
func moveToHost(c *cli.Context, f *verify.Finding, address remote.Address) {
	if !address.IsRemote() || f.Remedy == nothingToDo {
		return
	}
	if len(f.Command) < 3 || !slices.Contains(takeHosts, f.Command[1]) || slices.Contains(f.Command, "--output") {
		f.Remedy, f.Command = "On "+address.Host+": "+f.Remedy, nil
		return
	}
	last := len(f.Command) - 1
	args := slices.Clone(f.Command[1:last])
	for _, name := range []string{"ssh", "remote-etcdmend"} {
		if c.IsSet(name) {
			args = append(args, "--"+name, c.String(name))
		}
	}
	args = append(args, address.Host+":"+f.Command[last])
	f.Remedy = strings.Replace(f.Remedy, text.Command(f.Command[1:]...), text.Command(args...), 1)
	f.Command = append(f.Command[:1], args...)
}

func (a *app) judgeTogether(c *cli.Context) (*cluster.Judgement, error) {
	var question cluster.Question
	if c.IsSet("target") {
		target, err := downgrade.ParseTarget(c.String("target"))
		if err != nil {
			return nil, err
		}
		question.Target = &target
	}
	sources, err := a.openSources(c)
	if err != nil {
		return nil, err
	}
	defer sources.close()
	poller, err := live.NewPoller(sources.views, live.Access{Timeout: 3 * time.Second})
	if err != nil {
		return nil, err
	}
	defer poller.Close()
	return cluster.Watch(c.Context, poller.Poll, question)
}

// conclude picks one next step. It says to start etcd only if nothing at all is wrong.
func (all *checkedCluster) conclude(c *cli.Context) {
	all.Verdict = string(all.Cluster.Verdict)
	failed := slices.IndexFunc(all.Members, func(m checkedMember) bool { return m.exit != exitOK && m.Verdict != unjudged })
	unknown := slices.IndexFunc(all.Members, func(m checkedMember) bool { return m.Verdict == unjudged })
	isSound := all.Cluster.Verdict == cluster.OK
	switch {
	case failed >= 0:
		all.Verdict, all.Next = string(all.Members[failed].Verdict), all.Members[failed].nextAmong(c)
	case len(all.Cluster.Findings.Errors()) > 0:
		all.Next = nextStep(all.Cluster.Findings.Errors())
	case unknown >= 0:
		all.Next = all.Members[unknown].Member + " " + all.Members[unknown].Error
	case !isSound:
		all.Next = "First follow the findings on the members together."
	default:
		all.Next = "Start etcd wherever it is not running."
		for _, m := range slices.Backward(all.Members) {
			all.Next = cmp.Or(nextStep(m.Findings), all.Next)
		}
	}
	if isSound && failed < 0 && unknown >= 0 {
		all.Verdict = string(unjudged)
	}
}

// nextAmong is the next step for one member of several. A downgrade would take them all.
func (m checkedMember) nextAmong(c *cli.Context) string {
	faults := m.Findings.Errors()
	if len(faults) == 0 || len(faults[0].Command) < 2 || faults[0].Command[1] != "downgrade" {
		return nextStep(m.Findings)
	}
	command := faults[0].Command
	return fmt.Sprintf("Start %s on the release that last ran there. Or, to take every member back to %s: %s",
		m.Member, m.Target.Short(), text.Command(slices.Concat(command[1:len(command)-1], c.Args().Slice())...))
}

func (a *app) printCheckedCluster(all checkedCluster) {
	passed := 0
	var rows [][]string
	for _, m := range all.Members {
		if m.exit == exitOK {
			passed++
		}
		rows = append(rows, []string{text.Line(m.Member), paint(a, m.Verdict), text.Line(cmp.Or(m.Error, reasons(m.Report)))})
	}
	a.printf("%s: %d of %d members will start, and together they are %s\n\n", paint(a, all.Verdict), passed, len(all.Members), all.Cluster.Verdict)
	a.printTable([]string{"MEMBER", "VERDICT", "WHY"}, rows)
	a.printf("\n")
	for _, m := range all.Members {
		if findings := shownFindings(m.checkOutput); len(findings) > 0 {
			a.printf("== %s\n", text.Line(m.Member))
			a.printFindings(findings)
		}
	}
	if len(all.Cluster.Findings) > 0 {
		a.printf("== together\n")
		a.printFindings(all.Cluster.Findings)
	}
	a.printf("next: %s\n", text.Line(all.Next))
}
