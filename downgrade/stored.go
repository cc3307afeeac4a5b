package downgrade

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/types"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/apply"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/launch"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

// defaultQuota is etcd's limit on the db's size, where no setting gives one.
const defaultQuota = 2 << 30

// againstFiles holds the settings, which may be nil, against what a member has stored.
func againstFiles(m *datadir.Member, config *launch.Config) (findings verify.Findings) {
	tombstone := filepath.Join(m.Root, "tombstone")
	if _, err := os.Lstat(tombstone); err == nil {
		findings = append(findings, verify.Finding{
			ID: DirTombstone, Severity: verify.Error, Effect: verify.RunsWrong, File: tombstone,
			Message: "k3s or RKE2 has marked this member as removed. At its next start it moves the data dir to etcd-backup-TIME, and joins anew with no data.",
			Remedy:  "If the other servers run, just start it. If this is the last copy of the data, save it first: " + text.Command(append([]string{"recover", "--output", "recovered.db"}, m.Args()...)...),
		})
	}
	if config == nil {
		return findings
	}
	cluster := m.ClusterAt(m.Log.Last())
	self, others := cluster.Roster.Members[m.ID()], cluster.Others(m.ID())
	findings = append(findings, checkCertificates(config, self.PeerURLs, len(others))...)
	if len(others) > 0 && listensByOtherScheme(config, self.PeerURLs) {
		findings = append(findings, verify.Finding{
			ID: FlagPeerURL, Severity: verify.Error, Effect: verify.Hangs,
			Message: fmt.Sprintf("Peers dial the stored URL, %s, but listen-peer-urls has the other of http and https on that port.", strings.Join(text.URLs(self.PeerURLs), ",")),
			Remedy:  "Listen as before. To switch, stop every member and give them all to `etcdmend member update --peer-urls`.",
		})
	}
	if isOn(config.Value("force-new-cluster")) && len(others) > 0 {
		findings = append(findings, verify.Finding{
			ID: FlagForcesNewCluster, Severity: verify.Error, Effect: verify.RunsWrong,
			Message: fmt.Sprintf("With force-new-cluster, etcd drops the %s and every write that it has not seen committed. Those members stop when they next reach it.", text.Count(len(others), "other member")),
			Remedy:  "Remove the setting. If the others are lost for good, `etcdmend member remove` drops them without losing a write.",
		})
	} else if isOn(config.Value("force-new-cluster")) && hasUncommittedWrite(m) {
		findings = append(findings, verify.Finding{
			ID: FlagForcesNewCluster, Severity: verify.Error, Effect: verify.RunsWrong, Index: m.Committed() + 1,
			Message: fmt.Sprintf("With force-new-cluster, etcd drops the writes in %s, though it may have acknowledged them.", text.Span("entry", m.Committed()+1, m.Log.Last())),
			Remedy:  "Remove the setting. This member is the only one, and needs none.",
		})
	}
	advertised := config.List("initial-advertise-peer-urls")
	isKnown := len(advertised) > 0 && len(self.PeerURLs) > 0 && !config.IsUnresolved("initial-advertise-peer-urls")
	isMeant := func(other snapdb.Member) bool {
		return other.Name != "" && other.Name == config.Value("name") && other.Name != self.Name
	}
	if i := slices.IndexFunc(others, isMeant); i >= 0 {
		findings = append(findings, verify.Finding{
			ID: DirOtherMember, Severity: verify.Error, Effect: verify.RunsWrong, File: m.Root,
			Message: fmt.Sprintf("The settings are those of member %s, but these are the files of %s. etcd would run as a second %[2]s.", others[i].Name, cmp.Or(self.Name, m.ID().String())),
			Remedy:  "Put this member's own data dir back. If that is lost, move this one aside. " + RejoinWiped,
		})
	} else if isKnown && !slices.Equal(slices.Sorted(slices.Values(advertised)), slices.Sorted(slices.Values(self.PeerURLs))) {
		f := verify.Finding{ID: FlagPeerURL, Severity: verify.Warning, Message: fmt.Sprintf("The settings give the peer URL %s, but etcd reads that only at a first start. Peers dial the stored one, %s.",
			strings.Join(text.URLs(advertised), ","), strings.Join(text.URLs(self.PeerURLs), ","))}
		name := cmp.Or(self.Name, m.ID().String())
		f.Run(append([]string{"member", "update", "--peer-urls", name + "=" + strings.Join(advertised, ","+name+"=")}, m.Args()...)...)
		if len(others) > 0 {
			f.Remedy += ", with every other member after it"
			f.Command = nil
		}
		findings = append(findings, f)
	}
	quota, _ := strconv.ParseInt(config.Value("quota-backend-bytes"), 0, 64) // checkFlags reports a bad one
	if db := m.Current().Backend; db.DB != nil && quota >= 0 && len(config.Flags) > 1 && db.DB.Allocated() >= cmp.Or(quota, defaultQuota) {
		findings = append(findings, verify.Finding{
			ID: FlagQuota, Severity: verify.Warning, File: db.Path, EtcdSays: "database space exceeded",
			Message: fmt.Sprintf("The db has %s, and the quota is %s. etcd starts, but refuses writes.", text.Size(db.DB.Allocated()), text.Size(cmp.Or(quota, defaultQuota))),
			Remedy:  "Raise quota-backend-bytes, or run: " + text.Command(append([]string{"repair", "--reclaim"}, m.Args()...)...),
		})
	}
	return findings
}

// listensByOtherScheme reports whether the port of each URL has a listener, and only by another scheme. A port with none may be forwarded.
func listensByOtherScheme(config *launch.Config, peerURLs []string) bool {
	listeners, _ := types.NewURLs(config.List("listen-peer-urls")) // checkFlags reports a bad one
	dialled, _ := types.NewURLs(peerURLs)
	mayBeServed := func(u url.URL) bool {
		onPort := slices.DeleteFunc(slices.Clone(listeners), func(l url.URL) bool { return l.Port() != u.Port() })
		return len(onPort) == 0 || slices.ContainsFunc(onPort, func(l url.URL) bool { return l.Scheme == u.Scheme })
	}
	return len(dialled) > 0 && !slices.ContainsFunc(dialled, mayBeServed)
}

func (c *flagChecker) checkProbes() {
	if i := slices.IndexFunc(c.config.Probes, release.IsLivezProbe); i >= 0 && !c.target.AtLeast(release.FirstWithLivez(c.target)) {
		c.die(FlagProbe, "", "Probe /health instead, or run etcd "+release.FirstWithLivez(c.target).String()+" or later.",
			"The pod probes %s, which etcd %s does not serve. So the kubelet kills it again and again.", c.config.Probes[i], c.target)
	}
}

// hasUncommittedWrite takes a log that cannot be read to have one.
func hasUncommittedWrite(m *datadir.Member) (has bool) {
	err := model.EachEntry(m.Log, m.Committed(), m.Log.Last(), func(e *entries.Entry) { has = has || apply.ChangesData(e.Kind) || e.Kind == entries.V2 })
	return has || err != nil
}
