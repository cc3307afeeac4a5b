package main

import (
	"encoding/xml"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// slowBucket serves a folder as a bucket that can only be read, and delays each answer.
type slowBucket struct {
	dir     string
	latency time.Duration
	// names are listed, in order.
	names    []string
	requests atomic.Int64
}

func (b *bench) serveBucket(dir string, latency time.Duration) *slowBucket {
	bucket := &slowBucket{dir: dir, latency: latency}
	b.Must(fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			bucket.names = append(bucket.names, name)
		}
		return err
	}))
	server := httptest.NewServer(bucket)
	b.Cleanup(server.Close)
	for name, value := range map[string]string{"AWS_ENDPOINT_URL_S3": server.URL, "AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_REGION": "here"} {
		b.Must(os.Setenv(name, value))
	}
	return bucket
}

func (s *slowBucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.requests.Add(1)
	time.Sleep(s.latency)
	if name := strings.TrimPrefix(r.URL.Path, "/bucket/"); name != "" {
		http.ServeFile(w, r, filepath.Join(s.dir, name))
		return
	}
	const pageSize = 1000 // as at Amazon
	type object struct{ Key string }
	var page struct {
		XMLName               xml.Name `xml:"ListBucketResult"`
		Contents              []object
		IsTruncated           bool
		NextContinuationToken string
	}
	from, _ := slices.BinarySearch(s.names, r.FormValue("continuation-token"))
	for _, name := range s.names[from:] {
		if len(page.Contents) == pageSize {
			page.IsTruncated, page.NextContinuationToken = true, name
			break
		}
		page.Contents = append(page.Contents, object{name})
	}
	_ = xml.NewEncoder(w).Encode(page) // the client reports a broken answer
}
