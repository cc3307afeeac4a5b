package cli_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/internal/disk"
)

// The script commands that prepare input. TestTranscripts has their usage.

func copyFixture(ts *testscript.TestScript, args []string) {
	ts.Check(fixtures.Extract(args[0], ts.MkAbs(args[len(args)-1])))
}

func flip(ts *testscript.TestScript, args []string) {
	content := []byte(ts.ReadFile(args[0]))
	for _, offset := range args[1:] {
		content[number(ts, offset)] ^= 0xff
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), content, 0o600))
}

func replace(ts *testscript.TestScript, args []string) {
	content := strings.ReplaceAll(ts.ReadFile(args[0]), args[1], args[2])
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(content), 0o600))
}

func truncate(ts *testscript.TestScript, args []string) {
	ts.Check(os.Truncate(ts.MkAbs(args[0]), int64(number(ts, args[1]))))
}

func lock(ts *testscript.TestScript, args []string) {
	file, err := os.Open(ts.MkAbs(args[0]))
	ts.Check(err)
	ts.Defer(func() { _ = disk.Unlock(file) }) // only read
	ts.Check(disk.LockDB(file))
	segments, err := filepath.Glob(filepath.Join(file.Name(), "..", "..", "wal", "*.wal"))
	ts.Check(err)
	segment, err := os.OpenFile(segments[len(segments)-1], os.O_RDWR, 0)
	ts.Check(err)
	ts.Defer(func() { _ = disk.Unlock(segment) }) // nothing was written
	ts.Check(disk.LockSegment(segment))
}

func pack(ts *testscript.TestScript, args []string) {
	name, source := args[0], ts.MkAbs(args[1])
	inner, compress := strings.CutSuffix(name, ".gz")
	var content bytes.Buffer
	switch path.Ext(inner) {
	case ".tar":
		w := tar.NewWriter(&content)
		ts.Check(errors.Join(w.AddFS(os.DirFS(source)), w.Close()))
	case ".zip":
		w := zip.NewWriter(&content)
		ts.Check(errors.Join(w.AddFS(os.DirFS(source)), w.Close()))
	default:
		content.WriteString(ts.ReadFile(source))
	}
	if compress {
		var compressed bytes.Buffer
		w := gzip.NewWriter(&compressed)
		_, err := content.WriteTo(w)
		ts.Check(errors.Join(err, w.Close()))
		content = compressed
	}
	ts.Check(os.WriteFile(ts.MkAbs(name), content.Bytes(), 0o600))
}
