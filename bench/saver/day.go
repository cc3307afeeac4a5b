package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcdmend/etcdmend/bench/workload"
	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

const writesEachSecond, latency = 10, 20 * time.Millisecond

// measureDay restores a day of writes from a bucket that is far away.
func (b *bench) measureDay(length time.Duration) {
	dir := filepath.Join(os.TempDir(), "etcdmend-bench", fmt.Sprint("repo-", length))
	if !repo.Is(dir) {
		b.Must(os.MkdirAll(filepath.Dir(dir), 0o700))
		b.Must(os.Rename(b.saveQuickly(int(length.Seconds())), dir))
	}
	bucket := b.serveBucket(dir, latency)
	in := func(folder string) []string {
		return slices.DeleteFunc(slices.Clone(bucket.names), func(name string) bool { return !strings.Contains(name, folder) })
	}
	fmt.Printf("%v at %d writes a second is %.0f MB in %d files, and %d chunks of the last minutes that are yet to be merged\n",
		length, writesEachSecond, b.sizeOf(dir), len(bucket.names)-len(in("/log/")), len(in("/log/")))

	// The worst moment is the one just before a base.
	bases := in("/bases/")
	var index uint64
	_, err := fmt.Sscanf(filepath.Base(bases[len(bases)-1]), "%x", &index)
	b.Must(err)
	for _, moment := range [][]string{nil, {fmt.Sprint("--to-index=", index-1)}}[:min(len(bases), 2)] {
		took, requests := b.against(bucket, append([]string{"recover", "--output", filepath.Join(b.TempDir(), "db"), "s3://bucket"}, moment...)...)
		fmt.Printf("at %v of latency, recover %v took %.1f s and %d requests\n", latency, moment, took.Seconds(), requests)
	}

	// Only the listing grows with the days, so the other six need only be names.
	for _, name := range in("/packs/") {
		for day := range 6 {
			bucket.names = append(bucket.names, fmt.Sprint(name, ".", day))
		}
	}
	slices.Sort(bucket.names)
	_, requests := b.against(bucket, "repo", "list", "--repo", "s3://bucket")
	fmt.Printf("with a week's %d files, repo list made %d requests\n", len(bucket.names), requests)
}

func (b *bench) against(bucket *slowBucket, args ...string) (took time.Duration, requests int64) {
	began, before := time.Now(), bucket.requests.Load()
	if output, err := exec.Command("bin/etcdmend", args...).CombinedOutput(); err != nil {
		b.Fatalf("%q: %v: %s", args, err, output)
	}
	return time.Since(began), bucket.requests.Load() - before
}

// saveQuickly makes each second's writes as soon as the saver has stored a chunk, and moves the saver's clock on by that second.
func (b *bench) saveQuickly(seconds int) (dir string) {
	dir = b.TempDir()
	member := etcdtest.Start(b, etcdtest.V36, 1, "--unsafe-no-fsync").Members[0]
	defer member.Kill()
	var writers []*workload.Writer
	for i := range writesEachSecond {
		writers = append(writers, workload.NewWriter(member.Client(), i, keysEach))
	}
	var second atomic.Int64
	began, stored := time.Now(), make(chan struct{}, 1)
	r, err := repo.At(dir, repo.Options{
		Skew: func() time.Duration { return time.Duration(second.Load())*time.Second - time.Since(began) },
		Hook: func(op, path string) error {
			if op == "syncdir" && strings.Contains(path, "/log/") && len(stored) == 0 {
				stored <- struct{}{}
			}
			return nil
		},
	})
	b.Must(err)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	b.Must(r.Init(ctx))
	var saver errgroup.Group
	saver.Go(func() error {
		return r.Save(ctx, repo.SaveOptions{Dir: member.Dir, Follow: true, Interval: 2 * time.Millisecond, Say: func(line string) { fmt.Fprintln(os.Stderr, line) }})
	})
	for ; second.Load() < int64(seconds); second.Add(1) {
		var group errgroup.Group
		for _, w := range writers {
			group.Go(w.Write)
		}
		b.Must(group.Wait())
		if second.Load()%300 == 0 { // as Kubernetes does
			b.Must(etcdtest.Compaction(member.Status().Header.Revision).Within(time.Minute, member.Client()))
		}
		select {
		case <-stored:
		case <-time.After(time.Second): // the first writes may be in the base
		}
	}
	cancel()
	_ = saver.Wait() // it was told to end
	return dir
}
