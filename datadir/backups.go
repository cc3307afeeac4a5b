package datadir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// maxFolderDepth reaches the backups of kops and Gardener from the top of their buckets.
const maxFolderDepth = 6

var (
	// besideBackups are the endings of files that people keep with their backups.
	besideBackups = []string{".sha256", ".sha256sum", ".md5", ".sig", ".asc", ".txt", ".md", ".log", ".json", ".sh"}
	// isCompanion has what OpenShift and kops keep with theirs.
	isCompanion = regexp.MustCompile(`^(static_kuberesources.*|_etcd_backup\.meta|etcd-cluster-(spec|created))$`)
	// isDelta is a file of watch events from Gardener.
	isDelta = regexp.MustCompile(`^Incr-\d+-\d+-\d+`)
	// isNamedAsBackup tells one that is too damaged to be told by its content.
	isNamedAsBackup = regexp.MustCompile(`\.(db|backup)\b|snapshot|^Full-\d+-`)
	isReceivedDB    = regexp.MustCompile(`^[0-9a-f]{16}\.snap\.db$`)
)

// Backups returns the files of a folder of backups and of its subfolders, by name, or nil if the path is anything else.
// It also returns those that are not etcd data, as a backup may have been cut to nothing, and each subfolder that is a member or a repo.
func Backups(path string) []string {
	files, _ := BackupsAndDeltas(path)
	return files
}

// BackupsAndDeltas is [Backups], and also returns the files with later writes in a form that this module does not read.
func BackupsAndDeltas(path string) (backups, deltas []string) {
	var f folderOfBackups
	if f.search(path, 0); !f.hasBackup {
		return nil, nil
	}
	return f.backups, f.deltas
}

type folderOfBackups struct {
	backups, deltas []string
	hasBackup       bool
}

func (f *folderOfBackups) search(dir string, depth int) {
	listed, err := os.ReadDir(dir)
	if err != nil || depth > maxFolderDepth {
		return
	}
	isDataDir := isDir(filepath.Join(dir, "member"))
	if isDataDir || isMemberDir(dir) || slices.ContainsFunc(listed, showsOtherKind) {
		if depth == 0 {
			return
		}
		// A copy of a member may be later than every backup. A data dir may also have one beside its own files.
		if f.backups = append(f.backups, dir); !isDataDir {
			return
		}
	}
	var files []string
	hasOwnBackup := false
	for _, entry := range listed {
		name, path := entry.Name(), filepath.Join(dir, entry.Name())
		switch info, err := os.Stat(path); {
		case err != nil, strings.HasPrefix(name, "."), isCompanion.MatchString(name), isDataDir && name == "member":
		case entry.IsDir():
			f.search(path, depth+1)
		case !info.Mode().IsRegular(), slices.Contains(besideBackups, filepath.Ext(name)):
		case isDelta.MatchString(name):
			f.deltas = append(f.deltas, path)
		default:
			layout, err := Locate(path, "")
			hasOwnBackup = hasOwnBackup || errors.Is(err, errArchive) || (err == nil && layout.Form == BackendFile)
			files = append(files, path)
		}
	}
	if !hasOwnBackup {
		files = slices.DeleteFunc(files, func(path string) bool { return !isNamedAsBackup.MatchString(filepath.Base(path)) })
	}
	f.backups, f.hasBackup = append(f.backups, files...), f.hasBackup || hasOwnBackup
}

// showsOtherKind finds a file that only a member's own folder has, or a repo.
func showsOtherKind(entry fs.DirEntry) bool {
	name := entry.Name()
	return name == "db" || name == "etcdmend-repo" || strings.HasSuffix(name, ".wal") || isReceivedDB.MatchString(name)
}
