package proof

import (
	"math"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
)

// life is what the check knows of one key.
type life struct {
	// stored is the key as the db's rows so far leave it.
	stored model.Key
	// kept is the db's last row up to the mark.
	kept candidate
	// maker is the step of the log that last put the key.
	maker int32
	// after is what the key's first row above the mark shows of its state at the mark.
	after       model.Answer
	hasRowAfter bool
	// hasUnconfirmedVersion is set while its version rests on a row that is not stored.
	hasUnconfirmedVersion bool
	// isConfirmed is set if its last stored row is in two files, or is just what its entry makes of the one before.
	isConfirmed bool
	// Most keys have no doubts, and share noDoubts. Change them only through editDoubts.
	*doubts
}

// doubts are what other pages, and entries whose rows may be gone, say of a key.
type doubts struct {
	// rival is a later row than the kept one, up to the mark, that some page has and the db lacks.
	rival *rival
	// inBase is the key as the base has it, if the db has no later row.
	inBase *model.Key
	// writtenAt is the revision of the log's last write since rival, or Endless if that is not known, or 0.
	writtenAt int64
	// firstPutAt is the revision of the first put that [model.Key.PutsSeen] counts, or 0 if that is not known.
	firstPutAt int64
	// steps have written it, or chose not to, up to the mark. idled are all that chose not to since the maker.
	steps, idled []int32
	// isUnsure is set if an entry may have ended the row that the db keeps of it.
	isUnsure bool
	// swapped are the revisions at which an unplaced entry would have replaced or deleted it.
	swapped []int64
}

var noDoubts = &doubts{}

func (l *life) editDoubts() *doubts {
	if l.doubts == noDoubts {
		l.doubts = &doubts{}
	}
	return l.doubts
}

// held returns the key as the rows so far leave it, with those of the base.
func (l *life) held() model.Key {
	if l.inBase != nil {
		return *l.inBase
	}
	return l.stored
}

func (l *life) leaveBase() {
	if l.inBase != nil {
		l.editDoubts().inBase = nil
	}
}

// allowsNumbers reports whether a row can follow the logged puts of a key that may be older than those.
func (l *life) allowsNumbers(row *pages.Row, key model.Key) bool {
	seen := int64(key.PutsSeen)
	switch {
	case row.Version < seen:
		return false
	case l.firstPutAt == 0, seen == math.MaxUint16:
		return true
	case row.Version > seen:
		return row.Created < l.firstPutAt
	}
	return row.Created == l.firstPutAt
}

// madeBy notes the step that last wrote the key, or 0 for an entry that is not placed.
func (l *life) madeBy(step int32) {
	l.maker = step
	if l.idled != nil {
		l.editDoubts().idled = nil
	}
}

// candidate is a row that may be the one that a compaction leaves of its key.
type candidate struct {
	revision, offset int64
	// knownTo is the revision up to which the key surely had no later write that the files lack.
	knownTo int64
	isPut   bool
	// inTree is set if an intact tree has it.
	inTree bool
	// isLogged is set if an entry can have made it, and isRooted if a commit of this history has it.
	isLogged, isRooted bool
	// These say what shows it to be compacted away.
	omittedByTree, omittedByLeaf, omittedByGap bool
}

// wasCurrentAt takes in that a compare found the key at a mod revision, with the store at some revision.
func (n *candidate) wasCurrentAt(revision, modified int64) {
	if n.revision == modified {
		n.knownTo = max(n.knownTo, revision)
	}
}

type rival struct {
	candidate
	key model.Key
	// isLiveInSource is set if a source's last commit has it in a leaf from after the mark.
	isLiveInSource bool
}

func (c *checker) lifeOf(key string) *life { return c.lifeBy(model.HashKey(key), key) }

func (c *checker) lifeBy(hash uint64, key string) *life {
	number, isNew := c.lives.Add(hash)
	l := c.lives.At(number)
	if isNew {
		*l = life{stored: model.Key{Name: key}, after: model.Maybe, doubts: noDoubts}
	}
	return l
}

// stateOf returns a key as a row leaves it.
func stateOf(row *pages.Row) model.Key {
	if !row.IsPut() {
		return model.Key{Name: row.Key, Exists: model.No, Modified: row.Main}
	}
	return model.Key{Name: row.Key, Exists: model.Yes, Created: row.Created, Modified: row.Main, Version: row.Version, Lease: row.Lease, Value: row.Value}
}
