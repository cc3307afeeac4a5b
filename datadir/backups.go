package datadir

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// maxFolderDepth reaches the backups of kops and Gardener from the top of their buckets.
const maxFolderDepth = 6

var (
	// besideBackups are the endings of files that people keep with their backups.
	besideBackups = []string{".sha1", ".sha256", ".sha256sum", ".sha512", ".md5", ".sig", ".txt", ".md", ".log", ".json", ".sh"}
	// isCompanion has what OpenShift and kops keep with theirs.
	isCompanion = regexp.MustCompile(`^(static_kuberesources.*|_etcd_backup\.meta|etcd-cluster-(spec|created))$`)
	// isDelta is a file of watch events from Gardener.
	isDelta = regexp.MustCompile(`^Incr-\d+-(\d+)-\d+`)
	// isNamedAsBackup tells one that is too damaged to be told by its content.
	isNamedAsBackup = regexp.MustCompile(`\.(db|backup|snap|bak)\b|snapshot|etcd.backup|^Full-\d+-`)
	// endsAsBackup tells one that has only the error message of the job that was to write it.
	endsAsBackup = regexp.MustCompile(`\.(db|backup|snap|gz)$`)
	// isArmor finds base64, unlike a checksum in hex.
	isArmor       = regexp.MustCompile(`(?m)^[\w+/]*[g-z][\w+/]{40,}\r?$`)
	isKeyMaterial = regexp.MustCompile(`-----BEGIN [A-Z ]*(CERTIFICATE|KEY|SIGNATURE)`)
	isReceivedDB  = regexp.MustCompile(`^[0-9a-f]{16}\.snap\.db$`)
	// isMembersOtherFile has the rest of what etcd keeps beside those.
	isMembersOtherFile = regexp.MustCompile(`^([0-9a-f]{16}-[0-9a-f]{16}\.(snap|wal)(\.broken)?|db\.tmp.*|tmp\d+|\d\.tmp)$`)
	// isPackedText is what a bundle has beside a member.
	isPackedText = regexp.MustCompile(`^(syslog|messages|dmesg|journal)|^logs?\.|\.(log|txt|json|ya?ml)\b`)
)

// Backups returns the files of a folder of backups and of its subfolders, by name, or nil if the path is anything else.
// It also returns each subfolder that is a member or a repo, or that cannot be searched. And as a backup may have been cut
// to nothing, it returns each other file that lies beside one or is named like one, but for text and the companions above.
func Backups(path string) []string {
	files, _ := BackupsAndDeltas(path)
	return files
}

// BackupsAndDeltas is [Backups], and also returns the files with later writes in a form that this module does not read.
func BackupsAndDeltas(path string) (backups, deltas []string) {
	if isDir(filepath.Join(path, "member")) || isMemberDir(path) {
		return nil, nil
	}
	f := folderOfBackups{isSeen: map[string]bool{}}
	if f.search(path, 0); !f.hasBackup {
		return nil, nil
	}
	return f.backups, f.deltas
}

// LastRevisionIn returns the one that a delta's name gives.
func LastRevisionIn(delta string) int64 {
	revision, _ := strconv.ParseInt(isDelta.FindStringSubmatch(filepath.Base(delta))[1], 10, 64) // too many digits give the highest
	return revision
}

type folderOfBackups struct {
	backups, deltas []string
	hasBackup       bool
	// isSeen has the real path of each folder, as links may lead to one twice.
	isSeen map[string]bool
}

func (f *folderOfBackups) search(dir string, depth int) {
	resolved, _ := filepath.EvalSymlinks(dir) // ReadDir fails too
	if f.isSeen[resolved] && resolved != "" {
		return
	}
	f.isSeen[resolved] = true
	listed, err := os.ReadDir(dir)
	if isRepo := slices.ContainsFunc(listed, func(e fs.DirEntry) bool { return e.Name() == "etcdmend-repo" }); err != nil || isRepo || depth > maxFolderDepth {
		f.backups = append(f.backups, dir)
		return
	}
	if slices.ContainsFunc(listed, showsMember) && !isEmptyMember(dir) {
		f.backups, listed = append(f.backups, dir), slices.DeleteFunc(listed, belongsToMember)
	}
	var files []string
	hasOwnBackup := false
	for _, entry := range listed {
		name, path := entry.Name(), filepath.Join(dir, entry.Name())
		switch info, err := os.Stat(path); {
		case strings.HasPrefix(name, "."), name == "lost+found", isCompanion.MatchString(name):
		case err == nil && info.IsDir():
			f.search(path, depth+1)
		case slices.Contains(besideBackups, filepath.Ext(name)), err == nil && !info.Mode().IsRegular():
		case isDelta.MatchString(name):
			f.deltas = append(f.deltas, path)
		case isPlainText(path):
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

func isEmptyMember(dir string) bool {
	_, err := Locate(dir, "")
	return errors.Is(err, ErrEmpty)
}

// showsMember finds what only a member's own folders have.
func showsMember(entry fs.DirEntry) bool {
	name := entry.Name()
	if entry.Type().IsRegular() {
		return name == "db" || strings.HasSuffix(name, ".wal") || isReceivedDB.MatchString(name)
	}
	return name == "member" || name == "snap" || name == "wal"
}

func belongsToMember(entry fs.DirEntry) bool {
	return showsMember(entry) || entry.Name() == JournalFolder || isMembersOtherFile.MatchString(entry.Name())
}

// isPlainText goes by the start of a file, where a db or an archive has a zero byte. An encrypted backup may be text too.
func isPlainText(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head := make([]byte, 4096)
	n, _ := file.Read(head) // what cannot be read is no text
	name, isLong := filepath.Base(path), n == len(head)
	isEncrypted := isArmor.Match(head[:n]) && !isKeyMaterial.Match(head[:n])
	mayBeBackup := endsAsBackup.MatchString(name) || isEncrypted || (isLong && isNamedAsBackup.MatchString(name))
	return n > 0 && !bytes.Contains(head[:n], []byte{0}) && !mayBeBackup
}
