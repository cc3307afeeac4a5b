// Package repo keeps a member's log and dbs off its host, so that any second can be restored.
//
// A repo is a list of spans. A span is an unbroken run of one cluster's committed entries, in
// chunks, with bases along it, each a db at some index. A moment is the last base before it, and
// the chunks from there. After a gap in the log a new span begins. After a restore it is also of
// a new timeline. Nothing ever joins two spans, so two histories cannot mix.
//
// Old chunks are joined into packs, and each saver notes when it saw the entries.
//
// Every file appears whole or not at all. A chunk is named by its first index and is only ever
// created, never replaced, so several savers make one chain: whoever loses a race reads the
// winner's header, checks it against its own log, and goes on after it. docs/formats.md has the bytes.
package repo

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"filippo.io/age"

	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
)

const s3Scheme = "s3://"

// Options say how to reach a repo.
type Options struct {
	// S3Endpoint is a URL or a host. The default is Amazon's.
	S3Endpoint string
	// Recipients are those to give a repo, or those that a saver insists on. Identities read it.
	Recipients []Recipient
	Identities []age.Identity
	Hook       job.Hook
	// Host and Skew let a test be several hosts, with wrong clocks.
	Host string
	Skew func() time.Duration
}

// Repo is a folder or a prefix in a bucket, which need not exist yet.
type Repo struct {
	Location string
	Options
	store store
}

// Is reports whether a path names a repo.
func Is(location string) bool {
	exists := func(name string) bool {
		info, err := os.Stat(filepath.Join(location, name))
		return err == nil && info.Mode().IsRegular()
	}
	return strings.HasPrefix(location, s3Scheme) || exists(markerName) || exists(spanFolder(1)+"/span")
}

// At returns the repo at a location. It does not yet reach out to it.
func At(location string, options Options) (r *Repo, err error) {
	if options.Host == "" {
		options.Host, _ = os.Hostname() // without one, a path must do
	}
	r = &Repo{Location: location, Options: options, store: folder{location, options.Hook}}
	if strings.HasPrefix(location, s3Scheme) {
		r.store, err = newBucket(strings.TrimPrefix(location, s3Scheme), options.S3Endpoint)
	} else if strings.Contains(location, "://") || location == "" {
		err = fmt.Errorf("%q is no repo: give a folder, or s3://BUCKET/PREFIX", location)
	}
	return r, err
}

func (r *Repo) isBucket() bool { return strings.HasPrefix(r.Location, s3Scheme) }

func (r *Repo) verifyCommand() string {
	if r.S3Endpoint == "" {
		return text.Command("verify", r.Location)
	}
	return text.Command("verify", "--s3-endpoint", r.S3Endpoint, r.Location)
}

// now is the time by this host's clock, which may be wrong.
func (r *Repo) now() time.Time { return r.onClock(time.Now()) }

func (r *Repo) onClock(t time.Time) time.Time {
	if r.Skew != nil {
		t = t.Add(r.Skew())
	}
	return t.UTC()
}
