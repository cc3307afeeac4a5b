//go:build !linux

package rehearsal

import "os/exec"

func isolated(string, []string, []string) (*exec.Cmd, error) { return nil, ErrNoNamespace }
