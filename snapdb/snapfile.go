package snapdb

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/wire"
)

// MaxSnapSize bounds a .snap file, which is read whole. One without v2 keys has
// a few kilobytes.
const MaxSnapSize = 1 << 30

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ErrBadSnap marks a .snap file that etcd would rename to .broken and pass over.
var ErrBadSnap = errors.New("not a readable snapshot")

// Snap is the content of a .snap file:
//
//	file = {1: CRC-32C of data, 2: data}
//	data = {1: v2 store as JSON, 2: {1: ConfState, 2: index, 3: term}}
type Snap struct {
	Index, Term uint64
	ConfState   ConfState
	// Store is the v2 store, for [ParseV2Store].
	Store []byte
}

// ReadSnap reads a .snap file. Errors about its content wrap ErrBadSnap.
func ReadSnap(path string) (*Snap, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%w: not a regular file", ErrBadSnap)
	case info.Size() > MaxSnapSize:
		return nil, fmt.Errorf("%s has %d bytes, above the limit of %d for a .snap file", path, info.Size(), MaxSnapSize)
	}
	file, err := disk.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.NewSectionReader(file, 0, info.Size()))
	lost, err := disk.Lost(err)
	switch {
	case err != nil:
		return nil, err
	case len(lost) > 0:
		return nil, fmt.Errorf("%w: it gives %w", ErrBadSnap, ioErrorAt(lost))
	}
	return decodeSnap(content)
}

// decodeSnap reads the bytes of a .snap file.
func decodeSnap(content []byte) (*Snap, error) {
	var crc uint32
	var data []byte
	f := wire.Over(content)
	for f.Next() {
		switch f.Number {
		case 1:
			crc = uint32(f.AsUint())
		case 2:
			data = f.AsBytes()
		}
	}
	var snapshot raftpb.Snapshot
	switch computed := crc32.Checksum(data, castagnoli); {
	case f.Err() != nil:
		return nil, fmt.Errorf("%w: %w", ErrBadSnap, f.Err())
	case len(data) == 0 || crc == 0:
		return nil, fmt.Errorf("%w: it is empty", ErrBadSnap)
	case crc != computed:
		return nil, fmt.Errorf("%w: its CRC is %08x, but its data gives %08x", ErrBadSnap, crc, computed)
	case proto.Unmarshal(data, &snapshot) != nil:
		return nil, fmt.Errorf("%w: %w", ErrBadSnap, wire.ErrMalformed)
	}
	meta := snapshot.GetMetadata()
	return &Snap{
		Index: meta.GetIndex(), Term: meta.GetTerm(), Store: snapshot.GetData(),
		ConfState: newConfState(meta.GetConfState().GetVoters(), meta.GetConfState().GetLearners()),
	}, nil
}

// Name returns the file name that etcd gives the snapshot.
func (s *Snap) Name() string { return fmt.Sprintf("%016x-%016x.snap", s.Term, s.Index) }

// SnapDBName returns the name of the backend that came with a leader's snapshot.
//
//nolint:revive // named after the .snap.db suffix, not the package
func SnapDBName(index uint64) string { return fmt.Sprintf("%016x.snap.db", index) }

// Encode returns the bytes of the .snap file.
func (s *Snap) Encode() ([]byte, error) {
	data, err := proto.Marshal(&raftpb.Snapshot{
		Data:     s.Store,
		Metadata: &raftpb.SnapshotMetadata{ConfState: s.ConfState.Proto(), Index: &s.Index, Term: &s.Term},
	})
	if err != nil {
		return nil, err
	}
	content := protowire.AppendTag(nil, 1, protowire.VarintType)
	content = protowire.AppendVarint(content, uint64(crc32.Checksum(data, castagnoli)))
	return protowire.AppendBytes(protowire.AppendTag(content, 2, protowire.BytesType), data), nil
}
