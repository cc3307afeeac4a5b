package disaster

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// startLimit is how long a server gets before it counts as hung.
const startLimit = 30 * time.Second

// contentDigest is the same for files that differ only in the layout of a sound
// db. Many disasters are mended to the same content, and one server judges them all.
type contentDigest [sha256.Size]byte

type served struct {
	state etcdtest.State
	err   error
}

// Serve returns what the scene's release serves on a copy of the files, or why it does not.
func (s *Scene) Serve(t etcdtest.T, files Files) (etcdtest.State, error) {
	l := s.life
	sum := sha256.New()
	digestDB(t, sum, dbPath(files.Dir))
	others := slices.Concat(
		glob(t, cmp.Or(files.WALDir, walPath(files.Dir)), "*.wal"),
		glob(t, files.Dir, "member", "snap", "*.snap*"),
	)
	for _, path := range others {
		fmt.Fprintf(sum, "%s %x\n", filepath.Base(path), sha256.Sum256(readFile(t, path)))
	}
	return l.serveOnce(sum, func(t etcdtest.T) *etcdtest.Member {
		copied := files.Copy(t)
		m := l.cluster.Members[0].At(t, copied.Dir)
		m.WALDir = copied.WALDir
		return m
	})
}

// ServeBackup returns what the scene's release serves once the backup is restored.
func (s *Scene) ServeBackup(t etcdtest.T, backup string) (etcdtest.Data, error) {
	l := s.life
	// The restore checks the hash, which the rows do not cover.
	if !hasSoundHash(backup) {
		return etcdtest.Data{}, errors.New("the backup lacks a matching hash")
	}
	sum := sha256.New()
	fmt.Fprintln(sum, "backup")
	digestDB(t, sum, backup)
	state, err := l.serveOnce(sum, func(t etcdtest.T) *etcdtest.Member {
		m := l.cluster.Members[0].At(t, filepath.Join(t.TempDir(), "restored"))
		l.restore(t, m, backup, newToken)
		return m
	})
	return state.Data, err
}

func (l *Life) serveOnce(sum hash.Hash, prepare func(etcdtest.T) *etcdtest.Member) (etcdtest.State, error) {
	digest := contentDigest(sum.Sum(nil))
	result, known := l.served[digest]
	if known {
		return result.state, result.err
	}
	result.err = etcdtest.Trial(func(t etcdtest.T) {
		m := prepare(t)
		m.Launch(l.release)
		if fate := m.Await(startLimit); fate != etcdtest.Serves {
			t.Fatalf("etcd %s:\n%s", fate, m.LogTail())
		}
		result.state = m.State()
		// One attempt: a server whose db is ahead of its log drops writes until the log catches up.
		if err := putOf("/written-afterwards").Within(startLimit, m.Client()); err != nil {
			t.Fatalf("etcd takes no write: %v", err)
		}
	})
	l.served[digest] = result
	return result.state, result.err
}

// newToken gives a restored cluster IDs that no life has.
const newToken = "restored"

// restore fills the data dir of a member that has none.
func (l *Life) restore(t etcdtest.T, m *etcdtest.Member, backup, token string, flags ...string) {
	args := []string{"snapshot", "restore", backup, "--data-dir", m.Dir, "--name", m.Name, "--initial-cluster-token", token,
		"--initial-cluster", m.Name + "=" + m.PeerURL, "--initial-advertise-peer-urls", m.PeerURL}
	args = append(args, flags...)
	switch l.release {
	case etcdtest.V34:
		etcdctl := filepath.Join(filepath.Dir(l.release.Binary(t)), "etcdctl")
		if output, err := exec.Command(etcdctl, args...).CombinedOutput(); err != nil {
			t.Fatalf("etcdctl %q: %v\n%s", args, err, output)
		}
	case etcdtest.V359:
		etcdtest.V35.Etcdutl(t, args...)
	default:
		l.release.Etcdutl(t, args...)
	}
}

// doesHarm reports whether etcd would not serve what clients last saw.
func (s *Scene) doesHarm(t etcdtest.T) bool {
	if cannotBeOpened(t, dbPath(s.Dir)) {
		return true
	}
	got, err := s.Serve(t, s.Files)
	return err != nil || !reflect.DeepEqual(got, s.Want)
}

// cannotBeOpened spares a server where bbolt is sure to fail: it walks every
// page at the start, to find the free ones.
func cannotBeOpened(t etcdtest.T, path string) bool {
	db, err := snapdb.Open(path)
	if err != nil {
		return errors.As(err, new(*snapdb.MetaError))
	}
	defer db.Close()
	survey, err := db.Survey(func(snapdb.Bucket, *snapdb.Item) error { return nil })
	must(t, err)
	fatal := []snapdb.PageFault{snapdb.WrongPage, snapdb.BeyondFile, snapdb.ReachedTwice}
	return slices.ContainsFunc(survey.Damage, func(e *snapdb.PageError) bool { return slices.Contains(fatal, e.Fault) })
}

// digestDB adds the rows of a sound db, and the bytes of any other.
func digestDB(t etcdtest.T, sum hash.Hash, path string) {
	if digestRows(t, sum, path) {
		return
	}
	content, err := os.ReadFile(path)
	if !os.IsNotExist(err) {
		must(t, err)
	}
	fmt.Fprintf(sum, "bytes %x\n", sha256.Sum256(content))
}

// digestRows reports whether the rows are all that matters of the db.
func digestRows(t etcdtest.T, sum hash.Hash, path string) bool {
	db, err := snapdb.Open(path)
	if err != nil {
		return false
	}
	defer db.Close()
	survey, err := db.Survey(func(bucket snapdb.Bucket, item *snapdb.Item) error {
		fmt.Fprintf(sum, "%s %x %d\n", bucket, item.Key, len(item.Value))
		_, err := sum.Write(item.Value)
		return err
	})
	must(t, err)
	for _, usage := range survey.Buckets {
		fmt.Fprintln(sum, usage.Bucket)
	}
	return survey.DamageCount == 0 && isSound(survey.Freelist)
}

func isSound(list *snapdb.Freelist) bool {
	if list == nil {
		return true
	}
	return list.Unreadable == "" && len(list.InUse)+len(list.Repeated)+len(list.Invalid) == 0
}

func hasSoundHash(backup string) bool {
	db, err := snapdb.Open(backup)
	if err != nil {
		return false
	}
	defer db.Close()
	matches, err := db.TrailerMatches()
	return err == nil && matches
}
