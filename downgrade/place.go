package downgrade

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/launch"
	"github.com/etcdmend/etcdmend/verify"
)

// Stranded finds data that a start would pass over, as etcd looks only in DIR/member. dir is the
// folder that etcd is given, or "" for that of the config, which may be nil.
func Stranded(dir string, config *launch.Config) (verify.Finding, bool) {
	configured, err := config.DataDir()
	isLostWithContainer := errors.Is(err, launch.ErrNoVolume)
	if dir == "" {
		dir = configured
	}
	if !isLostWithContainer && (err != nil || (dir != "" && isMemberFolder(filepath.Join(dir, "member")))) {
		return verify.Finding{}, false
	}
	data := findMemberFolder(append([]string{dir}, config.OtherDirs()...))
	f := verify.Finding{ID: DirElsewhere, Severity: verify.Error, Effect: verify.RunsWrong, File: data}
	switch {
	case isLostWithContainer:
		f.Message = fmt.Sprintf("etcd would start empty each time, as %v.", err)
		f.Remedy = "Make --data-dir the mountPath of a volume."
	case data == "":
		return verify.Finding{}, false
	case dir == "":
		f.Message = fmt.Sprintf("etcd would start empty. Its config file hides every other setting and names no data-dir, so etcd looks in %s in its working directory.", config.DefaultDataDir())
		f.Remedy = "Add this to the config file: data-dir: " + filepath.Dir(data)
	default:
		f.Message = fmt.Sprintf("etcd would start empty, as it looks in %s.", filepath.Join(dir, "member"))
		f.Remedy = "Give etcd " + text.Shell(filepath.Dir(data)) + " as its data dir, or move the data to where etcd looks."
		if filepath.Base(data) != "member" {
			f.Remedy = "Move the snap and wal folders to where etcd looks."
		}
	}
	if data != "" {
		f.Message += fmt.Sprintf(" The data is in %s.", data)
	}
	if isJoining := config.Value("initial-cluster-state") == "existing"; isJoining && !isLostWithContainer {
		f.Severity, f.Effect = verify.Warning, ""
		f.Remedy = "Nothing to do if this member is to join anew. Otherwise: " + f.Remedy
	}
	return f, true
}

// dirWithoutMemberFolder returns the given folder if snap and wal lie right in it, and no config names another as etcd's.
func (c *checker) dirWithoutMemberFolder() string {
	m := c.member
	configured, _ := c.options.Launch.DataDir() // Stranded deals with the error
	if !m.LacksMemberFolder() || m.Archived() || configured != "" || c.options.mayBeCopy {
		return ""
	}
	return m.Root
}

func isMemberFolder(dir string) bool {
	files := os.DirFS(dir)
	db, _ := fs.Glob(files, "snap/db") // the patterns are valid
	segments, _ := fs.Glob(files, "wal/*.wal")
	return len(db)+len(segments) > 0
}

// findMemberFolder looks where a restore or a copy leaves one. A folder of another name was set aside on purpose.
func findMemberFolder(dirs []string) string {
	for _, dir := range dirs {
		if dir == "" {
			continue
		}
		for _, pattern := range []string{".", "member", "*/member", "member/*/member"} {
			names, _ := fs.Glob(os.DirFS(dir), pattern)
			for _, name := range names {
				if found := filepath.Join(dir, name); isMemberFolder(found) {
					return found
				}
			}
		}
	}
	return ""
}
