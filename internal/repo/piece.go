package repo

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"sync"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"github.com/etcdmend/etcdmend/progress"
)

// Format is the version of a repo's files. A build refuses a higher one, and must open every lower one.
const Format = 2

const (
	firstLine     = "etcdmend-repo %d %x\n"
	maxHeaderSize = 256 << 10
	// window bounds the memory of zstd.
	window = 4 << 20
)

// ErrEncrypted means that no identity was given that opens the repo.
var ErrEncrypted = errors.New("is encrypted, and needs the age identity of one of its recipients")

// pieceError is a file of a repo that is missing or damaged, as opposed to out of reach.
type pieceError struct {
	name, why string
	isMissing bool
}

func (e *pieceError) Error() string { return e.name + " " + e.why }

// isBroken reports a [pieceError].
func isBroken(err error) bool { return errors.As(err, new(*pieceError)) }

func isMissing(err error) bool {
	piece, ok := errors.AsType[*pieceError](err)
	return ok && piece.isMissing
}

func missing(name string) *pieceError { return &pieceError{name, "is missing", true} }

func damaged(name, why string) *pieceError { return &pieceError{name: name, why: "is damaged: " + why} }

var compressors = sync.Pool{New: func() any {
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(window)) // the options are valid
	return encoder
}}

var decompressors = sync.Pool{New: func() any {
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window)) // the options are valid
	return decoder
}}

// body is the content of a file, which is encrypted if there are recipients.
type body struct {
	recipients []Recipient
	write      func(io.Writer) error
}

// seal writes a file: its header, its body compressed and perhaps encrypted, and the SHA-256 of all that. body may be nil.
func seal(out io.Writer, h header, body *body) error {
	encoded, err := json.Marshal(h)
	if err != nil {
		return err
	}
	sum := sha256.New()
	summed := io.MultiWriter(out, sum)
	if _, err := fmt.Fprintf(summed, firstLine+"%s\n", Format, sha256.Sum256(encoded), encoded); err != nil {
		return err
	}
	if body != nil {
		if err := body.seal(summed); err != nil {
			return err
		}
	}
	_, err = out.Write(sum.Sum(nil))
	return err
}

func (b *body) seal(out io.Writer) (err error) {
	keys := make([]age.Recipient, len(b.recipients))
	for i, recipient := range b.recipients {
		if keys[i], err = recipient.key(); err != nil {
			return err
		}
	}
	if len(keys) > 0 {
		encrypted, ageErr := age.Encrypt(out, keys...)
		if ageErr != nil {
			return ageErr
		}
		defer func() { err = errors.Join(err, encrypted.Close()) }()
		out = encrypted
	}
	compressor := compressors.Get().(*zstd.Encoder)
	defer compressors.Put(compressor)
	compressor.Reset(out)
	return errors.Join(b.write(compressor), compressor.Close())
}

// write stores a file that fits in memory.
func (r *Repo) write(ctx context.Context, h header, mode putMode, body *body) error {
	var sealed bytes.Buffer
	if err := seal(&sealed, h, body); err != nil {
		return err
	}
	return r.store.put(ctx, h.Name, io.NewSectionReader(bytes.NewReader(sealed.Bytes()), 0, int64(sealed.Len())), mode)
}

// readHeader checks only the header. spanID may be empty.
func (r *Repo) readHeader(ctx context.Context, name, spanID string) (header, error) {
	// Most headers are far shorter than the limit, and S3 sends all that is asked for.
	const usualSize = 8 << 10
	h, err := r.readUpTo(ctx, name, spanID, usualSize)
	if isBroken(err) && !isMissing(err) {
		return r.readUpTo(ctx, name, spanID, maxHeaderSize)
	}
	return h, err
}

func (r *Repo) readUpTo(ctx context.Context, name, spanID string, limit int64) (header, error) {
	file, err := r.open(ctx, name, limit)
	if err != nil {
		return header{}, err
	}
	defer file.Close()
	return r.parseHeader(bufio.NewReaderSize(file, int(limit)), name, spanID)
}

