package snapdb

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"testing"

	"go.etcd.io/bbolt"
)

// tree is a file whose key bucket is one branch over several leaves.
type tree struct {
	file   []byte
	branch PageID
	leaves []ref
}

func newTree(t *testing.T, content rows, freelist bool) *tree {
	tr := &tree{file: image(t, content, freelist)}
	roots, err := openImage(t, tr.file).newWalker(nil).roots()
	must(t, err)
	tr.branch = PageID(le.Uint64(roots[0].Value))
	var e element
	for i := range tr.page(tr.branch).count() {
		tr.page(tr.branch).element(i, &e)
		tr.leaves = append(tr.leaves, ref{id: e.child, low: bytes.Clone(e.key)})
		if i > 0 {
			tr.leaves[i-1].high = tr.leaves[i].low
		}
	}
	return tr
}

func (tr *tree) page(id PageID) page { return tr.file[id*smallPage:][:smallPage] }

// element returns the bytes of a page from one element on.
func (tr *tree) element(id PageID, i int) []byte { return tr.page(id)[pageHeaderSize+i*elementSize:] }

// repoint makes the branch name another page in place of its third leaf.
func (tr *tree) repoint(id PageID) ref {
	le.PutUint64(tr.element(tr.branch, 2)[8:], uint64(id))
	return ref{id: id, low: tr.leaves[2].low, high: tr.leaves[2].high}
}

func TestDamagedPages(t *testing.T) {
	inLeaf := func(change func(*tree, page)) func(*tree) ref {
		return func(tr *tree) ref {
			change(tr, tr.page(tr.leaves[2].id))
			return tr.leaves[2]
		}
	}
	tests := map[string]struct {
		fault  PageFault
		damage func(*tree) (lost ref)
	}{
		"zeroed leaf":      {WrongPage, inLeaf(func(_ *tree, p page) { clear(p) })},
		"misplaced leaf":   {WrongPage, inLeaf(func(tr *tree, p page) { copy(p, tr.page(tr.leaves[0].id)) })},
		"stale leaf":       {KeyOrder, inLeaf(func(tr *tree, p page) { copy(p[8:], tr.page(tr.leaves[4].id)[8:]) })},
		"wrong flags":      {WrongType, inLeaf(func(_ *tree, p page) { p[8] = freelistFlag })},
		"huge count":       {BadElement, inLeaf(func(_ *tree, p page) { le.PutUint16(p[10:], 0xffff) })},
		"zero count":       {BadElement, inLeaf(func(_ *tree, p page) { le.PutUint16(p[10:], 0) })},
		"huge overflow":    {OutOfBounds, inLeaf(func(_ *tree, p page) { le.PutUint32(p[12:], 1<<32-1) })},
		"huge value":       {BadElement, inLeaf(func(_ *tree, p page) { le.PutUint32(p[pageHeaderSize+12:], 1<<32-1) })},
		"child is a meta":  {OutOfBounds, func(tr *tree) ref { return tr.repoint(1) }},
		"child is too far": {OutOfBounds, func(tr *tree) ref { return tr.repoint(1 << 63) }},
		"shared child":     {ReachedTwice, func(tr *tree) ref { return tr.repoint(tr.leaves[0].id) }},
		"cycle":            {ReachedTwice, func(tr *tree) ref { return tr.repoint(tr.branch) }},
		"keys out of order": {KeyOrder, inLeaf(func(_ *tree, p page) {
			var e element
			p.element(1, &e)
			e.key[7] = 0
		})},
		"leaf without its first key": {Stale, inLeaf(func(_ *tree, p page) {
			var e element
			p.element(0, &e)
			e.key[len(e.key)-1]++
		})},
		"zeroed branch": {WrongPage, func(tr *tree) ref {
			clear(tr.page(tr.branch))
			return ref{id: tr.branch}
		}},
		"branch key outside the page": {BadElement, func(tr *tree) ref {
			le.PutUint32(tr.element(tr.branch, 1), smallPage)
			return ref{id: tr.branch}
		}},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			content := rows{KeyBucket: numbered(30, 100), MetaBucket: {TermKey: string(EncodeUint(3))}}
			tr := newTree(t, content, false)
			lost := test.damage(tr)
			db := openImage(t, tr.file)
			result, found := survey(t, db)

			equal(t, "damage count", result.DamageCount, 1)
			got := result.Damage[0]
			equal(t, "damage", *got, PageError{
				Fault: test.fault, Page: lost.id, Offset: db.Offset(lost.id), Detail: got.Detail,
				Bucket: KeyBucket, Low: lost.low, High: lost.high,
			})
			maps.DeleteFunc(content[KeyBucket], func(key, _ string) bool {
				return key >= string(lost.low) && (lost.high == nil || key < string(lost.high))
			})
			equal(t, "keys outside the lost range", found[KeyBucket], content[KeyBucket])
			equal(t, "the next bucket", found[MetaBucket], content[MetaBucket])

			strict, _ := errors.AsType[*PageError](db.Scan(Scan{Bucket: KeyBucket}, func(*Item) error { return nil }))
			equal(t, "error of a strict scan", strict, got)
		})
	}
}

