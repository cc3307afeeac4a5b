// Command etcdmend checks, explains and safely changes a stopped etcd member's files.
package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/etcdmend/etcdmend/internal/cli"
	"github.com/etcdmend/etcdmend/internal/disk"
)

func main() {
	// A closed pipe must not kill a change part-way, or hide a verdict's exit code.
	signal.Ignore(syscall.SIGPIPE)
	cleanUpOn(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	os.Exit(cli.Run(os.Args[1:], cli.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}))
}

// cleanUpOn deletes the temporary files before one of the signals ends the
// process. To a data dir that is a crash, which a change survives at any point.
func cleanUpOn(signals ...os.Signal) {
	caught := make(chan os.Signal, 1)
	for _, s := range signals {
		if !signal.Ignored(s) { // as under nohup
			signal.Notify(caught, s)
		}
	}
	go func() {
		s := (<-caught).(syscall.Signal)
		disk.AbandonTemp()
		os.Exit(128 + int(s))
	}()
}
