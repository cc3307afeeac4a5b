package launch

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/disk"
)

// IsRunning reports whether this host has a process of a program.
func IsRunning(program string) bool { return len(processesOf(hostRoot(), program)) > 0 }

// findProcesses adds the servers that no config explains. It never names their program, which anybody can have called etcd.
func (s *search) findProcesses() {
	for _, proc := range processesOf(s.root, "etcd") {
		if !holdsMemberFile(proc) {
			continue
		}
		config, err := s.configOfProcess(proc)
		if err != nil {
			continue
		}
		dataDir, _ := config.DataDir() // it has no volumes
		if !slices.ContainsFunc(s.found, func(f *Found) bool { return disk.SameFile(f.DataDir, dataDir) }) {
			s.add("the running process "+filepath.Base(proc), config)
		}
	}
}

// processesOf returns the folder in /proc of each process of a program.
func processesOf(root, program string) (procs []string) {
	const keptOfName = 15
	for _, path := range glob(root+"/proc", "[0-9]*/comm") {
		if name, _ := os.ReadFile(path); string(name) == program[:min(len(program), keptOfName)]+"\n" { // the process may be gone
			procs = append(procs, filepath.Dir(path))
		}
	}
	return procs
}

var memberFile = regexp.MustCompile(`(/db|\.wal)( \(deleted\))?$`)

// holdsMemberFile tells a server from a proxy, from `etcd --version`, and from a process that the kernel is still loading.
func holdsMemberFile(proc string) bool {
	return slices.ContainsFunc(glob(proc, "fd/*"), func(descriptor string) bool {
		path, _ := os.Readlink(descriptor) // it may be closed by now
		return memberFile.MatchString(path)
	})
}

func (s *search) configOfProcess(proc string) (*Config, error) {
	environment, environmentErr := os.ReadFile(proc + "/environ")
	workDir, workDirErr := os.Readlink(proc + "/cwd")
	isInContainer := !disk.SameFile(proc+"/root/", s.root+"/")
	owner, _ := disk.OwnerOf(proc)
	// A process loses its command line first as it ends. So one that is read last vouches for the rest.
	commandLine, commandErr := os.ReadFile(proc + "/cmdline")
	if err := errors.Join(environmentErr, workDirErr, commandErr); err != nil {
		return nil, err
	}
	if len(commandLine) == 0 {
		return nil, os.ErrProcessDone
	}
	c := &Config{root: s.root, workDir: workDir, User: &owner.UID}
	if isInContainer {
		c.root = proc + "/root"
	}
	for variable := range strings.SplitSeq(string(environment), "\x00") {
		name, value, _ := strings.Cut(variable, "=")
		c.addVariable(name, value)
	}
	c.addArguments(strings.Split(strings.TrimSuffix(string(commandLine), "\x00"), "\x00")[1:])
	return c, c.followConfigFile()
}