func faultsOf(s *Survey) (faults []PageFault) {
	for _, damage := range s.Damage {
		faults = append(faults, damage.Fault)
	}
	return faults
}

func TestBranchOutOfOrderLosesNoKeys(t *testing.T) {
	content := rows{KeyBucket: numbered(30, 100)}
	tr := newTree(t, content, false)
	var e element
	tr.page(tr.branch).element(2, &e)
	e.key[0] = 0x7f
	result, found := survey(t, openImage(t, tr.file))
	equal(t, "faults", faultsOf(result), []PageFault{KeyOrder})
	equal(t, "rows", found, content)
}

func TestTruncatedFile(t *testing.T) {
	file := image(t, rows{KeyBucket: numbered(30, 100)}, false)
	db := openImage(t, file[:openImage(t, file).Meta.Root*smallPage+100])
	result, _ := survey(t, db)
	equal(t, "faults", faultsOf(result), []PageFault{BeyondFile})
	equal(t, "bucket", result.Damage[0].Bucket, "")
	state, err := db.ReadState()
	must(t, err)
	equal(t, "partial", state.Partial, true)
}

func TestChainOfBranchesIsTooDeep(t *testing.T) {
	tr := newTree(t, rows{KeyBucket: numbered(30, 100), LeaseBucket: numbered(2, 2*maxDepth*smallPage)}, false)
	roots, err := openImage(t, tr.file).newWalker(nil).roots()
	must(t, err)
	spare := PageID(le.Uint64(roots[1].Value))
	le.PutUint16(tr.page(tr.branch)[10:], 1)
	only := tr.element(tr.branch, 0)
	copy(tr.page(tr.branch)[pageHeaderSize+elementSize:], tr.page(tr.branch)[pageHeaderSize+le.Uint32(only):][:le.Uint32(only[4:])])
	le.PutUint32(only, elementSize)
	le.PutUint64(only[8:], uint64(spare))
	for id := spare; id < spare+maxDepth; id++ {
		copy(tr.page(id), tr.page(tr.branch))
		le.PutUint64(tr.page(id), uint64(id))
		le.PutUint64(tr.element(id, 0)[8:], uint64(id+1))
	}
	var faults []PageFault
	scanPairs(t, openImage(t, tr.file), tr.file, Scan{Bucket: KeyBucket, Damaged: func(e *PageError) { faults = append(faults, e.Fault) }})
	equal(t, "faults", faults, []PageFault{TooDeep})
}