func (r *Repo) open(ctx context.Context, name string, limit int64) (io.ReadCloser, error) {
	file, err := r.store.get(ctx, name, limit)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, missing(name)
	}
	return file, err
}

func (r *Repo) parseHeader(content *bufio.Reader, name, spanID string) (h header, err error) {
	var format int
	var sum []byte
	first, _ := content.ReadSlice('\n') // a failed read fails again below
	_, scanErr := fmt.Sscanf(string(first), firstLine, &format, &sum)
	encoded, err := content.ReadSlice('\n')
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull) {
		return h, err
	}
	actual := sha256.Sum256(bytes.TrimSuffix(encoded, []byte("\n")))
	switch {
	case format > Format && name == markerName:
		return h, fmt.Errorf("%s has repo format %d, and this build knows up to %d; use a newer etcdmend", r.Location, format, Format)
	case scanErr != nil || format < 1 || format > Format || !bytes.Equal(sum, actual[:]) || json.Unmarshal(encoded, &h) != nil:
		return header{}, damaged(name, "its header fails its checksum")
	case h.Name != name || (spanID != "" && h.ID != spanID):
		return header{}, damaged(name, "it belongs elsewhere")
	}
	h.format = format
	return h, nil
}

// read checks a whole file. Unless use is nil it gets the body, which is only known to be right once read returns.
func (r *Repo) read(ctx context.Context, name, spanID string, use func(header, io.Reader) error) (header, error) {
	file, err := r.open(ctx, name, 0)
	if err != nil {
		return header{}, err
	}
	defer file.Close()
	return r.unseal(ctx, file, maxHeaderSize, name, spanID, use)
}

// unseal is read for a file that is open, with a buffer that holds its header.
func (r *Repo) unseal(ctx context.Context, file io.Reader, bufferSize int, name, spanID string, use func(header, io.Reader) error) (header, error) {
	summed := &trailerReader{ctx: ctx, source: bufio.NewReaderSize(file, bufferSize+sha256.Size), sum: sha256.New()}
	content := bufio.NewReaderSize(summed, bufferSize)
	h, err := r.parseHeader(content, name, spanID)
	if err != nil {
		return h, err
	}
	if use != nil {
		err = r.openBody(h, content, use)
	}
	// Damage explains any other error, so the rest is read either way.
	if _, drainErr := io.Copy(io.Discard, content); drainErr != nil {
		return h, drainErr
	}
	if !summed.matches() {
		return h, damaged(name, "it fails its checksum")
	}
	return h, err
}

func (r *Repo) openBody(h header, body io.Reader, use func(header, io.Reader) error) (err error) {
	if h.Encrypted {
		if len(r.Identities) == 0 {
			return fmt.Errorf("%s %w", r.Location, ErrEncrypted)
		}
		if body, err = age.Decrypt(body, r.Identities...); err != nil {
			return fmt.Errorf("%s %w: %v", r.Location, ErrEncrypted, err.Error())
		}
	}
	plain := decompressors.Get().(*zstd.Decoder)
	defer decompressors.Put(plain)
	if err := plain.Reset(body); err != nil {
		return err
	}
	return use(h, io.LimitReader(plain, h.Size))
}

// trailerReader yields and sums all of a file but the checksum at its end.
type trailerReader struct {
	ctx    context.Context
	source *bufio.Reader
	sum    hash.Hash
	err    error
}

func (t *trailerReader) Read(p []byte) (int, error) {
	if t.err != nil {
		return 0, t.err
	}
	ahead, err := t.source.Peek(min(len(p)+sha256.Size, t.source.Size()))
	n := copy(p, ahead[:max(len(ahead)-sha256.Size, 0)])
	t.sum.Write(p[:n])
	_, _ = t.source.Discard(n) // these bytes are buffered
	t.err = cmp.Or(progress.Add(t.ctx, int64(n)), err)
	return n, t.err
}

func (t *trailerReader) matches() bool {
	trailer, _ := t.source.Peek(sha256.Size)
	return bytes.Equal(trailer, t.sum.Sum(nil))
}
