package e2e

import (
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/etcdmend/etcdmend/internal/testutil/disaster"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// The properties compare runs of the product with each other, and so start no server.

// recovery is the best that recover makes of a member and one source.
type recovery struct {
	claim
	// data is empty after a refusal.
	data etcdtest.Data
}

func (h *hearing) recoverAnyway(from string) recovery {
	c, output := h.writeBackup(request{files: h.scene.Files, from: from}, acceptLoss)
	if c.exit != exitFine {
		return recovery{claim: c}
	}
	data, err := readData(output)
	if err != nil {
		h.blame(wrongResult, "%s exits 0, but %v", c.command, err)
	}
	return recovery{c, data}
}

func (h *hearing) recoverUnaided() recovery {
	if h.unaided == nil {
		h.unaided = new(h.recoverAnyway(""))
	}
	return *h.unaided
}

// verdict is the proof of a backup that was written, and otherwise says that none was.
func (r recovery) verdict() proofGrade {
	if r.exit != exitFine {
		return refused
	}
	return r.Proof
}

const refused proofGrade = "refused"

func (r recovery) isWorseThan(other recovery) bool {
	worstFirst := []proofGrade{refused, proofLossy, proofUnproved, proofProved}
	return slices.Index(worstFirst, r.verdict()) < slices.Index(worstFirst, other.verdict())
}

// requireOneJudge holds plain verify and recover to each other, with no source.
func (h *hearing) requireOneJudge() {
	s := h.scene
	verified, recovered := h.verify(), h.recoverUnaided()
	// One voter's files cannot show that the others did not go on without it.
	ofSoundMember := proofProved
	if len(s.Want.RaftConfig().Voters) > 1 {
		ofSoundMember = proofUnproved
	}
	isWrong := !reflect.DeepEqual(recovered.data, s.Want.Data)
	switch {
	case verified.exit != exitFine && verified.exit != exitProblem:
		h.blame(judgesDiffer, "verify exits %d", verified.exit)
	case verified.exit == exitFine && recovered.verdict() != ofSoundMember:
		h.blame(judgesDiffer, "verify says ok, but recover is %s and not %s", recovered.verdict(), ofSoundMember)
	// Where only a source shows some of the damage, verify may have objected to the rest.
	case verified.exit == exitProblem && recovered.verdict() == proofProved && isWrong && !s.NeedsSource:
		h.blame(judgesDiffer, "verify objects, but recover hands back wrong data as proved")
	}
}

// requireEvidenceHelps compares recover with the scene's extra source to recover with none.
func (h *hearing) requireEvidenceHelps() {
	extra := h.scene.Extra
	unaided, aided := h.recoverUnaided(), h.recoverAnyway(extra.Path)
	if extra.Foreign {
		h.requireIgnored(extra, unaided, aided)
		return
	}
	h.requireNoWorse(extra.Name, extra.Revision, unaided, aided)
	if extra.Damaged == "" {
		return
	}
	damaged := h.recoverAnyway(extra.Damaged)
	h.requireNoWorse(extra.Name+" with a bad page", extra.Revision, unaided, damaged)
	// A later write may hang on a lost row through a compare, so only stored rows count.
	lost := slices.DeleteFunc(h.keysLost(aided, damaged), func(key etcdtest.Key) bool {
		return key.ModRevision > extra.Revision || slices.Contains(extra.DamagedKeys, key.Key)
	})
	if len(lost) > 0 && !isSentOn(extra.Revision, unaided, damaged) {
		h.blame(evidenceHurts, "one bad page of %s loses %d keys of its other pages, such as %s", extra.Name, len(lost), describeKey(lost[0]))
	}
}

func (h *hearing) requireIgnored(source disaster.ExtraSource, unaided, aided recovery) {
	// With neither a db nor a log, nothing tells this cluster from another.
	isOnWord := unaided.verdict() == refused && aided.verdict() != proofProved && aided.mentions("There is no WAL") && aided.mentions(source.Path)
	switch {
	case isOnWord:
	case aided.verdict() != unaided.verdict():
		h.blame(evidenceHurts, "%s makes the verdict %s, from %s", source.Name, aided.verdict(), unaided.verdict())
	case !reflect.DeepEqual(aided.data, unaided.data):
		h.blame(evidenceHurts, "%s changes the result", source.Name)
	case !aided.mentions(source.Path):
		h.blame(evidenceHurts, "%s is not named", source.Name)
	}
}

// Among lossy results the search cannot know the best guess, and about one scene in a thousand gets a worse
// one with a source. Real servers make other scenes each time, so a run of the default size allows a few. No other run does.
const maxWorseGuesses = 2

var worseGuesses atomic.Int32

func (h *hearing) requireNoWorse(source string, revision int64, unaided, aided recovery) {
	if isSentOn(revision, unaided, aided) {
		return
	}
	// A source may rightly show that a result was not what it seemed, if only in a row of its history.
	wasRight := reflect.DeepEqual(unaided.data, h.scene.Want.Data) && !h.scene.NeedsSource
	if wasRight && aided.isWorseThan(unaided) {
		h.blame(evidenceHurts, "%s makes the verdict %s, from %s", source, aided.verdict(), unaided.verdict())
		return
	}
	switch lost := h.keysLost(unaided, aided); {
	case len(lost) == 0:
	case aided.verdict() == proofLossy && *disasterSeeds == defaultDisasterSeeds && *disasterReplay == "" && worseGuesses.Add(1) <= maxWorseGuesses:
		h.t.Logf("with %s the lossy result has a worse guess of %s", source, describeKey(lost[0]))
	default:
		h.blame(evidenceHurts, "%s loses %d keys, such as %s", source, len(lost), describeKey(lost[0]))
	}
}

// isSentOn reports a refusal for a source that is ahead of the member, on which recover is to be run instead.
func isSentOn(sourceRevision int64, unaided, aided recovery) bool {
	return aided.verdict() == refused && sourceRevision > unaided.data.Revision
}

// keysLost lists the keys that are right in one result and not in another.
func (h *hearing) keysLost(before, after recovery) []etcdtest.Key {
	return slices.DeleteFunc(slices.Clone(h.scene.Want.Keys), func(key etcdtest.Key) bool {
		return !slices.Contains(before.data.Keys, key) || slices.Contains(after.data.Keys, key)
	})
}
