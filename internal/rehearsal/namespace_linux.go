package rehearsal

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// childName is the name under which this program runs again, inside the new namespace.
// Go can run no code of its own between fork and exec, and loopback starts out down.
const childName = "etcdmend-rehearsal"

func init() {
	if len(os.Args) > 1 && os.Args[0] == childName {
		fmt.Fprintln(os.Stderr, setUpFailed+becomeEtcd(os.Args[1:]).Error())
		os.Exit(2)
	}
}

// isolated returns the command that runs a binary in a network namespace of its own.
func isolated(binary string, args, env []string) (*exec.Cmd, error) {
	attributes := &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if !mayMakeNamespaces() {
		attributes.Cloneflags |= syscall.CLONE_NEWUSER
		attributes.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attributes.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return &exec.Cmd{
		Path: "/proc/self/exe", Args: append([]string{childName, binary}, args...), Env: append([]string{}, env...), SysProcAttr: attributes,
	}, nil
}

func mayMakeNamespaces() bool {
	const needed = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_NET_ADMIN
	var capabilities [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0])
	return err == nil && capabilities[0].Effective&needed == needed
}

// becomeEtcd returns only if it fails.
func becomeEtcd(args []string) error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	if err := unix.IoctlIfreq(socket, unix.SIOCGIFFLAGS, loopback); err != nil {
		return err
	}
	if loopback.Uint16()&unix.IFF_UP != 0 {
		return errors.New("the namespace is not a new one")
	}
	loopback.SetUint16(loopback.Uint16() | unix.IFF_UP)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback); err != nil {
		return err
	}
	return unix.Exec(args[0], args, os.Environ())
}
