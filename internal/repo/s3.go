package repo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// slowestUpload, in bytes a second, sets the time after which a put is given up.
const slowestUpload = 256 << 10

// bucket is a store in S3.
type bucket struct {
	client       *minio.Client
	name, prefix string
}

func newBucket(location, endpoint string) (*bucket, error) {
	name, prefix, _ := strings.Cut(location, "/")
	endpoint = cmp.Or(endpoint, "s3.amazonaws.com")
	if !strings.Contains(endpoint, "://") {
		endpoint = "https://" + endpoint
	}
	address, err := url.Parse(endpoint)
	if err != nil || address.User != nil || strings.Trim(address.Path, "/") != "" || (address.Scheme != "http" && address.Scheme != "https") {
		return nil, errors.New("an S3 endpoint is written HOST[:PORT], with http:// before it for one without TLS")
	}
	// The providers that ask a metadata address are left out.
	keys := credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}})
	if value, err := keys.GetWithContext(nil); err != nil || value.AccessKeyID == "" {
		return nil, errors.New("S3 needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or put them in ~/.aws/credentials")
	}
	client, err := minio.New(address.Host, &minio.Options{
		Creds: keys, Secure: address.Scheme == "https", Region: cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")), MaxRetries: 3,
	})
	return &bucket{client, name, strings.Trim(prefix, "/")}, err
}

func (b *bucket) key(name string) string { return path.Join(b.prefix, name) }

func (b *bucket) explain(name string, err error) error {
	switch minio.ToErrorResponse(err).Code {
	case minio.NoSuchKey:
		err = fs.ErrNotExist
	case minio.PreconditionFailed:
		err = fs.ErrExist
	}
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s%s/%s: %w", s3Scheme, b.name, b.key(name), err)
}

func (*bucket) prepare() error { return nil }
func (*bucket) sweep() error   { return nil }

func (b *bucket) put(ctx context.Context, name string, content *io.SectionReader, mode putMode) error {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(30+content.Size()/slowestUpload)*time.Second)
	defer cancel()
	options := minio.PutObjectOptions{NumThreads: 1, DisableMultipart: mode == onlyIfAbsent}
	if mode == onlyIfAbsent {
		options.SetMatchETagExcept("*")
	}
	_, err := b.client.PutObject(ctx, b.name, b.key(name), content, content.Size(), options)
	return b.explain(name, err)
}

func (b *bucket) get(ctx context.Context, name string, limit int64) (io.ReadCloser, error) {
	var options minio.GetObjectOptions
	if limit > 0 {
		options.Set("Range", fmt.Sprintf("bytes=0-%d", limit-1))
	}
	content, _, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, b.key(name), options)
	if isEmpty := minio.ToErrorResponse(err).Code == minio.InvalidRange; isEmpty {
		return io.NopCloser(strings.NewReader("")), nil
	}
	return content, b.explain(name, err)
}

func (b *bucket) list(ctx context.Context, dir string) (names []string, err error) {
	prefix := strings.TrimPrefix(b.key(dir)+"/", "/")
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: prefix}) {
		if object.Err != nil {
			return nil, b.explain(dir, object.Err)
		}
		if object.Key != prefix {
			names = append(names, path.Base(object.Key))
		}
	}
	slices.Sort(names)
	return names, ctx.Err()
}

func (b *bucket) remove(ctx context.Context, name string) error {
	return b.explain(name, b.client.RemoveObject(ctx, b.name, b.key(name), minio.RemoveObjectOptions{}))
}
