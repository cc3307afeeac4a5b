package disaster

import (
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// SceneFile is the file in a kept scene's folder that has the [Scene] as JSON.
// Its paths are relative to that folder.
const SceneFile = "scene.json"

// paths returns the scene's files, by the name that each gets in a kept folder.
func (s *Scene) paths() map[string]*string {
	return map[string]*string{
		"data": &s.Dir, "wal": &s.WALDir,
		// A result may have to mention a source by its name.
		filepath.Join("from", filepath.Base(s.From)): &s.From,
		"extra":         &s.Extra.Path,
		"extra-damaged": &s.Extra.Damaged,
	}
}

// Keep saves the files and the oracle, in place of what the folder had.
func (s *Scene) Keep(t etcdtest.T, folder string) {
	must(t, os.RemoveAll(folder))
	kept := *s
	for name, path := range kept.paths() {
		if *path != "" {
			copyExactly(t, *path, filepath.Join(folder, name))
			*path = name
		}
	}
	encoded, err := json.MarshalIndent(kept, "", " ")
	must(t, err)
	writeFile(t, filepath.Join(folder, SceneFile), encoded)
}

func copyExactly(t etcdtest.T, source, dest string) {
	info, err := os.Stat(source)
	must(t, err)
	if info.IsDir() {
		must(t, os.CopyFS(dest, os.DirFS(source)))
		return
	}
	must(t, os.MkdirAll(filepath.Dir(dest), 0o700))
	writeFile(t, dest, readFile(t, source))
}

// Load reads a kept scene. It has no life, and so cannot be served.
func Load(t etcdtest.T, folder string) *Scene {
	s := new(Scene)
	must(t, json.Unmarshal(readFile(t, filepath.Join(folder, SceneFile)), s))
	for _, path := range s.paths() {
		if *path != "" {
			*path = filepath.Join(folder, *path)
		}
	}
	return s
}

// CanBeServed reports whether [Scene.Serve] and [Scene.ServeBackup] work.
func (s *Scene) CanBeServed() bool { return s.life != nil }
