package repair

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

// refuse says what is still wrong, why no remedy applied, and what to do instead.
func (r *repairer) refuse(m *datadir.Member, findings verify.Findings) error {
	var reason strings.Builder
	isOnlyInDoubt := r.code == refusal.Unproved || r.code == refusal.UnprovedInCluster || r.code == refusal.NeedsEtcd
	if faults := findings.Errors(); len(faults) > 0 && !isOnlyInDoubt {
		r.verdict.Proof = Lossy
		fmt.Fprintf(&reason, "nothing was changed, as there is no repair without loss.\n  %s: %s", faults[0].ID, text.Line(faults[0].Message))
	} else if r.verdict.Proof == Lossy || r.code == refusal.Disputed {
		reason.WriteString("nothing was changed, as another copy contradicts the files.")
	} else if slices.ContainsFunc(faults, verify.ConcernsReplay) {
		reason.WriteString("nothing was changed, as the next start may serve other data than clients were told.")
	} else {
		reason.WriteString("nothing was changed, as the rebuilt db cannot be proved whole.")
	}
	for _, line := range slices.Concat(r.verdict.Describe(), r.obstacles) {
		fmt.Fprintf(&reason, "\n  - %s", text.Line(line))
	}
	if r.help != "" {
		reason.WriteString("\n" + r.help)
	}
	if saved := r.savedDB(m); saved != "" && r.code == refusal.NeedsSource {
		reason.WriteString("\nThe journal has an earlier db. Try:\n  " + text.Command(append([]string{"repair", "--from", saved}, m.Args()...)...))
	}
	runbook := r.helpFromPeers(m, findings) + "\nTo save what is left as a backup, which `etcdmend restore` then takes:\n  " + r.commandOnSources(m, "recover", "--output", "recovered.db")
	return &refusal.Error{Code: cmp.Or(r.code, refusal.Damaged), Reason: reason.String(), Lines: true, Runbook: strings.TrimSpace(runbook)}
}

// refuseEmptyMember is for files that pass only as those of a member that never ran, which a source belies.
func (r *repairer) refuseEmptyMember(m *datadir.Member) error {
	steps := r.commandOnSources(m, "restore")
	if _, err := os.Stat(m.WALDir); m.Form == datadir.Directory && errors.Is(err, fs.ErrNotExist) {
		steps = "mkdir " + text.Shell(m.WALDir) + "\n  " + steps
	}
	return &refusal.Error{
		Code:   refusal.NoWAL,
		Reason: "nothing was changed, as there is no WAL to hold a source against. On these files etcd starts a new member, with no keys.",
		Lines:  true,
		Runbook: "If etcd runs with --wal-dir, give the same here. If other members still have quorum, replace this one with `etcdmend member replace`. " +
			"To make it a new cluster with the source's data:\n  " + steps,
	}
}

// savedDB returns the last db that a change has put in the journal, unless that is a source already.
func (r *repairer) savedDB(m *datadir.Member) string {
	changes, _ := change.List(m, r.journalDir) // it is only advice
	for _, c := range slices.Backward(changes) {
		isGiven := slices.ContainsFunc(r.From, func(source *datadir.Member) bool { return source.Path == c.SavedDB() })
		if c.SavedDB() != "" && !isGiven {
			return c.SavedDB()
		}
	}
	return ""
}

func (r *repairer) commandOnSources(m *datadir.Member, args ...string) string {
	if r.FromArgs == nil {
		for _, source := range r.From {
			args = append(args, "--from", source.Path)
		}
	}
	return text.Command(slices.Concat(args, r.FromArgs, m.Args())...)
}

// helpFromPeers says what the other members can do for this one. It is empty for a cluster of one.
func (r *repairer) helpFromPeers(m *datadir.Member, findings verify.Findings) string {
	if findings.Has(verify.MemberRemoved) {
		return fmt.Sprintf("If the cluster still runs, add this host to it as a new member:\n  mv %s %s\n  etcdctl member add NAME --peer-urls=URL\n"+
			"and start it with --initial-cluster-state=existing.", text.Shell(m.Root), text.Shell(filepath.Clean(m.Root)+".damaged"))
	}
	cluster := m.ClusterAt(m.Committed())
	others := slices.DeleteFunc(cluster.Others(m.ID()), func(other snapdb.Member) bool { return other.IsLearner || len(other.ClientURLs) == 0 })
	if len(others) == 0 || m.ID() == 0 {
		return ""
	}
	peer, endpoint := others[0], text.URLs(others[0].ClientURLs)[0]
	var help string
	hasAskedPeer := slices.ContainsFunc(r.From, func(source *datadir.Member) bool { return source.Log != nil || strings.Contains(source.Path, "://") })
	if !hasAskedPeer {
		help = fmt.Sprintf("Another member may have what is missing, and can go on running. Give its client URL, or %s: to read its log too over ssh:\n  %s\n",
			text.Line(text.HostOf(peer.PeerURLs, peer.Name)), text.Command(append([]string{"repair", "--from", endpoint}, m.Args()...)...))
	}
	name := cmp.Or(cluster.Roster.Members[m.ID()].Name, m.ID().String())
	if r.code == refusal.Disputed {
		help += "The other copy may be the wrong one, so first give every member to `etcdmend cluster`, which names the odd one out.\n"
	}
	help += "If the other members have quorum, replace this one:\n  " + text.Command(append([]string{"member", "replace", "--endpoint", endpoint, name}, m.Args()...)...)
	if strings.HasPrefix(endpoint, "https:") {
		help += "\nWith a URL, add the --cacert, --cert and --key that etcdctl needs."
	}
	return help
}
