package supervisor

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/launch"
)

var etcdPod = Service{Kind: Pod, Name: "etcd"}

// original has etcd's manifest from before it was rewritten. Its name is none that is taken for a manifest.
func original() string { return filepath.Join(launch.StoppedFolder(), "original-etcd") }

// Adopt takes etcd's manifest from wherever the user has moved it, so that Start finds it.
func (h Host) Adopt(manifest string) error {
	if manifest == etcdPod.aside() || manifest == etcdPod.manifest() {
		return nil
	}
	if err := h.copy(manifest, etcdPod.aside()); err != nil {
		return err
	}
	return h.writer.Remove(manifest)
}

// Rewrite changes the manifest of an etcd that is stopped, and keeps the original until Tidy.
func (h Host) Rewrite(content []byte) error {
	if !durable.Exists(original()) {
		if err := h.copy(etcdPod.aside(), original()); err != nil {
			return err
		}
	}
	return h.write(etcdPod.aside(), original(), content)
}

// Revert takes back any Rewrite.
func (h Host) Revert() error {
	if !durable.Exists(original()) || !durable.Exists(etcdPod.aside()) {
		return nil
	}
	return h.writer.Rename(original(), etcdPod.aside())
}

// Tidy comes once every pod runs again.
func (h Host) Tidy() error {
	for _, path := range []string{original(), durable.Staged(original()), durable.Staged(etcdPod.aside())} {
		if err := h.writer.Remove(path); err != nil {
			return err
		}
	}
	if err := os.Remove(launch.StoppedFolder()); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (h Host) copy(from, to string) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return h.write(to, from, content)
}

// write gives a file the owner and the mode of another.
func (h Host) write(path, like string, content []byte) error {
	owner, err := durable.OwnerOf(like)
	if err != nil {
		return err
	}
	if err := h.writer.Mkdir(filepath.Dir(path), durable.User(0)); err != nil {
		return err
	}
	return h.writer.Replace(path, owner, durable.Bytes(content))
}
