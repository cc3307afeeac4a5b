package launch

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

const usualDataDir = "/var/lib/etcd"

// ErrNoVolume is wrapped by the error for a path that a pod loses whenever its container ends.
var ErrNoVolume = errors.New("is on no volume")

// HostPath returns the value of a flag such as "data-dir" as a path on this host, or ""
// if the flag is not set. In a pod it goes through the volumes. It may be called on nil.
func (c *Config) HostPath(name string) (string, error) { return c.OnHost(name, c.Value(name)) }

// DataDir is HostPath for the folder that etcd will open, also where that is etcd's default.
// It is "" if that depends on a working directory which is not known.
func (c *Config) DataDir() (string, error) {
	if c == nil || c.workDir == "" {
		return c.HostPath("data-dir")
	}
	return c.OnHost("data-dir", cmp.Or(c.Value("data-dir"), c.DefaultDataDir()))
}

// DefaultDataDir is what etcd opens, in its working directory, if no setting names a folder.
func (c *Config) DefaultDataDir() string { return cmp.Or(c.Value("name"), "default") + ".etcd" }

// OtherDirs returns the folders that the config names, in which a user may expect the data: a
// data dir that a YAML config hides, a pod's volumes, and the usual one. It may be called on nil.
func (c *Config) OtherDirs() (dirs []string) {
	if c == nil {
		return nil
	}
	for _, f := range c.Flags {
		if f.Name == "data-dir" && f.From != ConfigFile && c.HasConfigFile() {
			if dir, err := c.OnHost(f.Name, f.Value); err == nil {
				dirs = append(dirs, dir)
			}
		}
	}
	for _, m := range c.mounts {
		if m.host != "" {
			dirs = append(dirs, c.root+m.host)
		}
	}
	if c.IsOfThisHost {
		dirs = append(dirs, c.root+usualDataDir)
	}
	return dirs
}

// Lacks reports whether a path, as etcd would name it, is known not to be there.
func (c *Config) Lacks(inside string) bool {
	path, err := c.OnHost("path", inside)
	return c.IsOfThisHost && err == nil && !exists(path)
}

// OnHost is HostPath for a path that is only a part of the setting with some name.
func (c *Config) OnHost(name, inside string) (string, error) {
	if inside == "" {
		return "", nil
	}
	if c.workDir != "" && !path.IsAbs(inside) {
		inside = path.Join(c.workDir, inside)
	}
	if c.mounts == nil {
		return c.root + inside, nil
	}
	inside = path.Clean(inside)
	var nearest mount
	for _, m := range c.mounts {
		holds := strings.HasPrefix(inside+"/", strings.TrimSuffix(m.inside, "/")+"/")
		if holds && len(m.inside) >= len(nearest.inside) {
			nearest = m
		}
	}
	switch {
	case nearest.inside == "/":
		return "", fmt.Errorf("the pod's %s, %s, %w", name, inside, ErrNoVolume)
	case nearest.host == "":
		return "", fmt.Errorf("the pod's %s, %s, is on no hostPath volume", name, inside)
	}
	return c.root + path.Join(nearest.host, strings.TrimPrefix(inside, nearest.inside)), nil
}

// glob takes the folder as it is written, and only the pattern as one.
func glob(folder, pattern string) (paths []string) {
	names, _ := fs.Glob(os.DirFS(cmp.Or(folder, "/")), pattern) // the patterns are valid
	for _, name := range names {
		paths = append(paths, filepath.Join(cmp.Or(folder, "/"), name))
	}
	return paths
}
