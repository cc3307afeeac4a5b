package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/keys"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

// outcome is what comparing two members in one respect shows. If both fields
// are empty, they agree.
type outcome struct {
	difference string
	// unknown says why they could not be compared.
	unknown string
	// partly is set with unknown if they agree in the part that could be compared.
	partly bool
	index  uint64
}

type pair struct{ a, b *View }

func (j *judge) compareAll(ctx context.Context) error {
	if err := addDigests(j.all); err != nil {
		return err
	}
	// A damaged db may differ for that reason alone, but a changed key is damage of its own.
	isOtherDamage := func(f verify.Finding) bool { return f.ID != verify.DBBadHistory && f.ID != verify.DBOrphanLease }
	views := slices.Concat(j.sound, where(j.own, func(v *View) bool { return !v.sound() && !slices.ContainsFunc(v.damage(), isOtherDamage) }))
	if err := j.compare(views, LogsDiverge, "committed entries", compareLogs); err != nil {
		return err
	}
	if err := j.compare(views, AuthDiverges, "users and roles", compareAuth); err != nil {
		return err
	}
	err := j.compare(views, KeysDiverge, "keys", func(p pair) (outcome, error) { return compareKeys(ctx, p) })
	return cmp.Or(err, ctx.Err())
}

// compare holds every pair of members against each other in one respect, and reports
// the first difference. If A differs from both B and C, and those two agree, it names
// A as the odd one out. That is only a majority: B and C may be the wrong ones.
func (j *judge) compare(views []*View, id verify.ID, what string, compare func(pair) (outcome, error)) error {
	var first pair
	var found, unknown outcome
	disagrees, agreements := map[*View]int{}, map[*View]int{}
	var uncompared []pair
	differing := 0 // pairs
	for i, a := range views {
		for _, b := range views[i+1:] {
			o, err := compare(pair{a, b})
			if err != nil {
				return err
			}
			if o.unknown != "" {
				uncompared = append(uncompared, pair{a, b})
				unknown = o
			}
			switch {
			case o.difference != "":
				if differing == 0 {
					first, found = pair{a, b}, o
				}
				differing++
				disagrees[a]++
				disagrees[b]++
			case o.unknown == "" || o.partly:
				agreements[a]++
				agreements[b]++
			}
		}
	}
	if len(uncompared) > 0 {
		p := uncompared[len(uncompared)-1]
		remedy := "Nothing to do."
		if unknown.unknown == needsDigests {
			remedy = "To compare them, save it again with `etcdmend inspect --digests -w json`."
		}
		j.add(verify.Info, NotCompared, remedy, "Could not compare the %s of %s and %s: %s.", what, p.a.label(), p.b.label(), unknown.unknown)
		if len(uncompared) > 1 {
			j.findings[len(j.findings)-1].Count = len(uncompared)
		}
	}
	if differing == 0 {
		return nil
	}
	verdict := "With no majority either way, the files do not say which is right."
	remedy := "Run `etcdmend verify --deep` on each. Keep one, and replace the other."
	// One member is the odd one out if it is in every disagreement, and the others agree.
	for _, v := range []*View{first.a, first.b} {
		if disagrees[v] > 1 && disagrees[v] == differing && len(agreements) > 1 {
			j.odd = append(j.odd, v)
			verdict = fmt.Sprintf("The odd one out is %s.", v.label())
			remedy = fmt.Sprintf("Replace it: `etcdctl member remove %s`, move its data dir aside, `etcdctl member add`.", v.id())
		}
	}
	if len(j.odd) == 0 {
		j.odd = []*View{first.a, first.b}
	}
	j.diverge(id, remedy, "The %s of %s and %s differ: %s. %s", what, first.a.label(), first.b.label(), found.difference, verdict)
	j.findings[len(j.findings)-1].Index = found.index
	return nil
}

const needsDigests = "a report was saved without digests"

