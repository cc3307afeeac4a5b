package datadir

import (
	"bytes"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/fuzzguard"
)

// FuzzArchive opens any bytes, as a file and as a pipe. packing.save checks that nothing is left behind or written elsewhere.
func FuzzArchive(f *testing.F) {
	p := packing{f}
	// The names alone make this a data dir, which keeps the seeds small.
	member := []packed{{"member/snap/db", nil}, {"member/wal/0000000000000000-0000000000000000.wal", []byte("log")}}
	for _, seed := range [][]byte{
		p.tar(member...), p.zip(member...), p.gzip(p.tar(member...)), p.zstd(p.tar(member...)), p.xz(p.tar(member...)),
		p.zip(packed{"inner", p.gzip(p.tar(member...))}), p.tar(packed{"../db", nil}), p.read("testdata/backup.bz2"),
	} {
		f.Add(seed, false)
		f.Add(seed, true)
	}
	f.Fuzz(func(t *testing.T, archive []byte, isPiped bool) {
		p := packing{t}
		path, options := p.save(archive), Options{UnpackedSize: 1 << 20}
		if isPiped {
			path, options.Stdin = stdinPath, bytes.NewReader(archive)
		}
		// However small the input, each layer may take a window. The guard allows 1 KiB for each byte.
		const windows = maxArchiveNesting * maxWindow >> 10
		fuzzguard.Run(t, len(archive)+windows, func() {
			if m, err := OpenContext(t.Context(), path, options); err == nil {
				p.must(m.Close())
			}
		})
	})
}
