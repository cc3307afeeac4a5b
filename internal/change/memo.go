package change

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/job"
)

// memoFormat is the version of a memo's file. Every later release must open it.
const memoFormat = 1

// Memo is a file in the journal's folder on something that a command does outside the data dir,
// such as stopping etcd. It is written first, so that a second run can finish that.
type Memo[T any] struct {
	durable.Writer
	path   string
	layout *datadir.Layout
}

type storedMemo[T any] struct {
	Format  int `json:"format"`
	Content *T  `json:"content"`
}

// MemoOf returns the memo of a name that a data dir has, or would have.
func MemoOf[T any](name string, layout *datadir.Layout, journalFolder string, hook job.Hook) Memo[T] {
	if isShared := journalFolder != ""; isShared {
		root, _ := filepath.Abs(layout.Root) // it only has to be the same each time
		name += fmt.Sprintf(".%08x", crc32.ChecksumIEEE([]byte(root)))
	}
	return Memo[T]{durable.Writer{Hook: hook}, filepath.Join(journalDir(layout.Root, journalFolder), name+".json"), layout}
}

// Read returns nil if there is none.
func (m Memo[T]) Read() (*T, error) {
	content, err := os.ReadFile(m.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var stored storedMemo[T]
	err = json.Unmarshal(content, &stored)
	switch {
	case stored.Format > memoFormat:
		return nil, fmt.Errorf("%s has format %d, and this build knows up to %d; use a newer etcdmend", m.path, stored.Format, memoFormat)
	case err != nil || stored.Content == nil:
		return nil, fmt.Errorf("%s is damaged; move it aside to go on without it", m.path)
	}
	return stored.Content, nil
}

// Write makes it durable. user is as in [job.Replacement].
func (m Memo[T]) Write(content *T, user *int) error {
	encoded, err := json.MarshalIndent(storedMemo[T]{memoFormat, content}, "", "  ")
	if err != nil {
		return err
	}
	owner, err := journalOwnerOf(m.layout, user)
	if err != nil {
		return err
	}
	if err := m.Mkdir(filepath.Dir(m.path), owner); err != nil {
		return err
	}
	return m.Replace(m.path, owner, durable.Bytes(append(encoded, '\n')))
}

// Drop removes it, if it is there.
func (m Memo[T]) Drop() error {
	if !durable.Exists(m.path) {
		return nil
	}
	if err := m.Remove(m.path); err != nil {
		return err
	}
	folder := filepath.Dir(m.path)
	err := m.SyncDir(folder)
	if folder == journalDir(m.layout.Root, "") {
		_ = os.Remove(folder) // only if empty
	}
	return err
}
