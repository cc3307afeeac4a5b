// Package cluster judges several members together. One member's files cannot
// show that it has diverged, that it was removed while down, or which version the
// cluster as a whole runs.
//
// Each member is first turned into a [Report], which has no keys or values and can be
// saved as JSON. So members on other hosts need not send their data. [Compare] judges
// the reports. This package opens no connection.
package cluster

import (
	"cmp"
	"context"
	"time"

	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/version"
)

const (
	// A cluster has settled once the answer has been yes for this many polls in a row.
	settledPolls = 3
	pollInterval = 500 * time.Millisecond
)

// Verdict sums up a Judgement.
type Verdict string

// The verdicts.
const (
	// OK means that every member was seen, agrees with the others, and serves or would once all are started.
	// With a Question about a removal, it means that the removal is safe.
	OK Verdict = "ok"
	// Unproved means that nothing is seen to be wrong, but a member was not given or could not be compared.
	Unproved Verdict = "unproved"
	// Degraded means that there is a quorum, but some member is damaged, unreachable or not serving.
	Degraded Verdict = "degraded"
	// Alarmed means that the members agree, and refuse writes.
	Alarmed Verdict = "alarmed"
	// NoQuorum means that the members that were seen cannot elect a leader.
	NoQuorum Verdict = "no-quorum"
	// Blocked means that a Question was answered no.
	Blocked  Verdict = "blocked"
	Diverged Verdict = "diverged"
)

// bestFirst orders the verdicts. A Judgement has the worst that applies.
var bestFirst = []Verdict{OK, Unproved, Degraded, Alarmed, NoQuorum, Blocked, Diverged}

// Question is what the user wants a yes or no for. Its zero value asks nothing.
type Question struct {
	// Target asks whether every member may start on a release. It needs reports from
	// package downgrade's Describe.
	Target *version.Target
	// Remove asks whether it is safe to remove a member now.
	Remove snapdb.ID
	// Wait is how long to wait for the cluster to be stable, and the answers to be yes.
	// Unless a member is to be removed, it also waits for every member to serve.
	Wait time.Duration
}

// Judgement is what the members say together.
type Judgement struct {
	// Version is the minor that a majority of the voters report, or nil.
	Version *string `json:"version"`
	Stable  bool    `json:"stable"`
	// Freshest is the voter with the most up-to-date log, of those that have not diverged, or nil.
	Freshest *snapdb.ID      `json:"freshest"`
	Verdict  Verdict         `json:"verdict"`
	Alarms   []snapdb.Alarm  `json:"alarms"`
	Findings verify.Findings `json:"findings"`
	// Members has a row for each view, in order, and then one for each member that no view shows.
	Members []Row `json:"members"`
	// Lost are the members whose offline removal would give the others a quorum again.
	Lost []snapdb.ID `json:"lost,omitempty"`
}

// Compare judges the members as the views show them. A view with Files gets digests added.
func Compare(ctx context.Context, views []*View, question Question) (*Judgement, error) {
	return Watch(ctx, func(context.Context) []*View { return views }, question)
}

// Watch is Compare for views that change. If some are of running members, it polls
// until the cluster has settled, or the question's Wait is over.
func Watch(ctx context.Context, poll func(context.Context) []*View, question Question) (*Judgement, error) {
	deadline := time.Now().Add(question.Wait)
	yesInARow := 0
	for {
		j := newJudge(ctx, poll(ctx))
		j.checkService()
		if j.answer(question) {
			yesInARow++
		} else {
			yesInARow = 0
		}
		waits := question.Wait > 0 && j.hasURL()
		if len(j.own) == 0 && !waits {
			return nil, cmp.Or(ctx.Err(), j.whyNoSource())
		}
		// A run of yeses that has begun may go past the deadline.
		timedOut := yesInARow == 0 && time.Now().After(deadline)
		if !waits || yesInARow == settledPolls || timedOut {
			if err := j.compareAll(ctx); err != nil {
				return nil, err
			}
			j.checkIncoming(question.Target)
			answeredYes := yesInARow > 0 && !j.findings.Errors().Has(LagUnsafe)
			if question.Wait > 0 && yesInARow == 0 {
				j.add(verify.Error, NeverSettled, "See the findings for what is in the way.", "The cluster did not settle within %s.", question.Wait)
			}
			return j.conclude(question, answeredYes), nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}