func compareLogs(p pair) (outcome, error) {
	if p.a.Live != nil || p.b.Live != nil {
		return outcome{unknown: "a running member does not show its log"}, nil
	}
	if why := cmp.Or(otherOrigin(p.a, p.b), otherOrigin(p.b, p.a)); why != "" {
		return outcome{difference: why}, nil
	}
	if p.a.Digests == nil || p.b.Digests == nil {
		return compareTerms(p), nil
	}
	switch w, agrees := compareMarks(p.a.Digests.Log, p.b.Digests.Log); {
	case w == nil && (agrees == nil || agrees.after == agrees.upTo):
		return outcome{unknown: "their logs do not overlap"}, nil
	case w == nil:
		return agreement("entry", *agrees, overlap(p.a.Digests.Log, p.b.Digests.Log)), nil
	case p.a.Files == nil || p.b.Files == nil:
		return outcome{difference: "first in " + text.Span("entry", w.after+1, w.upTo), index: w.after + 1}, nil
	default:
		index, err := firstDifferentEntry(p, *w)
		return outcome{difference: fmt.Sprintf("first in entry %d", index), index: index}, err
	}
}

// otherOrigin says why a member was restored and another was not, or returns "". A restore
// with the old flags gives the old IDs and the old first entries, over other data.
func otherOrigin(restored, other *View) string {
	// Term 1 has no leader, so data in it can only have come from a backup.
	neverRan := value(restored.Term) <= 1 && value(restored.SnapshotIndex) > 0
	hasAnnouncedItself := len(other.roster().Members[restored.id()].ClientURLs) > 0
	switch {
	case value(restored.Restored) && other.Restored != nil && !*other.Restored:
		return fmt.Sprintf("%s was restored from a backup, and the other has run since the cluster's first start", restored.label())
	case neverRan && hasAnnouncedItself:
		return fmt.Sprintf("%s was restored from a backup and has not run since, but the other knows it from an earlier run", restored.label())
	}
	return ""
}

// compareAuth says nothing where it cannot compare: the finding for the keys has that.
func compareAuth(p pair) (outcome, error) {
	a, b := value(p.a.Digests).Auth, value(p.b.Digests).Auth
	// Fewer changes after no less of the log is not lag. On 3.4 the rows may be ahead of their index.
	skipped := func(v, other *View) bool {
		appliedNoLess := value(v.ConsistentIndex) >= value(other.ConsistentIndex)
		return appliedNoLess && v.Digests.Auth.At < other.Digests.Auth.At && other.ClusterVersion.AtLeast(release.V(5, 0))
	}
	switch {
	case a == nil || b == nil || a.Sum == b.Sum:
	case a.At == b.At:
		return outcome{difference: fmt.Sprintf("at auth revision %d", a.At)}, nil
	case skipped(p.a, p.b) || skipped(p.b, p.a):
		return outcome{difference: fmt.Sprintf("one is at auth revision %d after entry %d, and the other at %d after entry %d",
			a.At, value(p.a.ConsistentIndex), b.At, value(p.b.ConsistentIndex))}, nil
	}
	return outcome{}, nil
}

// compareTerms is the little that can be done without digests.
func compareTerms(p pair) outcome {
	committed := min(p.a.committed(), p.b.committed())
	for _, x := range p.a.Terms {
		for _, y := range p.b.Terms {
			if index := max(x.First, y.First); x.Term != y.Term && index <= min(x.Last, y.Last, committed) {
				return outcome{difference: fmt.Sprintf("entry %d has term %d in one and %d in the other", index, x.Term, y.Term), index: index}
			}
		}
	}
	return outcome{unknown: needsDigests}
}

func firstDifferentEntry(p pair, w window) (uint64, error) {
	var h hasher
	sums := map[uint64]Sum{}
	for _, v := range []*View{p.a, p.b} {
		for e, err := range v.Files.Log.Entries(w.after+1, w.upTo) {
			if err != nil {
				return 0, err
			}
			if v == p.b && sums[e.Index] != h.entry(e) {
				return e.Index, nil
			}
			sums[e.Index] = h.entry(e)
		}
	}
	return w.upTo, nil
}

