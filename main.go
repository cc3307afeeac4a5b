// Command etcdmend checks, explains and safely changes a stopped etcd member's files.
package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/etcdmend/etcdmend/internal/cli"
)

func main() {
	// A closed pipe must not kill a change part-way, or hide a verdict's exit code.
	signal.Ignore(syscall.SIGPIPE)
	cli.EndOnSignals()
	os.Exit(cli.Run(os.Args[1:], cli.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}))
}
