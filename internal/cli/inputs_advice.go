package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
)

// withInputAdvice adds to an error from package state what the user can do about it.
func withInputAdvice(err error) error {
	unopened, isUnopened := errors.AsType[*state.OpenError](err)
	outside, isOutside := errors.AsType[*clock.OutOfReach](err)
	switch {
	case isUnopened:
		return withPathAdvice(unopened.Path, unopened.Err)
	case errors.Is(err, repo.ErrEncrypted):
		return fmt.Errorf("%w; give its file with --identity", err)
	case errors.Is(err, state.ErrUnreachable):
		return problem(err.Error() + ". --from takes an earlier backup, and `etcdmend history --values` shows the writes that are left")
	case errors.As(err, new(*state.HoleError)):
		return problem(err.Error() + "; to take that one, name its index")
	case errors.As(err, new(*state.OtherHistoryError)):
		return problem(err.Error() + "; to read that time from it, give it alone")
	case errors.Is(err, clock.ErrNoClock):
		return problem(err.Error() + ". Name a revision or an index instead; `etcdmend history` lists them")
	case isOutside && outside.Wanted.After(outside.Span.Latest):
		return problem(err.Error() + ". For the latest state, leave the time out")
	case isOutside:
		return problem(err.Error() + ". An earlier backup or a repo, given with --from, may reach further back")
	}
	return err
}

func withPathAdvice(path string, err error) error {
	switch {
	case errors.Is(err, datadir.ErrTooLarge):
		return fmt.Errorf("%w; if you trust it, raise --max-unpacked-size", err)
	case errors.Is(err, datadir.ErrNotEtcd) && datadir.Backups(path) != nil:
		return fmt.Errorf("%s is a folder of backups; name one of them. `etcdmend inspect` on the folder lists them", path)
	case errors.Is(err, datadir.ErrRunning):
		return fmt.Errorf("%w; stop it, or read anyway with --live", err)
	case errors.Is(err, datadir.ErrEmpty):
		return fmt.Errorf("%w. If this member of a cluster was wiped: %s", err, downgrade.RejoinWiped)
	case errors.Is(err, fs.ErrNotExist) && isRemote(path):
		return fmt.Errorf("%w; this command reads only local files, so run it on that host", err)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w; %s", err, adviceOnAccess(path))
	}
	return err
}

func adviceOnAccess(path string) string {
	if owner, exists := disk.OwnerOf(path); exists && owner.UID == os.Geteuid() {
		return fmt.Sprintf("etcd cannot open it either, if it runs as this user. As root, run: chown -R %d %s", owner.UID, text.Shell(path))
	}
	return "run as the user that etcd runs as, or as root"
}
