package datadir

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
)

// Pack writes the member's files as a tar archive, damage included. Of a running member it writes the moment that was read.
func (m *Member) Pack(w io.Writer) error {
	if m.Moving {
		return fmt.Errorf("%s is running, and its host has no room for a copy of the db; set TMPDIR there", m.Path)
	}
	p := &packer{Member: m, archive: tar.NewWriter(w)}
	for _, file := range slices.Concat(m.Snaps, m.SnapDBs, m.Leftovers) {
		p.addFile(file)
	}
	if m.Running && m.Backend != nil && m.Backend.DB != nil {
		p.add(m.DB, m.Backend.DB.Size, func(w io.Writer) error { return m.Backend.DB.CopyTo(w, nil) })
	} else if m.DB != "" {
		p.addFile(m.DB)
	}
	for i, segment := range m.Segments {
		if m.Running {
			end := m.Log.Segments[i].End
			p.add(segment.Path, end, func(w io.Writer) error { return m.Log.CopySegment(w, i, 0, end) })
		} else {
			p.addFile(segment.Path)
		}
	}
	if p.err != nil {
		return p.err
	}
	return p.archive.Close()
}

// packer keeps its first error, and adds nothing after that.
type packer struct {
	*Member
	archive *tar.Writer
	err     error
}

func (p *packer) add(file string, size int64, content func(io.Writer) error) {
	name := path.Join("member", "snap", filepath.Base(file))
	switch {
	case p.Form != Directory:
		name = filepath.Base(file)
	case filepath.Dir(file) == filepath.Clean(p.WALDir):
		name = path.Join("member", "wal", filepath.Base(file))
	}
	if p.err == nil {
		p.err = p.archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: size})
	}
	if p.err == nil {
		p.err = content(p.archive)
	}
}

func (p *packer) addFile(name string) {
	file, err := os.Open(name)
	if wasPurged := errors.Is(err, fs.ErrNotExist); wasPurged || p.err != nil {
		return
	} else if p.err = err; err != nil {
		return
	}
	defer file.Close()
	info, err := file.Stat()
	if p.err = err; err == nil {
		p.add(name, info.Size(), func(w io.Writer) error {
			_, err := io.CopyN(w, file, info.Size())
			return err
		})
	}
}
