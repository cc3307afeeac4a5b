package apply

// Releases differ in which requests they reject, and no file records the
// release that applied an entry. So each entry is judged as every process that
// may have applied it would judge it:
//
//  1. List the objections: the checks that the request fails (objections.go).
//     Nearly every request has none, and runs.
//  2. List the candidates: each patch that the files allow (evidence.go), in
//     each state of memory that it may have been in (alarms.go).
//  3. If all reject the request, or all run it, so does the replay. If it would
//     change nothing (effect.go), it does not matter who is right.
//  4. Otherwise ask the caller's evidence, and failing that give up.
//
// Say a user without permission deletes a key under the space alarm. At cluster
// version 3.6 every candidate upholds the objection, and the delete is denied.
// At 3.5 the patches before 3.5.36 may have skipped it, so it is uncertain.
//
// This is wrong where a difference needs a state that leaves no trace, and
// would put everyday requests in doubt. docs/releases.md lists those.

import (
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/internal/release"
)

// Uncertain is an entry whose outcome depends on the release that applies it,
// which no file records. The entry was left out.
type Uncertain struct {
	Index  uint64
	Reason string
}

func (u *Uncertain) Error() string {
	return fmt.Sprintf("the outcome of entry %d is not certain: %s", u.Index, u.Reason)
}

// process is one way in which a running server may have judged an entry.
type process struct {
	// differences are those of its release that its state brings into play.
	differences release.Differences
	// enforces is the alarm that it obeys, or NONE.
	enforces etcdserverpb.AlarmType
}

// verdict is what to do with a request.
type verdict int

const (
	// asLinked leaves the request to the linked release.
	asLinked verdict = iota
	// unchecked runs a request that the linked release would reject.
	unchecked
	// rejected leaves out a request that the linked release would run.
	rejected
)

// judge decides the current entry, or returns an *Uncertain.
func (a *Applier) judge(request *etcdserverpb.InternalRaftRequest) (verdict, error) {
	objections := a.objectionsTo(request)
	if len(objections) == 0 {
		return asLinked, nil
	}
	runs, disputed := objections.poll(a.candidates(request))
	if disputed != 0 {
		effect := a.effectOf(request)
		if effect == noEffect {
			return asLinked, nil
		}
		known := false
		if effect == newRevision && a.settle != nil {
			runs, known = a.settle(&a.entry, a.Revision()+1)
		}
		if !known {
			return rejected, &Uncertain{a.entry.Index, disputed.Reason()}
		}
	}
	linkedRuns := objections.allow(process{enforces: a.alarms.strictest()})
	switch {
	case runs == linkedRuns:
		return asLinked, nil
	case runs:
		return unchecked, nil
	default:
		return rejected, nil
	}
}

// candidates returns the processes that may have applied the current entry.
func (a *Applier) candidates(request *etcdserverpb.InternalRaftRequest) []process {
	var all []process
	for _, differences := range a.minorsAt(a.current()).Appliers() {
		all = append(all, a.alarmStates(differences)...)
	}
	// No file says whether a client was still waiting for the answer.
	all = withAndWithout(all, release.DropsTxnReads)
	all = withAndWithout(all, release.ForgetsNegativeLeases)
	if !a.mayHaveForgottenLease(request) {
		all = slices.DeleteFunc(all, func(p process) bool { return p.differences.Has(release.ForgetsNegativeLeases) })
	}
	return all
}

// withAndWithout adds, for each process that has a difference, one in which it
// is not in play.
func withAndWithout(processes []process, difference release.Differences) []process {
	for _, p := range processes {
		if p.differences.Has(difference) {
			processes = append(processes, process{p.differences &^ difference, p.enforces})
		}
	}
	return processes
}
