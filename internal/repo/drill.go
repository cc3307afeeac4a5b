package repo

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/verify"
)

const drillName = "drill"

// Drill is a trial restore of the newest moment.
type Drill struct {
	Time     time.Time `json:"time"`
	Host     string    `json:"host"`
	Revision int64     `json:"revision,omitempty"`
	// Trouble is why it failed, or is empty.
	Trouble string `json:"trouble,omitempty"`

	// base and baseTaken name the newest base, if the fault was in the repo's data.
	base      string
	baseTaken time.Time
}

// condemns reports whether a restore from a base has failed, so that another is due.
func (d Drill) condemns(base *header) bool {
	return d.base == base.Name && d.baseTaken.Equal(base.Taken)
}

// Drill restores the newest moment on trial, and leaves the result in the repo. A failure is a result too.
func (r *Repo) Drill(ctx context.Context) (drill Drill, err error) {
	if _, err := r.readMarker(ctx); err != nil {
		return drill, err
	}
	failure := r.whileTidied(ctx, everyBase, func(_ holdings, spans []*span) (isSound bool, err error) {
		drill = Drill{Host: r.Host}
		if spans, err = r.restorable(spans, 0); err != nil {
			return false, err
		}
		w, err := r.restoreOnTrial(ctx, spans[0], false)
		if err == nil && len(w.Notes) > 0 {
			err = refusal.New(refusal.Damaged, "the newest moment was restored, but %s", strings.Join(w.Notes, "; "))
		}
		if base := spans[0].bases[len(spans[0].bases)-1]; isOfTheData(err) {
			drill.base, drill.baseTaken = base.Name, base.Taken
		} else if err == nil {
			drill.Revision = w.LastRevision
		}
		return err == nil, err
	})
	if drill.Time = r.now(); failure != nil {
		drill.Trouble = failure.Error()
	}
	h := header{Name: drillName, Seen: drill.Time, Revision: drill.Revision, Trouble: drill.Trouble, Base: drill.base, Taken: drill.baseTaken}
	h.Source = r.Host
	if err := ctx.Err(); err != nil {
		return drill, err
	}
	return drill, r.write(ctx, h, replacing, nil)
}

// lastDrill is zero if there is none that can be read.
func (r *Repo) lastDrill(ctx context.Context) (Drill, error) {
	h, err := r.readHeader(ctx, drillName, "")
	if isBroken(err) {
		return Drill{}, nil
	}
	return Drill{h.Seen, h.Source, h.Revision, h.Trouble, h.Base, h.Taken}, err
}

// restoreOnTrial proves a span's newest moment. The window is closed, and its LastRevision is exact.
// isDeep compares it with every other base.
func (r *Repo) restoreOnTrial(ctx context.Context, s *span, isDeep bool) (*Window, error) {
	w, err := r.openSpan(ctx, s, Want{}, nil)
	if err != nil {
		return nil, err
	}
	defer w.close()
	if w.Member.Backend.DB != nil { // or the replay says what is wrong
		if err := w.requireUndisputed(ctx, isDeep); err != nil {
			return nil, err
		}
	}
	if err := w.Replay(0, false); err != nil {
		return nil, err
	}
	w.LastRevision = w.Member.Backend.Revision
	report, err := verify.NewExam(w.Member).Report()
	if err != nil {
		return nil, err
	}
	if faults := report.Findings.Errors(); len(faults) > 0 {
		return nil, refusal.New(refusal.Damaged, "%s", faults[0].Message)
	}
	return w, nil
}

// isOfTheData tells a repo that does not restore from a host that could not try.
func isOfTheData(err error) bool {
	code := refusal.CodeOf(err)
	return code != "" && code != refusal.NoSpace && !errors.Is(err, context.Canceled)
}
