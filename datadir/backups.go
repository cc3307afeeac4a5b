package datadir

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// besideBackups are the endings of files that people keep with their backups.
var besideBackups = []string{".sha256", ".sha256sum", ".md5", ".sig", ".asc", ".txt", ".md", ".log", ".json", ".sh"}

// Backups returns the files of a folder of backups, by name, or nil if the path is anything else.
// It also returns those that are not etcd data, as a backup may have been cut to nothing.
func Backups(path string) (files []string) {
	listed, err := os.ReadDir(path)
	if err != nil || isDir(filepath.Join(path, "member")) || isMemberDir(path) {
		return nil
	}
	hasBackup := false
	for _, entry := range listed {
		name, file := entry.Name(), filepath.Join(path, entry.Name())
		if name == "db" || strings.HasSuffix(name, ".wal") || isReceivedDB.MatchString(name) {
			return nil
		}
		if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() || strings.HasPrefix(name, ".") || slices.Contains(besideBackups, filepath.Ext(name)) {
			continue
		}
		layout, err := Locate(file, "")
		hasBackup = hasBackup || errors.Is(err, errArchive) || (err == nil && layout.Form == BackendFile)
		files = append(files, file)
	}
	if !hasBackup {
		return nil
	}
	return files
}

var isReceivedDB = regexp.MustCompile(`^[0-9a-f]{16}\.snap\.db$`)
