package repair

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
)

// revisionMargin is what etcd's guide adds to the revision on a restore: a week
// of 1,500 writes a second, for those that the files do not show.
const revisionMargin = 1_000_000_000

// planRestore sets the command that makes a cluster of one from the backup.
func (r *recovery) planRestore(source *datadir.Member) {
	file := cmp.Or(r.Recovered.Output, "FILE") // a dry run need not name one
	args := []string{release.RestoreTool(source.LastRelease()), "snapshot", "restore", file, "--data-dir", file + ".restored"}
	if source.GivenWALDir != "" {
		walDir := file + ".restored-wal"
		args = append(args, "--wal-dir", walDir)
		r.Notes = append(r.Notes, fmt.Sprintf("After the restore, start etcd with --wal-dir %s. With the old WAL in %s it would apply that log again, on top of the backup.",
			text.Shell(walDir), text.Shell(source.GivenWALDir)))
	}
	if source.Log != nil {
		self := r.member.ClusterAt(r.member.Committed()).Roster.Members[r.member.ID()]
		if urls := text.URLs(self.PeerURLs); self.Name != "" && len(urls) > 0 {
			args = append(args, "--name", self.Name, "--initial-cluster", self.Name+"="+strings.Join(urls, ","+self.Name+"="),
				"--initial-advertise-peer-urls", strings.Join(urls, ","))
		}
	}
	r.Restore = append(args, "--bump-revision", fmt.Sprint(r.highestSeen(source)-r.Revision+revisionMargin), "--mark-compacted")
}

// highestSeen is a revision that no client has seen the like of, as each entry makes at most one.
func (r *recovery) highestSeen(source *datadir.Member) int64 {
	own := source.Current().Backend
	seen := max(own.Revision, r.Revision)
	if source.Log != nil {
		seen += int64(source.Log.Last() - min(own.ConsistentIndex, source.Log.Last()))
	}
	return seen
}
