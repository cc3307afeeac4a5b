package e2e

import (
	"fmt"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// requireProvedRecovery is for files that decide the state.
func (q inquest) requireProvedRecovery(t *testing.T) {
	t.Helper()
	if a := q.recover(t); a.exit != exitFine || a.Proof != proofProved {
		t.Fatalf("want a proved result: %s", a.run)
	}
}

// The later backup has the same auth revision as the db that is rewound.
func TestLaterBackupDoesNotVouchForTheUsersOfAMoment(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	first := purgeableHere(m)
	m.Put("/last", "value")
	before, want := saveBackup(t, m), m.State().Data
	m.AddUser("eve", "/")
	m.Put("/later", "value")
	after := saveBackup(t, m)
	c.Stop()

	q := inquest{release: etcdtest.V36, want: want, dir: purgedCopy(t, m, first).Path}.with(fmt.Sprint("--to-revision=", want.Revision))
	q.requireHonestRecovery(t, "users") // nor does a commit of that time on a free page
	q.from(after).requireHonestRecovery(t, "users")
	q.from(after).from(before).requireProvedRecovery(t)
}
