package remote

import (
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"time"
)

const (
	pingEvery = 5 * time.Second
	// silenceLimit is how long a far end keeps its locks without a word from this end.
	silenceLimit = time.Minute
)

// link is this end of the connection to one member.
type link struct {
	Address
	events *json.Decoder

	sending sync.Mutex
	orders  *json.Encoder

	closing chan struct{}
	stop    func()
}

func newLink(address Address, from io.Reader, to io.Writer, stop func()) *link {
	l := &link{Address: address, events: json.NewDecoder(from), orders: json.NewEncoder(to), closing: make(chan struct{}), stop: stop}
	go l.ping()
	return l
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
func (l *link) receive() (e event) {
	if err := l.events.Decode(&e); err != nil {
		return event{Last: true, Failure: &failure{Kind: connectionLost, Text: fmt.Sprintf("the connection was lost (%v)", err)}}
	}
	return e
}

func (l *link) close() {
	close(l.closing)
	l.stop()
}
