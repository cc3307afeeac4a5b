package repo_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/internal/testutil/fuzzguard"
	"github.com/etcdmend/etcdmend/verify"
)

var storedRepo = os.DirFS("testdata/format1/plain")

func storedFiles(f *testing.F) (names []string, contents [][]byte) {
	must(f, fs.WalkDir(storedRepo, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(storedRepo, name)
		names, contents = append(names, name), append(contents, content)
		return err
	}))
	return names, contents
}

// storedRepoWith returns a copy in which one file has other content.
func storedRepoWith(t *testing.T, name string, content []byte) testRepo {
	r := repoAt(t, t.TempDir(), repo.Options{})
	must(t, os.CopyFS(r.Location, storedRepo))
	r.write(name, content)
	return r
}

// FuzzChangedFile requires that no change to a file passes for sound.
func FuzzChangedFile(f *testing.F) {
	names, contents := storedFiles(f)
	for i, content := range contents {
		f.Add(uint8(i), content)
		f.Add(uint8(i), content[:len(content)/2])
	}
	f.Fuzz(func(t *testing.T, pick uint8, content []byte) {
		i := int(pick) % len(names)
		r := storedRepoWith(t, names[i], content)
		fuzzguard.Run(t, len(content), func() {
			report, err := r.Verify(t.Context(), false)
			passes := err == nil && report.Verdict == verify.OK
			equal(t, names[i]+" passes", passes, bytes.Equal(content, contents[i]))
		})
	})
}

// FuzzSealedFile gives a file the right checksums, so that what lies behind them is reached.
func FuzzSealedFile(f *testing.F) {
	compressor, err := zstd.NewWriter(nil)
	must(f, err)
	decompressor, err := zstd.NewReader(nil)
	must(f, err)
	defer decompressor.Close()
	names, contents := storedFiles(f)
	for i, content := range contents {
		parts := bytes.SplitN(content[:len(content)-sha256.Size], []byte("\n"), 3)
		body, err := decompressor.DecodeAll(parts[2], nil)
		must(f, err)
		f.Add(uint8(i), parts[1], body)
		f.Add(uint8(i), bytes.Replace(parts[1], []byte(`"base":"`), []byte(`"base":"\u0000`), 1), body)
	}
	f.Fuzz(func(t *testing.T, pick uint8, header, body []byte) {
		content := compressor.EncodeAll(body, fmt.Appendf(nil, "etcdmend-repo 1 %x\n%s\n", sha256.Sum256(header), header))
		sum := sha256.Sum256(content)
		r := storedRepoWith(t, names[int(pick)%len(names)], slices.Concat(content, sum[:]))
		// Bad content is a finding. An error would mean that the repo is out of reach.
		fuzzguard.Run(t, len(content), func() {
			_, err := r.List(t.Context(), time.Hour)
			must(t, err)
			_, err = r.Verify(t.Context(), false)
			must(t, err)
		})
		fuzzguard.Run(t, len(content), func() {
			if w, err := r.Open(t.Context(), repo.Want{ToTheEnd: true}); err == nil {
				must(t, w.Member.Close())
			}
		})
	})
}

// FuzzPack requires that no pack passes for sound unless it has all of its chunks.
func FuzzPack(f *testing.F) {
	const dir, name = "testdata/format2/encrypted", "000001/packs/0000000000000016-000000000000001f"
	pack, err := os.ReadFile(dir + "/" + name)
	must(f, err)
	f.Add(pack)
	f.Add(pack[:bytes.LastIndex(pack, []byte("etcdmend-repo"))])
	f.Fuzz(func(t *testing.T, content []byte) {
		r := repoAt(t, dir, repo.Options{}).copyFor(t, repo.Options{})
		r.write(name, content)
		for _, leftByTheMerge := range []string{"1c", "1d", "1e"} {
			r.remove("000001/log/00000000000000" + leftByTheMerge)
		}
		fuzzguard.Run(t, len(content), func() {
			report, err := r.Verify(t.Context(), false)
			if must(t, err); len(content) <= len(pack) {
				equal(t, "it passes", report.Verdict == verify.OK, bytes.Equal(content, pack))
			}
		})
	})
}
