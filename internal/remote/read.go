package remote

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/change"
)

// Reading is a member that a far end has open, and takes no lock on.
type Reading struct {
	Report *cluster.Report
	link   *link
}

// Read returns a member's report, as yet without digests. The caller closes the reading.
func (d Dialer) Read(ctx context.Context, address Address, options datadir.Options) (*Reading, error) {
	l, err := d.dial(ctx, address, nil)
	if err != nil {
		return nil, err
	}
	l.start(task{WALDir: []byte(options.WALDir), Live: options.Live})
	e := l.receive()
	if e.Failure != nil {
		l.close()
		return nil, e.Failure
	}
	return &Reading{e.Report, l}, nil
}

// AddDigests is [cluster.Report.AddDigests] at the far end. It can be called once.
func (r *Reading) AddDigests(others []*cluster.Report) error {
	encoded, err := json.Marshal(others)
	if err != nil {
		return err
	}
	r.link.send(order{Answer: goOn, Shares: []json.RawMessage{encoded}})
	e := r.link.receive()
	if e.Failure != nil {
		return e.Failure
	}
	r.Report.Digests = e.Report.Digests
	return nil
}

// Close ends the connection.
func (r *Reading) Close() { r.link.close() }

// Output is what a command printed, and its exit code.
type Output struct {
	Exit     int
	Out, Err []byte
}

// Command runs a command line on another host. It must be one that asks nothing.
func (d Dialer) Command(ctx context.Context, address Address, args []string) (Output, error) {
	l, err := d.dial(ctx, address, nil)
	if err != nil {
		return Output{}, err
	}
	defer l.close()
	var t task
	for _, arg := range args {
		t.Command = append(t.Command, []byte(arg))
	}
	l.start(t)
	e := l.receive()
	if e.Failure != nil {
		return Output{}, l.blame(e.Failure)
	}
	return *e.Output, nil
}

func (t *task) args() (args []string) {
	for _, arg := range t.Command {
		args = append(args, string(arg))
	}
	return args
}

// JournalEntry is a change in a member's journal.
type JournalEntry struct {
	Path     string       `json:"path"`
	Time     time.Time    `json:"time"`
	Command  string       `json:"command"`
	State    change.State `json:"state"`
	Journal  string       `json:"journal"`
	Undoable bool         `json:"undoable"`
	Obstacle string       `json:"obstacle,omitempty"`
}

// Journal lists a member's changes, oldest first.
func (d Dialer) Journal(ctx context.Context, address Address, walDir, journalDir string) ([]JournalEntry, error) {
	l, err := d.dial(ctx, address, nil)
	if err != nil {
		return nil, err
	}
	defer l.close()
	l.start(task{WALDir: []byte(walDir), JournalDir: []byte(journalDir), Live: true, ListsJournal: true})
	e := l.receive()
	if e.Failure != nil {
		return nil, l.blame(e.Failure)
	}
	return e.Changes, nil
}

func (f *farEnd) read(ctx context.Context) (last event, err error) {
	m, err := datadir.OpenContext(ctx, string(f.Dir), datadir.Options{WALDir: string(f.WALDir), Live: f.Live, WholeMember: true})
	if err != nil {
		return last, err
	}
	defer m.Close()
	if f.ListsJournal {
		last.Changes, err = journalOf(m, f.Name(), string(f.JournalDir))
		return last, err
	}
	if last.Report, err = downgrade.Describe(ctx, m, downgrade.DescribeOptions{}); err != nil {
		return last, err
	}
	o, err := f.ask(event{Report: last.Report})
	if err != nil {
		return last, err
	}
	var others []*cluster.Report
	if err := json.Unmarshal(o.Shares[0], &others); err != nil {
		return last, err
	}
	return last, last.Report.AddDigests(ctx, m, others...)
}

func journalOf(m *datadir.Member, name, journalDir string) (entries []JournalEntry, err error) {
	changes, err := change.List(m, journalDir)
	for _, c := range changes {
		if m.Archived() {
			c.Dir, c.Obstacle = m.Display(c.Dir), "it is in an archive"
		}
		if c.Election != nil {
			c.Command = fmt.Sprintf("%s (round %d of 3)", c.Command, c.Round)
		}
		entries = append(entries, JournalEntry{name, c.Time, c.Command, c.State, c.Dir, c.Obstacle == "", c.Obstacle})
	}
	return entries, err
}
