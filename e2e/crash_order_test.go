package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// A power loss keeps only what was synced. So each file is synced before its
// rename, each folder before the next step, and the journal before all steps.
const (
	wantChangeOrder = `
mkdir etcdmend
syncdir .
mkdir etcdmend/N
syncdir etcdmend
create etcdmend/N/change.json.etcdmend
write etcdmend/N/change.json.etcdmend
sync etcdmend/N/change.json.etcdmend
rename etcdmend/N/change.json
syncdir etcdmend/N
create member/snap/N.snap.etcdmend
write member/snap/N.snap.etcdmend
sync member/snap/N.snap.etcdmend
create etcdmend/N/snap-db
write etcdmend/N/snap-db
sync etcdmend/N/snap-db
link member/snap/db.etcdmend
sync member/snap/db.etcdmend
create member/wal/N.wal.etcdmend
write member/wal/N.wal.etcdmend
sync member/wal/N.wal.etcdmend
syncdir etcdmend/N
syncdir member/snap
syncdir member/wal
create etcdmend/N/change.json.etcdmend
write etcdmend/N/change.json.etcdmend
sync etcdmend/N/change.json.etcdmend
rename etcdmend/N/change.json
syncdir etcdmend/N
rename member/snap/N.snap
syncdir member/snap
truncate member/snap/db
rename member/snap/db
syncdir member/snap
rename member/wal/N.wal
syncdir member/wal
create etcdmend/N/change.json.etcdmend
write etcdmend/N/change.json.etcdmend
sync etcdmend/N/change.json.etcdmend
rename etcdmend/N/change.json
syncdir etcdmend/N`
	wantUndoOrder = `
create etcdmend/N/change.json.etcdmend
write etcdmend/N/change.json.etcdmend
sync etcdmend/N/change.json.etcdmend
rename etcdmend/N/change.json
syncdir etcdmend/N
remove member/wal/N.wal
syncdir member/wal
create member/snap/db.etcdmend
write member/snap/db.etcdmend
sync member/snap/db.etcdmend
truncate member/snap/db
rename member/snap/db
syncdir member/snap
remove member/snap/N.snap
syncdir member/snap
remove etcdmend/N/change.json
syncdir etcdmend/N
remove etcdmend/N
remove etcdmend`
)

func TestOrderOfWritesAndSyncs(t *testing.T) {
	t.Parallel()
	r := rehearse(t, replayPlan)
	numbered := regexp.MustCompile(`[0-9a-f]+-[0-9a-f]{6,}`)
	for i, want := range []string{wantChangeOrder, wantUndoOrder} {
		var got []string
		for _, write := range r.legs()[i].writes {
			got = append(got, write.op+" "+numbered.ReplaceAllString(write.path, "N"))
		}
		if diff := cmp.Diff(strings.Split(strings.TrimSpace(want), "\n"), got); diff != "" {
			t.Errorf("%s writes in another order (-want +got):\n%s", r.legs()[i].command[0], diff)
		}
	}
}
