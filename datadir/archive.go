package datadir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/progress"
)

const stdinPath = "-"

var errArchive = errors.New("is an archive or a pipe, which cannot be changed; unpack it first")

// unpack extracts an archive to a temporary folder, and locates the
// one member or file in it.
func (l *Layout) unpack(ctx context.Context, archive string, options Options) (err error) {
	if l.unpacked, err = disk.MakeTemp(); err != nil {
		return err
	}
	defer progress.Begin(ctx, "unpacking", 0)()
	u := newUnpacker(ctx, l.unpacked, options.UnpackedSize)
	for dest := l.unpacked; ; {
		if archive == stdinPath && options.Stdin != nil {
			err = u.pipe(options.Stdin, dest)
		} else {
			err = u.file(archive, dest)
		}
		if err != nil {
			return fmt.Errorf("unpack %s: %w", l.Path, err)
		}
		found, err := l.findIn(dest)
		if err != nil {
			return err
		}
		if err = l.locate(found); !errors.Is(err, errArchive) {
			return err
		}
		archive, dest = found, found+"!"
	}
}

// findIn returns the one thing below dir that is etcd data or an archive.
func (l *Layout) findIn(dir string) (string, error) {
	// Beside a member only another member or a backup counts, as a bundle of logs has other archives too.
	var wholes, others []string
	hasMember := false
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		probe, err := Locate(path, "")
		switch {
		case entry.Name() == "__MACOSX":
			return fs.SkipDir
		case entry.IsDir() && err == nil && probe.isWrapper(): // the folder in it is all that was packed
		case entry.IsDir() && err == nil && probe.holdsMember():
			wholes, hasMember = append(wholes, path), true
			return fs.SkipDir
		case entry.IsDir():
		case err == nil && probe.Form == BackendFile, errors.Is(err, errArchive) && !isPackedText.MatchString(entry.Name()) && !isCompanion.MatchString(entry.Name()):
			wholes = append(wholes, path)
		case err == nil, errors.Is(err, errArchive):
			others = append(others, path)
		}
		return nil
	})
	if !hasMember {
		wholes = append(wholes, others...)
	}
	switch {
	case err != nil:
		return "", err
	case len(wholes) == 0:
		return "", fmt.Errorf("%s %w: the archive has no data dir, backup, WAL or snapshot", l.Path, ErrNotEtcd)
	case len(wholes) > 1:
		return "", fmt.Errorf("%s holds more than one member or backup (%s, %s); unpack it and name one",
			l.Path, text.Word(l.Display(wholes[0])), text.Word(l.Display(wholes[1])))
	}
	return wholes[0], nil
}

// holdsMember reports a folder whose files belong together, unlike a folder around one backup.
func (l *Layout) holdsMember() bool {
	severalFiles := len(l.Segments)+len(l.Snaps)+len(l.SnapDBs) > 1
	dbWithSnap := l.DB != "" && len(l.Snaps) > 0
	return l.Form == Directory || severalFiles || dbWithSnap
}

// isWrapper reports a folder that holds a wal or a snap folder, and is not known to
// have lost the other.
func (l *Layout) isWrapper() bool {
	return filepath.Base(l.Path) != "member" && l.WALDir == filepath.Join(l.Path, "wal") && isDir(l.WALDir) != isDir(l.SnapDir)
}
