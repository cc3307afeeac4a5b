package remote

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/snappy"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/dispatch"
)

// Files cross a connection in compressed pieces: a member's to the host of the command, and a source or a new db from there.

const pieceSize = 4 << 20

// pieces reads what a function returns piece by piece, up to an empty one.
type pieces struct {
	next func() ([]byte, error)
	rest []byte
	err  error
}

func (p *pieces) Read(buffer []byte) (int, error) {
	for len(p.rest) == 0 && p.err == nil {
		var packed []byte
		if packed, p.err = p.next(); p.err == nil && len(packed) == 0 {
			p.err = io.EOF
		} else if p.err == nil {
			p.rest, p.err = snappy.Decode(nil, packed)
		}
	}
	n := copy(buffer, p.rest)
	if p.rest = p.rest[n:]; n > 0 {
		return n, nil
	}
	return 0, p.err
}

// Files returns a member's as an archive. It may be running.
func (d Dialer) Files(ctx context.Context, address Address, walDir string) (io.ReadCloser, error) {
	l, err := d.dial(ctx, address, nil)
	if err != nil {
		return nil, err
	}
	l.start(task{WALDir: []byte(walDir), SendsFiles: true})
	return &farFiles{link: l, pieces: pieces{next: func() ([]byte, error) {
		e := l.receive()
		if e.Failure != nil {
			return nil, l.blame(e.Failure)
		}
		return e.Piece, nil
	}}}, nil
}

type farFiles struct {
	pieces
	link *link
}

func (f *farFiles) Close() error {
	f.link.close()
	return nil
}

func (f *farEnd) sendFiles(ctx context.Context) error {
	m, err := datadir.OpenContext(ctx, string(f.Dir), datadir.Options{WALDir: string(f.WALDir), Live: true, WholeMember: true})
	if err != nil {
		return err
	}
	defer m.Close()
	out := bufio.NewWriterSize(pieceWriter{f}, pieceSize)
	return cmp.Or(m.Pack(out), out.Flush())
}

type pieceWriter struct{ *farEnd }

func (w pieceWriter) Write(piece []byte) (int, error) {
	sent := event{Piece: snappy.Encode(nil, piece), spoken: make(chan struct{})}
	select {
	case w.events <- sent:
	case <-w.gone:
	}
	select {
	case <-sent.spoken: // or the queue would hold much of the db
		return len(piece), nil
	case <-w.gone:
		return 0, errNobodyThere
	}
}

// Fetch is the far end of a supplier.
func (f *farEnd) Fetch(name string) io.Reader {
	return &pieces{next: func() ([]byte, error) {
		o, err := f.ask(event{Wants: name})
		if o.Failure != nil {
			return nil, o.Failure
		}
		return o.Piece, err
	}}
}

var errNoPartOfJob = errors.New("the far end has asked for something that is no part of its job")

// supplier hands a far end the things that its job names, and nothing else of this host.
type supplier struct {
	ctx context.Context
	job dispatch.Job

	mutex   sync.Mutex
	name    string
	current io.ReadCloser
	buffer  []byte
}

// nextPiece and close may be called on nil.
func (s *supplier) nextPiece(name string) order {
	piece, err := s.read(name)
	if err != nil {
		return order{Answer: callOff, Failure: failureOf(err)}
	}
	return order{Answer: goOn, Piece: piece}
}

func (s *supplier) read(name string) (_ []byte, err error) {
	if s == nil {
		return nil, errNoPartOfJob
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if name != s.name {
		s.closeCurrent()
		if s.current, err = s.job.Supply(s.ctx, name); err != nil || s.current == nil {
			s.current = nil
			return nil, cmp.Or(err, errNoPartOfJob)
		}
		s.name, s.buffer = name, make([]byte, pieceSize)
	}
	// A connection that breaks gives io.ErrUnexpectedEOF too, so io.ReadFull would hide that.
	n := 0
	for n < len(s.buffer) && err == nil {
		var more int
		more, err = s.current.Read(s.buffer[n:])
		n += more
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	if err != nil || n == 0 {
		s.closeCurrent()
		return nil, err
	}
	return snappy.Encode(nil, s.buffer[:n]), nil
}

func (s *supplier) closeCurrent() {
	if s.current != nil {
		_ = s.current.Close() // it was only read
	}
	s.name, s.current = "", nil
}

func (s *supplier) close() {
	if s != nil {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		s.closeCurrent()
	}
}