func TestNestedBucket(t *testing.T) {
	result, _ := survey(t, openImage(t, imageOf(t, false, func(tx *bbolt.Tx) error {
		bucket, err := tx.CreateBucket([]byte(KeyBucket))
		must(t, err)
		_, err = bucket.CreateBucket([]byte("inner"))
		return err
	})))
	equal(t, "faults", faultsOf(result), []PageFault{BadElement})
	equal(t, "lost range", []string{string(result.Damage[0].Low), string(result.Damage[0].High)}, []string{"inner", "inner\x00"})
}

func TestDamagedLastLeafHidesTheRevision(t *testing.T) {
	tr := newTree(t, rows{KeyBucket: numbered(30, 100)}, false)
	last := tr.leaves[len(tr.leaves)-1]
	clear(tr.page(last.id))
	state, err := openImage(t, tr.file).ReadState()
	must(t, err)
	firstLost, err := ParseRevision(last.low)
	must(t, err)
	equal(t, "state", state, &State{Revision: firstLost.Main - 1, RevisionHidden: true})
}

func TestDamagedFreelist(t *testing.T) {
	tr := newTree(t, rows{KeyBucket: numbered(30, 100)}, true)
	db := openImage(t, tr.file)
	list := tr.page(db.Meta.Freelist)
	free, count := PageID(le.Uint64(list[pageHeaderSize:])), list.count()

	le.PutUint16(list[10:], 4)
	for i, id := range []PageID{free, free, tr.branch, 1} {
		le.PutUint64(list[pageHeaderSize+8*i:], uint64(id))
	}
	result, _ := survey(t, db)
	equal(t, "freelist", result.Freelist, &Freelist{
		Page: db.Meta.Freelist, InUse: []PageID{tr.branch}, Repeated: []PageID{free}, Invalid: []PageID{1}, Leaked: int64(count - 1),
	})

	le.PutUint16(list[10:], 1000)
	result, _ = survey(t, db)
	equal(t, "problem", result.Freelist.Unreadable, "claims 1000 entries, more than it can hold")
}

func TestDamagedMetaPages(t *testing.T) {
	sound := image(t, rows{KeyBucket: numbered(3, 10)}, false)
	for want, offset := range map[error]int{errMagic: 0, errVersion: 4, errChecksum: 20} {
		for id := range 2 {
			file := slices.Clone(sound)
			file[id*smallPage+pageHeaderSize+offset] ^= 1
			db := openImage(t, file)
			if db.Meta.ID != PageID(1-id) || !errors.Is(db.Other.Err, want) || db.Older() != nil {
				t.Errorf("%v in page %d: got %+v and %+v", want, id, db.Meta, db.Other)
			}
			file[(1-id)*smallPage+pageHeaderSize+offset] ^= 1
			_, err := newDB("memory", bytes.NewReader(file), int64(len(file)))
			_, rejected := errors.AsType[*MetaError](err)
			equal(t, "rejected with both damaged", rejected, true)
			equal(t, "still a backend", IsBackend(bytes.NewReader(file)), offset != 0)
		}
	}
}

func TestOlderViewPrecedesTheLastWrite(t *testing.T) {
	db := openImage(t, image(t, rows{KeyBucket: nil}, false))
	newer, err := db.Buckets()
	must(t, err)
	older, err := db.Older().Buckets()
	must(t, err)
	equal(t, "buckets", [][]Bucket{older, newer}, [][]Bucket{nil, {KeyBucket}})
}

func TestBackupTrailer(t *testing.T) {
	file := image(t, rows{KeyBucket: numbered(3, 10)}, false)
	equal(t, "trailer on a plain db", openImage(t, file).HasTrailer, false)
	sum := sha256.Sum256(file)
	backup := slices.Concat(file, sum[:])
	for _, want := range []bool{true, false} {
		db := openImage(t, backup)
		matches, err := db.TrailerMatches()
		must(t, err)
		equal(t, "trailer, size and match", []any{db.HasTrailer, int(db.Size), matches}, []any{true, len(file), want})
		backup[len(file)-1] ^= 1
	}
}
