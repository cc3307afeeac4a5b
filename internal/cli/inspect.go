package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/verify"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/kube/survey"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

func (a *app) inspectCommand() *cli.Command {
	return &cli.Command{
		Name:      "inspect",
		Usage:     "show identity, versions, indexes, members, sizes and alarms",
		UsageText: "etcdmend inspect [flags] [PATH...]",
		Description: "Prints no keys, values or secrets. Exits 1 if the files are damaged.\nFor several paths, or a folder of backups, it prints one row for each.\n" + foundHelp + "\n\n" +
			"Examples:\n  etcdmend inspect /var/lib/etcd\n  etcdmend inspect --key /registry/secrets/shop/database /backup/nightly",
		Flags: readFlags(sshFlags(
			&cli.StringFlag{Name: "key", Usage: "also show the revision at which `KEY` was last written"},
			boolFlag("digests", "with -w json: add digests of the log and keys, for cluster and --peer to compare"),
			&cli.StringFlag{Name: "journal-dir", Usage: "with -w json: report the last change from the undo journal in `DIR`"},
		)...),
		Action: a.inspect,
	}
}

type inspectOutput struct {
	*cluster.Report
	Verdict  verify.Verdict `json:"verdict"`
	TimeSpan clock.Interval `json:"time_span,omitzero"`
	// KeyRevision is 0 if the db lacks the key that was asked for.
	KeyRevision *int64 `json:"key_revision,omitempty"`
}

func (o inspectOutput) describeKey() string {
	if *o.KeyRevision == 0 {
		return "absent"
	}
	return strconv.FormatInt(*o.KeyRevision, 10)
}

func (a *app) inspect(c *cli.Context) error {
	if c.Bool("digests") && !wantsJSON(c) {
		return usageError(c, "--digests needs -w json")
	}
	if namesHosts(c) {
		return a.relay(c)
	}
	if paths, isList := a.pathsOf(c.Args().Slice()); isList {
		return a.inspectList(c, paths)
	}
	return a.withMember(func(c *cli.Context, m *datadir.Member) error {
		output, err := describe(c, m)
		if err != nil {
			return err
		}
		err = a.render(c, output, func() { a.printSummary(output) })
		if digest := output.Damage.Digest(m); digest != "" {
			return problem("this may be incomplete, as " + digest)
		}
		return err
	})(c)
}

func describe(c *cli.Context, m *datadir.Member) (output inspectOutput, err error) {
	options := downgrade.DescribeOptions{Digests: c.Bool("digests"), JournalDir: c.String("journal-dir")}
	if output.Report, err = downgrade.Describe(c.Context, m, options); err != nil {
		return output, err
	}
	if output.Verdict = verify.OK; len(output.Damage.Errors()) > 0 {
		output.Verdict = verify.Damaged
	}
	if output.TimeSpan, err = survey.Span(m); err != nil || !c.IsSet("key") {
		return output, err
	}
	output.KeyRevision = new(int64)
	store, err := inspect.Open(m)
	if err != nil {
		return output, nil //nolint:nilerr // without a db there is no key, and the summary says why
	}
	kv, err := store.Get([]byte(c.String("key")), inspect.Latest)
	if kv != nil {
		output.KeyRevision = &kv.ModRevision
	}
	return output, err
}

