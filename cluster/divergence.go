package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/keys"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

func compareLogs(p pair) (outcome, error) {
	if p.a.Live != nil || p.b.Live != nil {
		return outcome{unknown: "a running member does not show its log or passwords. Its leases are compared with other running voters, and with a login so are its users and roles"}, nil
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
		entries, err := wal.Compare(p.a.Files.Log, p.b.Files.Log, w.after+1, w.upTo)
		index := cmp.Or(entries.DiffersAt, w.upTo)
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
	return needsDigests
}

func compareKeys(ctx context.Context, p pair) (outcome, error) {
	if p.a.Live != nil || p.b.Live != nil {
		byHash := compareHashes(ctx, p)
		if skipped := skippedWrites(p); skipped != "" && byHash.difference == "" {
			return outcome{difference: skipped}, nil
		}
		return byHash, nil
	}
	if p.a.Digests == nil || p.b.Digests == nil {
		return needsDigests, nil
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
	if p.a.isRunningLearner() || p.b.isRunningLearner() {
		return outcome{unknown: "a running learner does not show its keys", remedy: "Promote the learner, or stop the members and give their data dirs."}
	}
	revision := min(value(p.a.Revision), value(p.b.Revision))
	a, errA := p.a.hash(ctx, revision)
	b, errB := p.b.hash(ctx, revision)
	sameRelease := p.a.Live != nil && p.b.Live != nil && p.a.Live.Release == p.b.Live.Release
	switch err := cmp.Or(errA, errB); {
	case err != nil:
		return outcome{unknown: err.Error(), remedy: "Give the client URL of every member, and look again."}
	case max(a.CompactRevision, 0) != max(b.CompactRevision, 0):
		return outcome{unknown: "they have compacted to different revisions"}
	case a.Hash == b.Hash:
		return outcome{}
	case a.CompactRevision > 0 && !sameRelease:
		return outcome{unknown: "their hashes differ, but releases do not all hash a compacted db alike", remedy: "Look again once all run one release, or stop them and give their data dirs."}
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
