// Command saver measures what continuous backup costs beside a real etcd 3.6. It needs Linux and bin/etcdmend.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcdmend/etcdmend/bench/workload"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

const writers, keysEach, pacedRate = 32, 800, 1000

type bench struct {
	etcdtest.Program
	member  *etcdtest.Member
	writers []*workload.Writer
	repo    string
}

func main() {
	paced := flag.Duration("paced", time.Minute, "how long to write 1,000 times a second")
	rounds := flag.Int("rounds", 7, "rounds of three seconds at full speed, without and with a saver")
	day := flag.Duration("day", 24*time.Hour, "the time that the repo of the last measurement stands for")
	flag.Parse()
	b := &bench{}
	defer b.Finish()
	if *rounds > 0 {
		b.measureCost(*paced, *rounds)
	}
	b.measureDay(*day)
}

func (b *bench) measureCost(paced time.Duration, rounds int) {
	b.repo = filepath.Join(b.TempDir(), "repo")
	b.Must(exec.Command("bin/etcdmend", "repo", "init", "--no-encryption", "--repo", b.repo).Run())
	b.member = etcdtest.Start(b, etcdtest.V36, 1, "--auto-compaction-mode=revision", "--auto-compaction-retention=50000").Members[0]
	for i := range writers {
		b.writers = append(b.writers, workload.NewWriter(b.member.Client(), i, keysEach))
	}
	defer b.member.Kill()
	b.measurePaced(paced)
	b.measureFlatOut(rounds)
}

func (b *bench) measurePaced(length time.Duration) {
	stop := b.startSaver()
	rate := b.write(length, writers*time.Second/pacedRate)
	usage := stop()
	cpu := time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	fmt.Printf("at %.0f writes a second, the saver took %.1f%% of a core and %d MiB\n", rate, 100*cpu.Seconds()/length.Seconds(), usage.Maxrss>>10)
	b.member.Compact()
	_, err := b.member.Client().Defragment(context.Background(), b.member.ClientURL)
	b.Must(err)
	backup := filepath.Join(b.TempDir(), "backup.db")
	b.member.SaveBackup(backup)
	fmt.Printf("the repo grew by %.0f MB an hour; one snapshot of its keys has %.0f MB\n", b.sizeOf(b.repo)*(time.Hour.Seconds()/length.Seconds()), b.sizeOf(backup))
}

func (b *bench) measureFlatOut(rounds int) {
	var ratios []float64
	for range rounds {
		alone := b.write(3*time.Second, 0)
		stop := b.startSaver()
		ratios = append(ratios, b.write(3*time.Second, 0)/alone)
		stop()
		fmt.Printf("flat out, etcd alone took %.0f writes a second, and %.0f%% of that beside a saver\n", alone, 100*ratios[len(ratios)-1])
	}
	slices.Sort(ratios)
	fmt.Printf("the median is %.0f%%\n", 100*ratios[len(ratios)/2])
}

// startSaver first brings the repo up to date, so that the saver has only new writes to do.
func (b *bench) startSaver() (stop func() *syscall.Rusage) {
	save := []string{"repo", "save", "--repo", b.repo, b.member.Dir}
	b.Must(exec.Command("bin/etcdmend", save...).Run())
	saver := exec.Command("bin/etcdmend", append(save, "--follow")...)
	said, err := saver.StderrPipe()
	b.Must(errors.Join(err, saver.Start()))
	_, err = said.Read(make([]byte, 1)) // it has read the log
	b.Must(err)
	return func() *syscall.Rusage {
		b.Must(saver.Process.Signal(syscall.SIGTERM))
		_ = saver.Wait() // it exits with the signal's number
		return saver.ProcessState.SysUsage().(*syscall.Rusage)
	}
}

// write returns the writes a second. Each writer sends one each period, or with 0 as fast as it can.
func (b *bench) write(length, period time.Duration) float64 {
	var group errgroup.Group
	var count atomic.Int64
	start := time.Now()
	for i, w := range b.writers {
		group.Go(func() error {
			for due := start.Add(period * time.Duration(i) / writers); time.Since(start) < length; due = due.Add(period) {
				time.Sleep(time.Until(due))
				if err := w.Write(); err != nil {
					return err
				}
				count.Add(1)
			}
			return nil
		})
	}
	b.Must(group.Wait())
	return float64(count.Load()) / time.Since(start).Seconds()
}

func (b *bench) sizeOf(path string) (megabytes float64) {
	b.Must(filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			megabytes += float64(info.Size()) / 1e6
		}
		return err
	}))
	return megabytes
}
