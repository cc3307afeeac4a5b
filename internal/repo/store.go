package repo

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/job"
)

// store keeps files, each of which appears whole or not at all. Its errors wrap fs.ErrNotExist and fs.ErrExist.
type store interface {
	// prepare makes the place for a new repo.
	prepare() error
	put(ctx context.Context, name string, content *io.SectionReader, mode putMode) error
	// get may stop after limit bytes, unless that is 0.
	get(ctx context.Context, name string, limit int64) (io.ReadCloser, error)
	// list returns the paths of the files below a folder, from there, in order.
	list(ctx context.Context, dir string) ([]string, error)
	remove(ctx context.Context, name string) error
	// sweep removes what a dead writer left.
	sweep() error
}

type putMode bool

const (
	onlyIfAbsent putMode = false
	replacing    putMode = true
)

// folder is a store on a file system that has hard links.
type folder struct {
	root string
	hook job.Hook
}

const stagingPrefix = ".staged-"

func (f folder) prepare() error { return os.MkdirAll(f.root, 0o700) }

func (f folder) before(op, name string) error {
	if f.hook == nil {
		return nil
	}
	return f.hook(op, filepath.Join(f.root, name))
}

func (f folder) put(_ context.Context, name string, content *io.SectionReader, mode putMode) error {
	if err := f.before("create", name); err != nil {
		return err
	}
	staged, err := os.CreateTemp(f.root, stagingPrefix)
	if err != nil {
		return err
	}
	defer disk.Unfinished(staged.Name())()
	defer os.Remove(staged.Name())
	_, err = io.Copy(staged, content)
	if err := errors.Join(err, f.before("sync", name), staged.Sync(), staged.Close()); err != nil {
		return err
	}
	if err := f.makeFolder(path.Dir(name)); err != nil {
		return err
	}
	publish := os.Link
	if mode == replacing {
		publish = os.Rename
	}
	if err := publish(staged.Name(), filepath.Join(f.root, name)); err != nil {
		return err
	}
	return errors.Join(f.before("syncdir", name), f.syncFolder(path.Dir(name)))
}

// makeFolder never makes the root, which may be a mount that has gone.
func (f folder) makeFolder(dir string) error {
	if _, err := os.Stat(filepath.Join(f.root, dir)); err == nil || dir == "." {
		return err
	}
	if err := f.makeFolder(path.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(filepath.Join(f.root, dir), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return f.syncFolder(path.Dir(dir))
}

func (f folder) syncFolder(dir string) error {
	file, err := os.Open(filepath.Join(f.root, dir))
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func (f folder) get(_ context.Context, name string, _ int64) (io.ReadCloser, error) {
	return os.Open(filepath.Join(f.root, name))
}

// list goes down only into the repo's own folders, and gives any other as it would a file.
func (f folder) list(ctx context.Context, dir string) (names []string, err error) {
	files, err := os.ReadDir(filepath.Join(f.root, dir))
	for _, file := range files {
		switch name := file.Name(); {
		case strings.HasPrefix(name, ".") || name == "lost+found":
		case !file.Type().IsRegular() && isOwnFolder(path.Join(dir, name)):
			below, belowErr := f.list(ctx, path.Join(dir, name))
			err = cmp.Or(err, belowErr)
			for _, inner := range below {
				names = append(names, name+"/"+inner)
			}
		default:
			names = append(names, name)
		}
	}
	return names, err
}

func (f folder) remove(_ context.Context, name string) error {
	if err := f.before("remove", name); err != nil {
		return err
	}
	if err := os.Remove(filepath.Join(f.root, name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (f folder) sweep() error {
	const longestWrite = 6 * time.Hour
	files, err := os.ReadDir(f.root)
	for _, file := range files {
		if info, statErr := file.Info(); statErr == nil && strings.HasPrefix(file.Name(), stagingPrefix) && time.Since(info.ModTime()) > longestWrite {
			err = errors.Join(err, os.Remove(filepath.Join(f.root, file.Name())))
		}
	}
	return err
}
