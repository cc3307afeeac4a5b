package launch

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/etcdmend/etcdmend/internal/disk"
)

// RootVariable names the folder at which a container has the host's file system.
const RootVariable = "ETCDMEND_HOST_ROOT"

func hostRoot() string { return strings.TrimSuffix(os.Getenv(RootVariable), "/") }

// Found is the etcd of a host.
type Found struct {
	// Origin says what was found, as in "kubeadm's /etc/kubernetes/manifests/etcd.yaml".
	Origin string
	Config *Config
	// DataDir is empty if it is not on this host's file system. WALDir is empty for the usual place.
	DataDir, WALDir string
	// Manifest is the path of kubeadm's static pod, wherever that now lies, and Unit the name of a systemd unit. At most one is set.
	Manifest, Unit string
}

// ManifestFolder is where the kubelet takes its static pods from.
func ManifestFolder() string { return hostRoot() + "/etc/kubernetes/manifests" }

// StoppedFolder is where this module keeps the manifests of the pods that it has stopped.
func StoppedFolder() string { return hostRoot() + "/etc/kubernetes/stopped-by-etcdmend" }

func (f *Found) String() string {
	return fmt.Sprintf("found %s, from %s", cmp.Or(f.DataDir, "an etcd"), f.Origin)
}

// RequireDataDir says why there is none, or returns nil.
func (f *Found) RequireDataDir() error {
	_, err := f.Config.DataDir()
	if err == nil && f.DataDir == "" {
		return fmt.Errorf("%s names no data dir", f.Origin)
	}
	return err
}

// Find returns this host's etcd. It is an error if there is none, or more than one.
func Find() (*Found, error) {
	s := newSearch()
	switch {
	case len(s.unread) > 0:
		return nil, fmt.Errorf("a config of this host's etcd cannot be read. If the fault is in the file, etcd does not start from it either: %w", errors.Join(s.unread...))
	case len(s.found) == 0:
		return nil, errors.New("found no etcd on this host: no process, kubeadm manifest or systemd unit that is not masked, and no k3s, RKE2, k0s or MicroK8s. Name the data dir")
	case len(s.found) == 1:
		return s.found[0], nil
	}
	var each []string
	for _, f := range s.found {
		each = append(each, fmt.Sprintf("%s, from %s", cmp.Or(f.DataDir, "no data dir"), f.Origin))
	}
	return nil, fmt.Errorf("found more than one etcd on this host, so name one by its data dir or with --config: %s", strings.Join(each, "; "))
}

// FindFor returns the etcd of this host that has a data dir, or nil.
func FindFor(dataDir string) *Found {
	wanted, _ := filepath.Abs(dataDir) // without it, the folder has to exist
	for _, f := range newSearch().found {
		if disk.SameFile(f.DataDir, dataDir) || (f.DataDir != "" && filepath.Clean(f.DataDir) == wanted) {
			return f
		}
	}
	return nil
}

func newSearch() *search {
	s := &search{root: hostRoot()}
	s.findKubeadm()
	s.findDistributions()
	s.findUnits()
	s.findProcesses()
	return s
}

type search struct {
	root  string
	found []*Found
	// unread are the configs that are there, and may be etcd's, but cannot be read.
	unread []error
}

func (s *search) add(origin string, config *Config) {
	config.IsOfThisHost = true
	// Why a pod's folder is not on the host is for the check to say.
	dataDir, _ := config.DataDir()
	walDir, _ := config.HostPath("wal-dir")
	s.found = append(s.found, &Found{Origin: origin, Config: config, DataDir: dataDir, WALDir: walDir})
}

// note adds to the etcd that was found last.
func (s *search) note(obstacle Obstacle) {
	if last := len(s.found) - 1; last >= 0 {
		s.found[last].Config.Obstacles = append(s.found[last].Config.Obstacles, obstacle)
	}
}

// addFile reports whether the file is there, and starts etcd.
func (s *search) addFile(whose, path string) bool {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return false
	}
	config, err := load(Input{File: path}, s.root)
	if err != nil {
		s.unread = append(s.unread, err)
	} else {
		s.add(whose+" "+path, config)
	}
	return true
}

