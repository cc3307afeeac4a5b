package repo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// slowestUpload, in bytes a second, sets the time after which a put is given up.
const slowestUpload = 256 << 10

// patience bounds each other call, and each wait for more of an answer.
const patience = 30 * time.Second

// bucket is a store in S3.
type bucket struct {
	client       *minio.Client
	name, prefix string
	// lacksConditions is set once the server has rejected If-None-Match.
	lacksConditions atomic.Bool
	patience        time.Duration
}

func newBucket(location, endpoint string) (*bucket, error) {
	name, prefix, _ := strings.Cut(location, "/")
	endpoint = cmp.Or(endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "s3.amazonaws.com")
	if !strings.Contains(endpoint, "://") {
		endpoint = "https://" + endpoint
	}
	address, err := url.Parse(endpoint)
	if err != nil || address.User != nil || strings.Trim(address.Path, "/") != "" || (address.Scheme != "http" && address.Scheme != "https") {
		return nil, errors.New("an S3 endpoint is written HOST[:PORT], with http:// before it for one without TLS")
	}
	region := cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
	keys, err := findCredentials(address, region)
	if err != nil {
		return nil, err
	}
	client, err := minio.New(address.Host, &minio.Options{
		Creds: keys, Secure: address.Scheme == "https", Region: region, MaxRetries: 3,
	})
	return &bucket{client: client, name: name, prefix: strings.Trim(prefix, "/"), patience: patience}, err
}

// findCredentials leaves out the providers that ask a metadata address.
func findCredentials(endpoint *url.URL, region string) (*credentials.Credentials, error) {
	if tokenFile := os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE"); tokenFile != "" && os.Getenv("AWS_ACCESS_KEY_ID") == "" {
		return credentials.New(&credentials.STSWebIdentity{
			Client: &http.Client{Timeout: patience}, STSEndpoint: tokenService(endpoint, region), RoleARN: os.Getenv("AWS_ROLE_ARN"),
			// The file is read each time, as the kubelet renews it.
			GetWebIDTokenExpiry: func() (*credentials.WebIdentityToken, error) {
				token, err := os.ReadFile(tokenFile)
				return &credentials.WebIdentityToken{Token: strings.TrimSpace(string(token))}, err
			},
		}), nil
	}
	keys := credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}})
	if value, err := keys.GetWithContext(nil); err != nil || value.AccessKeyID == "" {
		return nil, errors.New("S3 needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_WEB_IDENTITY_TOKEN_FILE, or put them in ~/.aws/credentials")
	}
	return keys, nil
}

// tokenService is where a web identity token is traded for keys. That of a private server never goes to Amazon.
func tokenService(endpoint *url.URL, region string) string {
	switch named := os.Getenv("AWS_ENDPOINT_URL_STS"); {
	case named != "":
		return named
	case !strings.HasSuffix(endpoint.Hostname(), ".amazonaws.com"):
		return endpoint.String()
	case region == "":
		return "https://sts.amazonaws.com"
	}
	return "https://sts." + region + ".amazonaws.com"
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
	ctx, cancel := context.WithTimeout(ctx, b.patience+time.Duration(content.Size()/slowestUpload)*time.Second)
	defer cancel()
	for {
		// A bucket with Object Lock takes no upload without a checksum.
		options := minio.PutObjectOptions{NumThreads: 1, DisableMultipart: mode == onlyIfAbsent, SendContentMd5: true}
		isConditional := mode == onlyIfAbsent && !b.lacksConditions.Load()
		if isConditional {
			options.SetMatchETagExcept("*")
		} else if mode == onlyIfAbsent {
			if err := b.requireAbsent(ctx, name); err != nil {
				return err
			}
		}
		_, err := b.client.PutObject(ctx, b.name, b.key(name), io.NewSectionReader(content, 0, content.Size()), content.Size(), options)
		switch code := minio.ToErrorResponse(err).Code; {
		case isConditional && code == minio.NotImplemented:
			b.lacksConditions.Store(true)
		case code == "ConditionalRequestConflict": // another saver's upload is under way
			sleep(ctx, b.patience/100)
		default:
			return b.explain(name, err)
		}
	}
}

func (b *bucket) requireAbsent(ctx context.Context, name string) error {
	content, err := b.get(ctx, name, 1)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(fs.ErrExist, content.Close())
}

var errStalled = errors.New("the server has stopped answering")

// watchdog ends a call that gets nothing for too long.
type watchdog struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	timer    *time.Timer
	patience time.Duration
}

func (b *bucket) watch(ctx context.Context) *watchdog {
	w := &watchdog{patience: b.patience}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(b.patience, func() { w.cancel(errStalled) })
	return w
}

func (w *watchdog) end() {
	w.timer.Stop()
	w.cancel(nil)
}

func (w *watchdog) explain(err error) error {
	if err != nil && errors.Is(context.Cause(w.ctx), errStalled) {
		return errStalled
	}
	return err
}

// watchedBody counts only the time that it waits for the server.
type watchedBody struct {
	io.ReadCloser
	*watchdog
}

func (w watchedBody) Read(p []byte) (int, error) {
	w.timer.Reset(w.patience)
	defer w.timer.Stop()
	n, err := w.ReadCloser.Read(p)
	return n, w.explain(err)
}

func (w watchedBody) Close() error {
	defer w.end()
	return w.ReadCloser.Close()
}

func (b *bucket) get(ctx context.Context, name string, limit int64) (io.ReadCloser, error) {
	var options minio.GetObjectOptions
	if limit > 0 {
		options.Set("Range", fmt.Sprintf("bytes=0-%d", limit-1))
	}
	w := b.watch(ctx)
	content, _, _, err := minio.Core{Client: b.client}.GetObject(w.ctx, b.name, b.key(name), options)
	if err == nil {
		w.timer.Stop()
		return watchedBody{content, w}, nil
	}
	defer w.end()
	if isEmpty := minio.ToErrorResponse(err).Code == minio.InvalidRange; isEmpty {
		return io.NopCloser(strings.NewReader("")), nil
	}
	return nil, b.explain(name, w.explain(err))
}

func (b *bucket) list(ctx context.Context, dir string) (names []string, err error) {
	w := b.watch(ctx)
	defer w.end()
	prefix := strings.TrimPrefix(b.key(dir)+"/", "/")
	for object := range b.client.ListObjectsIter(w.ctx, b.name, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		if object.Err != nil {
			return nil, b.explain(dir, w.explain(object.Err))
		}
		w.timer.Reset(b.patience)
		if !strings.HasSuffix(object.Key, "/") {
			names = append(names, strings.TrimPrefix(object.Key, prefix))
		}
	}
	slices.Sort(names)
	return names, b.explain(dir, w.explain(w.ctx.Err()))
}

func (b *bucket) remove(ctx context.Context, name string) error {
	w := b.watch(ctx)
	defer w.end()
	return b.explain(name, w.explain(b.client.RemoveObject(w.ctx, b.name, b.key(name), minio.RemoveObjectOptions{})))
}
