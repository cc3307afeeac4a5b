package remote

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/site"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/launch"
	"github.com/etcdmend/etcdmend/progress"
)

var errNobodyThere = errors.New("the connection was lost")

const (
	// queuedEvents is how far the progress may run ahead of a slow connection, before it is dropped.
	queuedEvents = 64
	// lastWordLimit is how long the last event may take to write, once the connection seems lost.
	lastWordLimit = 5 * time.Second
)

// farEnd is one run of a job, as a member of a party.
type farEnd struct {
	*task
	// events are written by a goroutine of their own, as a write to a connection that has gone silent may never return.
	events chan event
	orders chan order
	// gone is closed once no order can come.
	gone <-chan struct{}
	hook job.Hook
	run  func(args []string) Output
}

// Serve is the far end: it does one task after another, and reports any error in them to the near end.
// If the connection is lost, a change that has begun goes on as far as it can alone.
func Serve(ctx context.Context, in io.Reader, out io.Writer, build string, hook job.Hook, run func(args []string) Output) error {
	if _, err := fmt.Fprintln(out, greeting+build); err != nil {
		return err
	}
	connected, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	defer disconnect()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(connected, cancel)
	f := &farEnd{events: make(chan event, queuedEvents), orders: make(chan order, 1), gone: connected.Done(), hook: hook, run: run}
	go f.listen(in, disconnect)
	o, err := f.next()
	if err != nil || o.Task == nil {
		return errors.New("this is the far end of a command that was given HOST:DIR, and is of no use alone")
	}
	go f.speak(out)
	defer func() { go func() { f.events <- event{isEnd: true} }() }()
	for ; err == nil && o.Task != nil; o, err = f.next() {
		f.task = o.Task
		last, err := f.work(ctx)
		last.Last, last.Failure = true, failureOf(err)
		f.conclude(last)
	}
	return nil
}

// conclude waits until a task's last event is written.
func (f *farEnd) conclude(last event) {
	last.spoken = make(chan struct{})
	go func() { f.events <- last }()
	select {
	case <-last.spoken:
		return
	case <-f.gone:
	}
	// A near end that was only suspended can still learn how the run ended.
	select {
	case <-last.spoken:
	case <-time.After(lastWordLimit):
	}
}

func (f *farEnd) work(ctx context.Context) (last event, err error) {
	if f.ReportsProgress {
		ctx = progress.Watch(ctx, f.report)
	}
	switch {
	case f.Command != nil:
		return event{Output: new(f.run(f.args()))}, nil
	case f.Call != nil:
		place := site.Place{Dir: string(f.Dir), WALDir: string(f.WALDir), JournalDir: string(f.JournalDir), Hook: f.hook}
		reply, err := place.Answer(ctx, *f.Call)
		return event{Reply: &reply}, err
	case len(f.Dir) == 0:
		if err := f.findOwn(); err != nil {
			return last, err
		}
	}
	switch {
	case f.SendsFiles:
		return last, f.sendFiles(ctx)
	case f.Job == nil:
		return f.read(ctx)
	}
	last.Plans, err = f.change(ctx)
	last.Repair = f.Job.Repair
	return last, err
}

// findOwn makes the task one for this host's etcd, with its own config.
func (f *farEnd) findOwn() error {
	found, err := launch.Find()
	if err != nil {
		return err
	}
	f.Dir, f.Live = []byte(found.DataDir), true
	if len(f.WALDir) == 0 {
		f.WALDir = []byte(found.WALDir)
	}
	if f.Job != nil && f.Job.Options.Launch == nil {
		f.Job.Options.Launch = found.Config
	}
	return found.RequireDataDir()
}

func (f *farEnd) speak(out io.Writer) {
	encoder := json.NewEncoder(out)
	for e := <-f.events; !e.isEnd; e = <-f.events {
		_ = encoder.Encode(e) // listen finds out that the connection is lost
		if e.spoken != nil {
			close(e.spoken)
		}
	}
}

// report never waits: the work matters more than its display.
func (f *farEnd) report(phase progress.Phase) {
	select {
	case f.events <- event{Phase: &phase}:
	default:
	}
}

func (f *farEnd) listen(in io.Reader, disconnect func()) {
	defer disconnect()
	silence := time.AfterFunc(silenceLimit, disconnect)
	defer silence.Stop()
	decoder := json.NewDecoder(watchedReader{in, silence})
	for {
		var o order
		if decoder.Decode(&o) != nil {
			return
		}
		if isPing := o.Task == nil && o.Answer == ""; !isPing {
			f.orders <- o
		}
	}
}

// watchedReader puts off a timer for as long as bytes arrive.
type watchedReader struct {
	io.Reader
	silence *time.Timer
}

func (r watchedReader) Read(buffer []byte) (int, error) {
	defer r.silence.Reset(silenceLimit)
	return r.Reader.Read(buffer)
}

func (f *farEnd) next() (order, error) {
	select {
	case o := <-f.orders:
		return o, nil
	case <-f.gone:
		if len(f.orders) > 0 {
			return <-f.orders, nil
		}
		return order{}, errNobodyThere
	}
}

func (f *farEnd) ask(e event) (order, error) {
	select {
	case f.events <- e:
	case <-f.gone:
	}
	o, err := f.next()
	if err == nil && o.Answer != goOn {
		err = change.ErrCalledOff
	}
	return o, err
}

func (f *farEnd) Name() string { return f.task.Name }

func (f *farEnd) Share(point change.Point, own json.RawMessage) ([]json.RawMessage, error) {
	o, err := f.ask(event{Point: point, Share: own})
	return o.Shares, err
}

func (f *farEnd) change(ctx context.Context) ([]plan, error) {
	var made []*job.Plan
	soFar := func(more []*job.Plan) (plans []plan) {
		for _, p := range more {
			if !slices.Contains(made, p) {
				made = append(made, p)
			}
		}
		for _, p := range made {
			plans = append(plans, planOf(p))
		}
		return plans
	}
	request := job.Request{
		Dirs: []string{string(f.Dir)}, WALDirs: []string{string(f.WALDir)}, JournalDir: string(f.JournalDir),
		AllStopped: f.AllStopped, DryRun: f.DryRun, AsIfStopped: f.AsIfStopped, Hook: f.hook,
		Confirm: func(plans []*job.Plan) (bool, error) {
			_, err := f.ask(event{Plans: soFar(plans)})
			return err == nil, err
		},
	}
	for _, saved := range f.Reports {
		saved.Report.File = saved.File
		request.Reports = append(request.Reports, saved.Report)
	}
	plans, err := f.Job.Run(change.WithParty(ctx, f), request)
	return soFar(plans), err
}
