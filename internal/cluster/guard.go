package cluster

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Peers are reports of the members on other hosts, for a change that every member must get.
type Peers []*View

// LoadPeers reads saved reports.
func LoadPeers(paths []string) (peers Peers, err error) {
	for _, path := range paths {
		report, err := LoadReport(path)
		if err != nil {
			return nil, fmt.Errorf("--peer: %w", err)
		}
		if report.MemberID == nil {
			return nil, fmt.Errorf("--peer: %s is a report of %s, which has no WAL to say which member it is", path, report.Path)
		}
		peers = append(peers, &View{Source: path, Report: report})
	}
	return peers, nil
}

// join returns a judge of the members with their peers. It refuses if a peer was
// running or is damaged, or if any have diverged.
func (peers Peers) join(members []*datadir.Member) (*judge, error) {
	var views []*View
	for _, m := range members {
		report, err := NewReport(m)
		if err != nil {
			return nil, err
		}
		views = append(views, &View{Source: m.Path, Report: report, files: m})
	}
	for _, peer := range peers {
		switch own := slices.ContainsFunc(members, func(m *datadir.Member) bool { return m.ID() == peer.id() && m.ClusterID() == value(peer.ClusterID) }); {
		case own: // so that one list of reports serves on every host
		case peer.Running:
			return nil, change.Refuse("%s was running when its report was made; stop it, and make the report again", peer.label())
		case !peer.sound():
			return nil, change.Refuse("%s is damaged (%s); repair it, or remove it from the cluster", peer.label(), peer.damage()[0].ID)
		default:
			views = append(views, peer)
		}
	}
	if err := addDigests(views); err != nil {
		return nil, err
	}
	j := newJudge(views)
	if err := j.compareAll(context.Background()); err != nil {
		return nil, err
	}
	if j.diverged {
		return nil, change.Refuse("nothing was changed, as the members have diverged. %s %s", j.findings.Errors()[0].Message, j.findings.Errors()[0].Remedy)
	}
	return j, nil
}

// noteUncompared keeps a plan from passing for more thoroughly checked than it is.
func (j *judge) noteUncompared(plans []*change.Plan) {
	for _, f := range j.findings {
		if n := len(plans); n > 0 && f.ID == NotCompared {
			plans[n-1].Notes = append(plans[n-1].Notes, f.Message)
		}
	}
}

func (peers Peers) ids() (ids []snapdb.ID) {
	for _, peer := range peers {
		ids = append(ids, peer.id())
	}
	return ids
}

// guard makes a request count the peers as given, and hold its plans against them.
func (peers Peers) guard(request *change.Request, obstacle func(peer *View) string) {
	request.Peers = peers.ids()
	request.Vet = func(plans []*change.Plan) error {
		var members []*datadir.Member
		for _, plan := range plans {
			members = append(members, plan.Member)
		}
		if len(members)+len(peers) == 1 {
			return nil
		}
		j, err := peers.join(members)
		if err != nil {
			return err
		}
		for _, peer := range peers {
			if why := obstacle(peer); why != "" && slices.Contains(j.own, peer) {
				return change.Refuse("nothing was changed, as the same cannot be done on %s: %s", peer.label(), why)
			}
		}
		j.noteUncompared(plans)
		return nil
	}
}

// GuardDowngrade makes a request refuse unless every member can be downgraded.
func (peers Peers) GuardDowngrade(request *change.Request, target release.Target) {
	peers.guard(request, func(peer *View) string {
		switch verdict, known := peer.verdictFor(target.Version); {
		case !known:
			return "its report has no verdict for etcd " + target.String()
		case verdict.Verdict != downgrade.OK:
			return verdict.Obstacle
		}
		return ""
	})
}

// GuardUndo makes a request refuse if a peer can no longer undo its change.
func (peers Peers) GuardUndo(request *change.Request) {
	peers.guard(request, func(peer *View) string {
		if change := value(peer.LastChange); change.Obstacle != "" {
			return fmt.Sprintf("by its report, the %s cannot be undone (%s). If the report is older than this change, save it again", change.Command, change.Obstacle)
		}
		return ""
	})
	vet := request.Vet
	request.Vet = func(plans []*change.Plan) error {
		// Undoing a repair goes back to damage, and concerns no other member.
		if !slices.ContainsFunc(plans, func(p *change.Plan) bool { return p.Clusterwide }) {
			return nil
		}
		return vet(plans)
	}
}
