package remote

import (
	"encoding/json"
	"fmt"
	"io"
	"sync"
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
	return e
}

func (l *link) close() {
	close(l.closing)
	l.stop()
}
