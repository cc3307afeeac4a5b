package remote

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/etcdmend/etcdmend/progress"
)

const (
	pingEvery = 5 * time.Second
	// silenceLimit is how long a far end keeps its locks without a word from this end.
	silenceLimit = time.Minute
)

// link is this end of the connection to one member.
type link struct {
	Address
	// events is closed once the connection breaks, for the reason in broken.
	events chan event
	broken error
	// progress may be nil.
	progress func(member string, phase progress.Phase)

	sending sync.Mutex
	orders  *json.Encoder

	// supplier, unless it is nil, has what the far end of a job may want.
	supplier atomic.Pointer[supplier]
	// isIdle is set between a task's last event and the next task. pool may be nil.
	isIdle bool
	pool   *Pool

	closing chan struct{}
	stop    func()
}

func (d Dialer) newLink(address Address, from io.Reader, to io.Writer, stop func()) *link {
	l := &link{Address: address, events: make(chan event), progress: d.Progress, orders: json.NewEncoder(to), closing: make(chan struct{}), stop: stop}
	go l.ping()
	go l.listen(json.NewDecoder(from))
	return l
}

// listen runs by itself, so that this member's progress shows while the relay waits for another.
func (l *link) listen(from *json.Decoder) {
	defer close(l.events)
	for {
		var e event
		l.broken = from.Decode(&e)
		if e.Phase != nil {
			l.show(*e.Phase)
			continue
		}
		if e.Wants != "" {
			l.send(l.supplier.Load().nextPiece(e.Wants))
			continue
		}
		l.show(progress.Phase{}) // the run waits, or has ended
		if l.broken != nil {
			return
		}
		select {
		case l.events <- e:
		case <-l.closing:
			return
		}
	}
}

func (l *link) show(phase progress.Phase) {
	if l.progress != nil {
		l.progress(l.Name, phase)
	}
}

// start gives the far end its work.
func (l *link) start(t task) {
	t.Name, t.Dir, t.ReportsProgress = l.Name, []byte(l.Dir), l.progress != nil
	l.isIdle = false
	l.send(order{Task: &t})
}

func (l *link) ping() {
	for {
		select {
		case <-l.closing:
			return
		case <-time.After(pingEvery):
			l.send(order{})
		}
	}
}

// send leaves a broken connection for the next receive to find.
func (l *link) send(o order) {
	l.sending.Lock()
	defer l.sending.Unlock()
	_ = l.orders.Encode(o)
}

// receive turns a broken connection into a last event.
func (l *link) receive() event {
	e, isOpen := <-l.events
	if !isOpen {
		return event{Last: true, Failure: &failure{Kind: connectionLost, Text: fmt.Sprintf("the connection was lost (%v)", l.broken)}}
	}
	l.isIdle = e.Last
	return e
}

// close ends the connection, unless the pool keeps it for another task.
func (l *link) close() {
	l.supplier.Swap(nil).close()
	if l.isIdle && l.pool.keep(l) {
		return
	}
	close(l.closing)
	l.stop()
}

// Pool keeps connections between tasks, so that ssh asks for a password only once.
type Pool struct {
	mutex sync.Mutex
	idle  map[Address]*link
}

// keep and take may be called on nil.
func (p *Pool) keep(l *link) bool {
	if p == nil {
		return false
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.idle == nil {
		p.idle = map[Address]*link{}
	}
	p.idle[l.Address] = cmp.Or(p.idle[l.Address], l)
	return p.idle[l.Address] == l
}

func (p *Pool) take(address Address) *link {
	if p == nil {
		return nil
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	defer delete(p.idle, address)
	return p.idle[address]
}

// Close ends the connections.
func (p *Pool) Close() {
	for address := range p.idle {
		l := p.take(address)
		l.pool = nil
		l.close()
	}
}