func (s *search) addManifest(whose, path string) bool {
	before := len(s.found)
	isThere := s.addFile(whose, path)
	if len(s.found) > before {
		s.found[before].Manifest = path
	}
	return isThere
}

func (s *search) findKubeadm() {
	manifest := ManifestFolder() + "/etcd.yaml"
	if s.addManifest("kubeadm's", manifest) {
		for _, other := range glob(filepath.Dir(manifest), "etcd.yaml?*") {
			s.note(Obstacle{Message: "The kubelet also loads " + other + ", and may run either one.", Remedy: "mv " + shellquote.Join(other, s.root+"/etc/kubernetes/")})
		}
		return
	}
	// A manifest is moved aside to stop etcd.
	if s.addManifest("kubeadm's", StoppedFolder()+"/etcd.yaml") {
		s.note(Obstacle{"etcdmend has stopped etcd, and has not started it again.", "Run that command again, or `etcdmend undo`.", true})
		return
	}
	for _, pattern := range []string{"etc/kubernetes/etcd.yaml*", "etc/kubernetes/*/etcd.yaml*", "root/etcd.yaml", "tmp/etcd.yaml"} {
		for _, path := range glob(s.root, pattern) {
			// Anybody can leave a file in /tmp.
			if owner, exists := disk.OwnerOf(path); exists && (owner.UID == 0 || owner.UID == os.Geteuid()) {
				s.addManifest("a manifest that was moved aside,", path)
				s.note(Obstacle{"The manifest is not in its place, so the kubelet may not run etcd.", "mv " + shellquote.Join(path, manifest), true})
			}
		}
	}
}

func (s *search) findDistributions() {
	const rancher, k0s, microK8s = "/var/lib/rancher/", "/var/lib/k0s", "/var/snap/microk8s"
	s.addFile("k3s's", s.root+rancher+"k3s/server/db/etcd/config")
	if !s.addFile("RKE2's", s.root+rancher+"rke2/agent/pod-manifests/etcd.yaml") {
		s.addFile("RKE2's", s.root+rancher+"rke2/server/db/etcd/config")
	}
	// MicroK8s has the flags also where it keeps its data in dqlite.
	if exists(s.root + microK8s + "/common/var/run/etcd") {
		s.addFile("MicroK8s's", s.root+microK8s+"/current/args/etcd")
	}
	if exists(s.root + k0s + "/etcd") { // k0s makes up the flags at each start
		s.add("k0s's layout", &Config{root: s.root, Program: s.root + k0s + "/bin/etcd", Flags: []Flag{{Name: "data-dir", Value: k0s + "/etcd", From: CommandLine}}})
	}
}

func (s *search) findUnits() {
	seen := map[string]bool{}
	for _, folder := range unitFolders {
		for _, path := range glob(s.root+folder, "etcd*.service") {
			name := filepath.Base(path)
			// A masked unit leads to /dev/null, and an alias to a unit of another name.
			target, err := os.Readlink(path)
			isOtherFile := err == nil && filepath.Base(target) != name
			if !seen[name] && !isOtherFile && !strings.HasSuffix(name, "@.service") {
				s.addUnit(path)
			}
			seen[name] = true
		}
	}
}

func (s *search) addUnit(path string) {
	config, err := load(Input{File: path}, s.root)
	switch {
	case err == nil:
		config.checkUnitOnHost()
		s.add("the unit "+path, config)
		s.found[len(s.found)-1].Unit = filepath.Base(path)
	case filepath.Base(path) == "etcd.service" || !errors.Is(err, errOtherProgram): // others only back etcd up
		s.unread = append(s.unread, err)
	}
}

// checkUnitOnHost looks for what the unit names, which a copy on another machine would lack anyway.
func (c *Config) checkUnitOnHost() {
	if _, err := exec.LookPath(c.Program); err != nil && filepath.IsAbs(c.Program) {
		c.refuse("Install etcd there, or correct ExecStart.", "The unit starts %s, which is missing or not executable.", c.Program)
	}
	if c.unknownUser != "" {
		c.refuse("Add the user, or correct User=.", "The unit runs etcd as %s, and there is no such user.", c.unknownUser)
	}
	if c.needsWorkDir && !exists(c.root+c.workDir) {
		c.refuse("Make the folder, or correct WorkingDirectory=.", "The unit's working directory, %s, is missing.", c.workDir)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
