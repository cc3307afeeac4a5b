package datadir

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/etcdmend/etcdmend/fixtures"
)

// packed is a file in an archive.
type packed struct {
	name    string
	content []byte
}

// packing builds archives, and fails the test if it cannot.
type packing struct{ testing.TB }

func (p packing) must(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p packing) write(w io.Writer, content []byte) {
	_, err := w.Write(content)
	p.must(err)
}

func (p packing) gzip(content []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	p.write(w, content)
	p.must(w.Close())
	return out.Bytes()
}

func (p packing) zstd(content []byte) []byte {
	w, err := zstd.NewWriter(nil)
	p.must(err)
	return w.EncodeAll(content, nil)
}

func (p packing) xz(content []byte) []byte {
	var out bytes.Buffer
	w, err := xz.NewWriter(&out)
	p.must(err)
	p.write(w, content)
	p.must(w.Close())
	return out.Bytes()
}

func (p packing) tar(files ...packed) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, file := range files {
		p.must(w.WriteHeader(&tar.Header{Name: file.name, Size: int64(len(file.content))}))
		p.write(w, file.content)
	}
	p.must(w.Close())
	return out.Bytes()
}

// tarHeader is the start of a tar file, without the content that it announces.
func (p packing) tarHeader(header tar.Header) []byte {
	var out bytes.Buffer
	p.must(tar.NewWriter(&out).WriteHeader(&header))
	return out.Bytes()
}

func (p packing) zip(files ...packed) []byte {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for _, file := range files {
		entry, err := w.Create(file.name)
		p.must(err)
		p.write(entry, file.content)
	}
	p.must(w.Close())
	return out.Bytes()
}

func (p packing) read(path string) []byte {
	content, err := os.ReadFile(path)
	p.must(err)
	return content
}

// member returns the files of a data dir, under a prefix.
func (p packing) member(prefix string) (files []packed) {
	dir := fixtures.Copy(p, "v3.6")
	paths, err := filepath.Glob(filepath.Join(dir, "member", "*", "*"))
	p.must(err)
	for _, path := range paths {
		files = append(files, packed{prefix + strings.TrimPrefix(path, dir+"/"), p.read(path)})
	}
	return files
}

// save writes an archive under a name that gives nothing away. At the end of
// the test, nothing may be left in or beside the temporary folder.
func (p packing) save(archive []byte) string {
	path, around := filepath.Join(p.TempDir(), "input"), p.TempDir()
	p.must(os.WriteFile(path, archive, 0o600))
	scratch := filepath.Join(around, "scratch")
	p.must(os.Mkdir(scratch, 0o700))
	p.Setenv("TMPDIR", scratch)
	p.Cleanup(func() { p.must(errors.Join(os.Remove(scratch), os.Remove(around))) })
	return path
}

func TestOpenArchive(t *testing.T) {
	p := packing{t}
	backup := p.read(fixtures.Copy(t, "v3.6.backup"))
	for name, test := range map[string]struct {
		archive []byte
		form    Form
	}{
		"gz of a backup":           {p.gzip(backup), BackendFile},
		"zip of a backup and note": {p.zip(packed{"README", []byte("nightly")}, packed{"backup", backup}), BackendFile},
		"tar":                      {p.tar(p.member("")...), Directory},
		"tar with absolute names":  {p.tar(p.member("/var/lib/etcd/")...), Directory},
		"tar.gz":                   {p.gzip(p.tar(p.member("./etcd/")...)), Directory},
		"zip from Windows":         {p.zip(p.member(`node\etcd\`)...), Directory},
		"zst of a backup":          {p.zstd(backup), BackendFile},
		"xz of a backup":           {p.xz(backup), BackendFile},
		"bz2 of a backup":          {p.read("testdata/backup.bz2"), BackendFile},
		"tar.zst":                  {p.zstd(p.tar(p.member("etcd/")...)), Directory},
		"tar.gz in a zip":          {p.zip(packed{"inner", p.gzip(p.tar(p.member("")...))}), Directory},
	} {
		t.Run(name, func(t *testing.T) {
			p := packing{t}
			path := p.save(test.archive)
			m, err := OpenContext(context.Background(), path, Options{})
			p.must(err)
			defer m.Close()
			if shown := m.Display(m.DB); m.Form != test.form || len(m.Backend.Roster.Members) != 1 || !strings.HasPrefix(shown, path+"!/") {
				t.Errorf("got a %s with the members %v, and its db at %s", m.Form, m.Backend.Roster.List(), shown)
			}
		})
	}
}

func TestRefuseArchive(t *testing.T) {
	p := packing{t}
	backup := p.read(fixtures.Copy(t, "v3.6.backup"))
	gzipped, zipped := backup, backup
	for range maxArchiveNesting + 1 {
		gzipped, zipped = p.gzip(gzipped), p.zip(packed{"inner", zipped})
	}
	whole := p.gzip(p.tar(p.member("")...))
	badSum := bytes.Clone(whole)
	badSum[len(badSum)-8] ^= 1
	link := p.tarHeader(tar.Header{Name: "backup", Typeflag: tar.TypeSymlink, Linkname: fixtures.Copy(t, "v3.6.backup")})

	for name, test := range map[string]struct {
		archive []byte
		says    string
	}{
		"too large by its header":   {p.tarHeader(tar.Header{Name: "db", Size: MaxUnpackedSize + 1}), "more than the limit of 32 GiB"},
		"a file 1,900 folders deep": {p.gzip(p.tar(packed{strings.Repeat("a/", 1900) + "db", nil})), "1900 folders deep"},
		"nested gz":                 {gzipped, "layers of packing"},
		"nested zip":                {zipped, "layers of packing"},
		"tar that leads outside":    {p.tar(packed{"../../backup", backup}), "would lie outside"},
		"zip that leads outside":    {p.zip(packed{`/a\..\..\backup`, backup}), "would lie outside"},
		"only a link":               {link, "has no data dir"},
		"two members":               {p.tar(append(p.member("m1/"), p.member("m2/")...)...), "more than one member"},
		"cut short":                 {whole[:len(whole)/2], "unexpected EOF"},
		"wrong checksum":            {badSum, "invalid checksum"},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := OpenContext(context.Background(), packing{t}.save(test.archive), Options{}); err == nil || !strings.Contains(err.Error(), test.says) {
				t.Errorf("got %v, want an error with %q", err, test.says)
			}
		})
	}
}

// The real limits take gigabytes to reach, so these are scaled down.
func TestUnpackingStopsAtTheLimit(t *testing.T) {
	const limit = 1 << 20
	p := packing{t}
	for says, archive := range map[string][]byte{
		"run of more than 1.0 MiB of zeros": p.gzip(make([]byte, 8*limit)),
		"more than the limit of 2.0 MiB":    p.gzip(bytes.Repeat([]byte("x"), 8*limit)),
		"does not fit":                      p.gzip(bytes.Repeat([]byte("y"), 2*limit)),
		"more than 2 files":                 p.tar(p.member("")...),
	} {
		t.Run(says, func(t *testing.T) {
			u := unpacker{ctx: t.Context(), maxSize: 2 * limit, maxZeroRun: limit, maxFiles: 2, room: 4 * limit}
			if says == "does not fit" {
				u.room = limit
			}
			dest := t.TempDir()
			err := u.file(packing{t}.save(archive), dest)
			if err == nil || !strings.Contains(err.Error(), says) || u.size > u.maxSize {
				t.Errorf("got %v after %d bytes", err, u.size)
			}
		})
	}
}