func (a *app) printSummary(output inspectOutput) {
	s := output.Summary
	form := map[datadir.Form]string{datadir.Directory: "data dir", datadir.BackendFile: "backup or db file", datadir.Fragment: "part of a data dir"}[s.Form]
	rows := [][]string{{"path", text.Line(s.Path) + " (" + form + ")"}}
	add := func(name, format string, args ...any) {
		rows = append(rows, []string{name, fmt.Sprintf(format, args...)})
	}
	if s.Running {
		add("running", "yes; this is one moment of it")
	}
	if s.MemberID != nil {
		add("member", "%s of cluster %s", s.MemberID, s.ClusterID)
	}
	add("cluster version", "%s", describeVersion(s.ClusterVersion))
	if !s.StorageVersion.IsZero() {
		add("storage version", "%s", s.StorageVersion)
	}
	if s.Downgrade.Enabled {
		add("downgrade", "switched on, to %s", s.Downgrade.Target.Short())
	}
	add("last ran", "etcd %s (inferred)", s.LastRelease)
	if s.OldestReleaseReason != "" {
		line := fmt.Sprintf("etcd %s or later, for %s", s.OldestRelease, s.OldestReleaseReason)
		if s.Form == datadir.BackendFile {
			line += "; a restore may need less, as `check` shows"
		}
		add("needs", "%s", line)
	}
	if line := describeLog(s); line != "" {
		add("log", "%s", line)
	}
	if s.WALSize != nil {
		add("wal", "%s in %s, term %d", text.Size(*s.WALSize), text.Count(s.WALSegments, "segment"), *s.Term)
	}
	if s.Revision != nil {
		compacted := "never compacted"
		if *s.CompactRevision > 0 {
			compacted = fmt.Sprintf("compacted to %d", *s.CompactRevision)
		}
		add("db", "%s, revision %d, %s", text.Size(*s.DBSize), *s.Revision, compacted)
		add("auth", "%s", map[bool]string{true: "on", false: "off"}[*s.AuthEnabled])
		add("alarms", "%s", describeAlarms(s.Alarms))
	}
	if !output.TimeSpan.IsZero() {
		add("time", "%s", output.TimeSpan)
	}
	if output.KeyRevision != nil {
		add("key's revision", "%s", output.describeKey())
	}
	if len(s.RemovedIDs) > 0 {
		add("removed", "%s", snapdb.JoinIDs(s.RemovedIDs))
	}
	if len(s.Unseen) > 0 && s.Form != datadir.BackendFile {
		add("not seen", "%s", strings.Join(s.Unseen, ", "))
	}
	for _, entry := range output.Expired {
		add("old journal", "%s", text.Line(entry.String()))
	}
	a.printTable(nil, rows)
	a.printMembers(s.Members, s.MemberID)
}

func describeVersion(version release.Version) string {
	switch {
	case version.IsZero():
		return "undecided (none yet)"
	case !version.Decided():
		return "undecided (" + version.String() + ")"
	}
	return version.String()
}

func describeAlarms(alarms []snapdb.Alarm) string {
	if len(alarms) == 0 {
		return "none"
	}
	var parts []string
	for _, alarm := range alarms {
		parts = append(parts, alarm.Type+" on "+alarm.Member.String())
	}
	return strings.Join(parts, ", ")
}

// describeLog draws the log's marks in order. A link is ---- over entries, and =
// between marks at one index.
func describeLog(s datadir.Summary) string {
	type mark struct {
		name  string
		index *uint64
	}
	marks := []mark{
		{"first", s.FirstIndex}, {"snapshot", s.SnapshotIndex}, {"consistent", s.ConsistentIndex}, {"commit", s.CommitIndex}, {"last", s.LastIndex},
	}
	noSnapshot := s.SnapshotIndex != nil && *s.SnapshotIndex == 0
	marks = slices.DeleteFunc(marks, func(m mark) bool { return m.index == nil || (noSnapshot && m.name == "snapshot") })
	slices.SortStableFunc(marks, func(a, b mark) int { return cmp.Compare(*a.index, *b.index) })
	var line strings.Builder
	for i, m := range marks {
		switch {
		case i == 0:
		case *marks[i-1].index == *m.index:
			line.WriteString(" = ")
		default:
			line.WriteString(" ---- ")
		}
		fmt.Fprintf(&line, "%s %d", m.name, *m.index)
	}
	if noSnapshot {
		line.WriteString(" (no snapshot)")
	}
	return line.String()
}

func (a *app) printMembers(members []snapdb.Member, self *snapdb.ID) {
	var rows [][]string
	for _, m := range members {
		role := map[bool]string{true: "learner", false: "voter"}[m.IsLearner]
		if self != nil && m.ID == *self {
			role += " (this one)"
		}
		rows = append(rows, []string{m.ID.String(), text.Word(m.Name), role, text.Word(strings.Join(m.PeerURLs, ","))})
	}
	a.printSection(rows, "MEMBER", "NAME", "ROLE", "PEER URLS")
}
