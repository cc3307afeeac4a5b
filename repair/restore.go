package repair

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/change/newdir"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// planRestore works out the revision that a restored cluster must start at, and etcdutl's command for it.
func (r *recovery) planRestore() error {
	highest := max(r.HighestRevision, r.Revision)
	for _, m := range append(slices.Clone(r.From), r.source) {
		own, err := proof.HighestRevision(m)
		if err != nil {
			return err
		}
		highest = max(highest, own)
	}
	if r.Bump {
		r.BumpedTo = newdir.RevisionAfter(highest)
	}
	roster := r.member.ClusterAt(r.member.Committed()).Roster
	r.Members, r.Restore = roster.List(), []string{}
	// Without a name and an address, etcdutl would make a member at localhost that no other can join.
	candidates := append([]snapdb.Member{roster.Members[r.member.ID()]}, r.Members...)
	i := slices.IndexFunc(candidates, func(m snapdb.Member) bool { return m.Name != "" && len(m.PeerURLs) > 0 })
	if i < 0 {
		return nil
	}
	name, urls := candidates[i].Name, text.URLs(candidates[i].PeerURLs)
	file := cmp.Or(r.Recovered.Output, "FILE") // a dry run need not name one
	r.Restore = []string{release.RestoreTool(r.source.LastRelease()), "snapshot", "restore", file, "--data-dir", file + ".restored"}
	if r.source.GivenWALDir != "" {
		r.Restore = append(r.Restore, "--wal-dir", file+".restored-wal")
	}
	r.Restore = append(r.Restore, "--name", name, "--initial-cluster", name+"="+strings.Join(urls, ","+name+"="), "--initial-advertise-peer-urls", strings.Join(urls, ","))
	if !r.Bump {
		r.Restore = append(r.Restore, "--bump-revision", fmt.Sprint(highest-r.Revision+newdir.Margin), "--mark-compacted")
	}
	return nil
}
