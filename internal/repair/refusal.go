package repair

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/rewrite"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/verify"
)

// refusal says what is still wrong, why no remedy applied, and what to do instead.
func refusal(m *datadir.Member, findings verify.Findings, obstacles []string) error {
	var reason strings.Builder
	reason.WriteString("nothing was changed, as there is no repair without loss.")
	if faults := findings.Errors(); len(faults) > 0 {
		fmt.Fprintf(&reason, "\n  %s: %s", faults[0].ID, text.Line(faults[0].Message))
	}
	for _, obstacle := range obstacles {
		fmt.Fprintf(&reason, "\n  - %s", text.Line(obstacle))
	}
	fmt.Fprintf(&reason, "\n%s\nOtherwise save what is left as a backup, to restore a new cluster from:\n  %s",
		firstResort(m, findings), text.Command(append([]string{"recover", "--output", "recovered.db"}, m.Args()...)...))
	return &rewrite.Refusal{Reason: reason.String(), Lines: true}
}

// firstResort is the way out that may lose nothing.
func firstResort(m *datadir.Member, findings verify.Findings) string {
	const start = "and start it with --initial-cluster-state=existing."
	moveAside := fmt.Sprintf("mv %s %s", text.Shell(m.Root), text.Shell(filepath.Clean(m.Root)+".damaged"))
	cluster := m.ClusterAt(m.Committed())
	self, listed := cluster.Roster.Members[m.ID()]
	switch {
	case findings.Has(verify.MemberRemoved):
		return fmt.Sprintf("If the cluster still runs, add this host to it as a new member:\n  %s\n  etcdctl member add NAME --peer-urls=URL\n%s", moveAside, start)
	case !listed || len(cluster.Others(m.ID())) == 0:
		return "A backup may help: see --from."
	}
	return fmt.Sprintf("If the other members have quorum, replace this one:\n  etcdctl member remove %s\n  %s\n  etcdctl member add %s --peer-urls=%s\n%s",
		m.ID(), moveAside, text.Shell(self.Name), text.Shell(strings.Join(text.URLs(self.PeerURLs), ",")), start)
}
