package disk

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
)

// temporary has the paths that must not outlive the process, and whether each is a folder.
var temporary = struct {
	sync.Mutex
	paths map[string]bool
	// dismiss ends each folder's janitor.
	dismiss map[string]func()
}{paths: map[string]bool{}, dismiss: map[string]func(){}}

// MakeTemp makes a private folder in the temporary directory.
func MakeTemp() (string, error) {
	temporary.Lock()
	defer temporary.Unlock()
	dir, err := os.MkdirTemp("", "etcdmend-")
	if err != nil {
		// Not wrapped, or it would pass for a missing or unreadable input.
		cause := cmp.Or(errors.Unwrap(err), err).Error()
		return "", fmt.Errorf("cannot make a temporary folder in %s: %s; set TMPDIR to a writable one", os.TempDir(), cause)
	}
	temporary.paths[dir], temporary.dismiss[dir] = true, hireJanitor(dir)
	return dir, nil
}

// hireJanitor has a shell remove a folder when this process dies, however it does. The folder may hold what a repo keeps encrypted.
// An image has no shell, but there the folder dies with the container.
func hireJanitor(dir string) (dismiss func()) {
	janitor := exec.Command("/bin/sh", "-c", `trap '' HUP INT TERM; read -r _; command -p rm -rf -- "$0" "$0.gone"`, dir)
	janitor.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if _, err := janitor.StdinPipe(); err != nil || janitor.Start() != nil {
		return func() {}
	}
	return func() {
		_ = janitor.Process.Kill() // it may have been killed already
		_ = janitor.Wait()
	}
}

// RemoveTemp deletes a folder from MakeTemp.
func RemoveTemp(dir string) error {
	temporary.Lock()
	defer temporary.Unlock()
	if dismiss, found := temporary.dismiss[dir]; found {
		defer dismiss()
	}
	delete(temporary.paths, dir)
	delete(temporary.dismiss, dir)
	return os.RemoveAll(dir)
}

// Unfinished has AbandonTemp delete a file, until done is called.
func Unfinished(path string) (done func()) {
	temporary.Lock()
	defer temporary.Unlock()
	temporary.paths[path] = false
	return func() {
		temporary.Lock()
		defer temporary.Unlock()
		delete(temporary.paths, path)
	}
}

// AbandonTemp deletes all temporary files, for a process that is about to die.
// From then on the other functions in this file block, which stops their callers.
func AbandonTemp() {
	temporary.Lock()
	for path, isDir := range temporary.paths {
		// Work that is still running must find its folder whole or gone.
		if gone := path + ".gone"; isDir && os.Rename(path, gone) == nil {
			path = gone
		}
		_ = os.RemoveAll(path) // there is nobody left to tell
	}
}

// Spool returns a temporary file with room for size bytes. It has no name, so it is gone once it is closed.
func Spool(size int64) (*os.File, error) {
	dir, err := MakeTemp()
	if err != nil {
		return nil, err
	}
	defer RemoveTemp(dir) //nolint:errcheck // it is empty but for the open file
	if err := NeedScratch(dir, size); err != nil {
		return nil, err
	}
	return os.CreateTemp(dir, "spool")
}