func compareKeys(ctx context.Context, p pair) (outcome, error) {
	if p.a.Live != nil || p.b.Live != nil {
		return compareHashes(ctx, p), nil
	}
	if p.a.Digests == nil || p.b.Digests == nil {
		return outcome{unknown: needsDigests}, nil
	}
	switch w, agrees := compareMarks(p.a.Digests.Keys, p.b.Digests.Keys); {
	case w == nil && skippedWrites(p) != "":
		return outcome{difference: skippedWrites(p)}, nil
	case w == nil && agrees == nil:
		return outcome{unknown: "one has compacted the revisions at which the other can be compared"}, nil
	case w == nil:
		return agreement("revision", *agrees, overlap(p.a.Digests.Keys, p.b.Digests.Keys)), nil
	case p.a.Files != nil && p.b.Files != nil:
		revision, key, err := firstDifferentRecord(p, *w)
		return outcome{difference: fmt.Sprintf("first at revision %d, in key %s", revision, text.Word(key))}, err
	case w.after == 0:
		return outcome{difference: fmt.Sprintf("in a key written at or before revision %d", w.upTo)}, nil
	default:
		return outcome{difference: "first in " + text.Span("revision", w.after+1, w.upTo)}, nil
	}
}

// skippedWrites describes a member that has applied no less of the log than the
// other, yet has fewer revisions. Digests would take that for lag.
func skippedWrites(p pair) string {
	for _, q := range []pair{p, {p.b, p.a}} {
		if value(q.a.ConsistentIndex) >= value(q.b.ConsistentIndex) && value(q.a.Revision) < value(q.b.Revision) {
			return fmt.Sprintf("one is at revision %d after entry %d, and the other at %d after entry %d",
				value(q.a.Revision), value(q.a.ConsistentIndex), value(q.b.Revision), value(q.b.ConsistentIndex))
		}
	}
	return ""
}

// agreement owns up to the edges that reports far apart have no shared mark for.
func agreement(noun string, compared, held window) outcome {
	if compared == held {
		return outcome{}
	}
	return outcome{partly: true, unknown: fmt.Sprintf("both hold %s, but their digests meet only from %d to %d, where they agree",
		text.Span(noun, held.after+1, held.upTo), compared.after, compared.upTo)}
}

// firstDifferentRecord looks at the changes in a window, and at the keys that are live at its end.
func firstDifferentRecord(p pair, w window) (revision int64, key string, err error) {
	type change struct {
		revision int64
		key      string
		sum      Sum
	}
	var h hasher
	balance := map[change]int{}
	for sign, m := range map[int]*datadir.Member{1: p.a.Files, -1: p.b.Files} {
		live := map[string]change{}
		err = errors.Join(err, eachRecord(m.Current().Backend.DB, func(kv *snapdb.KeyValue) {
			if uint64(kv.Main) > w.upTo {
				return
			}
			c := change{kv.Main, string(kv.Key), h.record(kv)}
			delete(live, c.key)
			switch {
			case w.after > 0 && uint64(kv.Main) > w.after:
				balance[c] += sign
			case w.after == 0 && !kv.Tombstone:
				live[c.key] = c
			}
		}))
		for _, c := range live {
			balance[c] += sign
		}
	}
	for c, n := range balance {
		earlier := cmp.Or(cmp.Compare(c.revision, revision), cmp.Compare(c.key, key)) < 0
		if n != 0 && (revision == 0 || earlier) {
			revision, key = c.revision, c.key
		}
	}
	return revision, key, err
}

// compareHashes uses etcd's HashKV, which covers the history since the compaction.
func compareHashes(ctx context.Context, p pair) outcome {
	revision := min(value(p.a.Revision), value(p.b.Revision))
	a, errA := p.a.hash(ctx, revision)
	b, errB := p.b.hash(ctx, revision)
	sameRelease := p.a.Live != nil && p.b.Live != nil && p.a.Live.Release == p.b.Live.Release
	switch err := cmp.Or(errA, errB); {
	case err != nil:
		return outcome{unknown: err.Error()}
	case max(a.CompactRevision, 0) != max(b.CompactRevision, 0):
		return outcome{unknown: "they have compacted to different revisions"}
	case a.Hash == b.Hash:
		return outcome{}
	case a.CompactRevision > 0 && !sameRelease:
		return outcome{unknown: "their hashes differ, but releases do not all hash a compacted db alike"}
	}
	return outcome{difference: fmt.Sprintf("their hashes at revision %d are %d and %d", revision, a.Hash, b.Hash)}
}

func (v *View) hash(ctx context.Context, revision int64) (keys.Hash, error) {
	switch {
	case v.Live != nil:
		return v.Live.HashKV(ctx, revision)
	case v.Files == nil:
		return keys.Hash{}, errors.New("a report cannot be held against a running member")
	}
	return keys.HashKV(ctx, v.Files, revision)
}
