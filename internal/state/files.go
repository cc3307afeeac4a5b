package state

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/internal/text"
)

// OpenError names the path that could not be opened, of the several that an input may have.
type OpenError struct {
	Path string
	Err  error
}

func (e *OpenError) Error() string { return e.Err.Error() }

func (e *OpenError) Unwrap() error { return e.Err }

// Expand replaces each folder of backups with its files. note, which may be nil, is told of the deltas, which cannot be used.
func Expand(paths []string, note func(string)) (files []string, unread Unread) {
	for _, path := range paths {
		backups, deltas := datadir.BackupsAndDeltas(path)
		if backups == nil {
			backups = []string{path}
		}
		files, unread.Deltas = append(files, backups...), append(unread.Deltas, deltas...)
		if len(deltas) > 0 && note != nil {
			note(fmt.Sprintf("not read: %s of Gardener, up to %s. Only its own restore applies the writes since the last full backup",
				text.Count(len(deltas), "delta snapshot"), deltas[len(deltas)-1]))
		}
	}
	return files, unread
}

func (in *Input) openMember(ctx context.Context, path string) (err error) {
	if !repo.Is(path) {
		in.Member, err = in.openFiles(ctx, path, in.options.Files)
		return err
	}
	if in.window, err = in.fetch(ctx, path, in.options.want()); err != nil {
		return err
	}
	in.Member = in.window.Member
	return in.keepWindow(ctx, in.window)
}

func (in *Input) openSources(ctx context.Context) error {
	files := in.options.Files
	shared := datadir.Options{Live: true, Stdin: files.Stdin, UnpackedSize: files.UnpackedSize}
	paths, unread := Expand(in.options.From, in.options.Note)
	in.Unread.Deltas = append(in.Unread.Deltas, unread.Deltas...)
	for _, path := range paths {
		shared.WALDir = in.options.WALDirs[path]
		isWhole, err := in.addSource(ctx, path, shared)
		if slices.Contains(in.options.From, path) {
			if err != nil {
				return err
			}
			continue
		}
		if err != nil && in.options.LeftOut != nil {
			in.options.LeftOut(err)
		}
		if !isWhole {
			in.Unread.Paths = append(in.Unread.Paths, path)
		}
	}
	return ctx.Err()
}

// addSource reports whether it could be read to its end.
func (in *Input) addSource(ctx context.Context, path string, options datadir.Options) (isWhole bool, err error) {
	if repo.Is(path) {
		err = in.addRepo(ctx, path)
		return err == nil, err
	}
	m, err := in.openFiles(ctx, path, options)
	if err != nil {
		return false, err
	}
	in.Sources = append(in.Sources, m)
	return !HidesItsEnd(m), nil
}

func (in *Input) openFiles(ctx context.Context, path string, options datadir.Options) (*datadir.Member, error) {
	m, err := in.openHereOrFar(ctx, path, options)
	if err != nil {
		return nil, &OpenError{path, err}
	}
	m = m.WithContext(ctx)
	in.opened = append(in.opened, m)
	if in.options.Spoiled == nil {
		return m, nil
	}
	fails, err := failsHash(m)
	if err != nil {
		return nil, err
	}
	if fails {
		in.options.Spoiled(m.Path)
	}
	return m, nil
}

func (in *Input) openHereOrFar(ctx context.Context, path string, options datadir.Options) (*datadir.Member, error) {
	if in.options.Fetch == nil {
		return datadir.OpenContext(ctx, path, options)
	}
	switch stream, err := in.options.Fetch(ctx, path, options.WALDir); {
	case err != nil:
		return nil, err
	case stream == nil:
		return datadir.OpenContext(ctx, path, options)
	default:
		defer stream.Close()
		return datadir.OpenStream(ctx, path, stream)
	}
}

// failsHash reports a backup whose SHA-256 does not match. It reads the backup whole.
func failsHash(m *datadir.Member) (bool, error) {
	if m.Form != datadir.BackendFile || m.Backend.DB == nil || !m.Backend.DB.HasTrailer {
		return false, nil
	}
	matches, err := m.Backend.DB.TrailerMatches()
	return !matches, err
}
