package rebuild

import (
	"cmp"
	"hash/maphash"
	"math"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/snapdb"
)

// position is the place of a row in the key bucket.
type position struct{ main, sub int64 }

func positionOf(revision snapdb.Revision) position { return position{revision.Main, revision.Sub} }

func (p position) compare(q position) int {
	return cmp.Or(cmp.Compare(p.main, q.main), cmp.Compare(p.sub, q.sub))
}

func (p position) before(q position) bool { return p.compare(q) < 0 }

func (p position) next() position { return position{p.main, p.sub + 1} }

// row is one copy of a row of the key bucket.
type row struct {
	timeline.Row
	leaf   *node
	offset int64
	size   int
	// sum is a hash of all its bytes.
	sum uint64
	// suspect is set when it looks as if a page of its value was lost.
	suspect bool
	// isBump is set for the empty row that raises the revision.
	isBump bool

	// The rest sums up all equal copies.
	liveAt int64
	// whole is set if some copy is from before any compaction of its revision.
	whole bool
	// inDB is set if some copy is in the member's own db, and inTree if its newest tree has that one.
	inDB, inTree bool
}

func (r *row) position() position { return positionOf(r.Revision) }

func (r *row) read() ([]byte, error) {
	value := make([]byte, r.size)
	_, err := r.leaf.file.db.Content().ReadAt(value, r.offset)
	return value, err
}

// node is a leaf or a branch of some version of the key bucket's tree.
type node struct {
	file  *file
	first position
	// rows are the sound ones of a leaf. runs are the stretches of it with no unsound row,
	// and unsound has where each of the others lies.
	rows    []*row
	runs    []stretch
	unsound []position
	// closed is set for a leaf that is known to end with its last run.
	closed   bool
	children []child

	dating
	// firstDead is a leaf's lowest revision that a compaction is known to remove.
	firstDead int64
	shape     *shape
	lastWalk  int
}

// dating is what is known of the time that a page is of.
type dating struct {
	// liveAt is a revision at which none of a leaf's older rows had been replaced or deleted.
	liveAt int64
	// compactedTo is the highest that a compaction can have reached when the page was written.
	compactedTo int64
	// rooted is set if some list of buckets leads here, and newest if the newest does.
	rooted, newest bool
}

type child struct {
	first position
	page  snapdb.PageID
}

// stretch is the positions from one up to, and not including, another.
type stretch struct{ from, to position }

// root is one version of the list of buckets, and so one commit of the db.
type root struct {
	*datadir.Backend
	// top is where its key bucket begins, or nil if that page is no longer one.
	top *node
	// isMeta is set if a meta page leads to it.
	isMeta bool
}

// file is all that can be read of one bbolt file, page by page.
type file struct {
	db    *snapdb.DB
	nodes map[snapdb.PageID]*node
	// readable says of each page whether it is a part of some leaf or branch.
	readable []bool
	// roots are the newest few, newest first.
	roots []*root
	// leasePages are the leaves of any version of the lease bucket.
	leasePages  [][]smallRow
	leaseBranch bool
	// looseAccounts are the users and roles in the leaves of any version of their buckets.
	looseAccounts []smallRow
	// unsoundKeys are the names that can still be read in unsound rows.
	unsoundKeys map[position]string
	seed        maphash.Seed
	walks       int
}

// maxRoots is how many commits of a file are looked at. The pages of older ones
// are mostly in use again.
const maxRoots = 8

// readFile reads every page, and keeps the roots that belong to the file's own history.
func readFile(db *snapdb.DB, seed maphash.Seed, belongs func(*root) bool) (*file, error) {
	f := &file{db: db, nodes: map[snapdb.PageID]*node{}, unsoundKeys: map[position]string{}, seed: seed}
	f.readable = make([]bool, db.Size/int64(db.Meta.PageSize))
	var lists []snapdb.PageID
	err := db.Pages(func(page *snapdb.Page) error {
		f.markReadable(page)
		switch firstKey := firstKeyOf(page); {
		case snapdb.Bucket(firstKey) == snapdb.AlarmBucket:
			lists = append(lists, page.ID)
		case beginsWithAccount(page):
			f.looseAccounts = append(f.looseAccounts, accountRows(page)...)
		case len(firstKey) == leaseKeySize:
			f.addLeasePage(page)
		case len(page.Children) > 0:
			f.addBranch(page)
		default:
			if n := f.readLeaf(page); len(n.rows) > 0 {
				f.nodes[page.ID] = n
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return f, f.readRoots(lists, belongs)
}

func firstKeyOf(page *snapdb.Page) []byte {
	switch {
	case len(page.Children) > 0:
		return page.Children[0].Key
	case len(page.Items) > 0:
		return page.Items[0].Key
	}
	return nil
}

func (f *file) newNode() *node {
	return &node{file: f, dating: dating{compactedTo: math.MaxInt64}, firstDead: math.MaxInt64}
}

func (f *file) addBranch(page *snapdb.Page) {
	n := f.newNode()
	for i, c := range page.Children {
		revision, err := snapdb.ParseRevision(c.Key)
		if err != nil || (i > 0 && !n.children[i-1].first.before(positionOf(revision))) {
			return
		}
		n.children = append(n.children, child{positionOf(revision), c.Page})
	}
	n.first = n.children[0].first
	if page.Regular {
		f.nodes[page.ID] = n
	}
}

func (f *file) readLeaf(page *snapdb.Page) *node {
	n := f.newNode()
	var last position
	inRun := false
	for i := range page.Items {
		var kv snapdb.KeyValue
		item := &page.Items[i]
		sound := kv.Decode(item) == nil && isSound(&kv)
		at := positionOf(kv.Revision)
		if i == 0 {
			n.first = at
		}
		if !sound || !last.before(at) {
			n.unsound = append(n.unsound, last.next())
			inRun = false
			if len(kv.Key) > 0 && !kv.Tombstone {
				f.unsoundKeys[at] = string(kv.Key)
			}
			continue
		}
		if !inRun {
			n.runs = append(n.runs, stretch{from: at})
		}
		n.rows = append(n.rows, f.newRow(n, item, &kv))
		n.runs[len(n.runs)-1].to = at.next()
		last = at
		inRun = true
	}
	n.closed = inRun && page.Regular
	return n
}

func isSound(kv *snapdb.KeyValue) bool {
	switch {
	case kv.IsBump():
		return true
	case kv.Tombstone:
		return len(kv.Key) > 0 && kv.ModRevision == 0
	}
	createdFirst := kv.Version > 1 && kv.CreateRevision > 0 && kv.CreateRevision <= kv.Main
	createdNow := kv.Version == 1 && kv.CreateRevision == kv.Main
	return len(kv.Key) > 0 && kv.ModRevision == kv.Main && (createdFirst || createdNow)
}

func (f *file) newRow(leaf *node, item *snapdb.Item, kv *snapdb.KeyValue) *row {
	return &row{
		Row: timeline.Row{
			Revision: kv.Revision, Key: string(kv.Key), Value: maphash.Bytes(f.seed, kv.Value),
			Created: kv.CreateRevision, Version: kv.Version, Lease: kv.Lease,
		},
		leaf: leaf, offset: item.Offset, size: len(item.Value), sum: maphash.Bytes(f.seed, item.Value),
		suspect: f.db.SpansZeroedPage(item), isBump: kv.IsBump(),
	}
}

// readRoots takes the pages that the meta pages name, and those that look like a list of buckets.
func (f *file) readRoots(lists []snapdb.PageID, belongs func(*root) bool) error {
	var named []snapdb.PageID
	for _, meta := range []snapdb.MetaPage{f.db.Meta, f.db.Other} {
		if meta.Err == nil && meta.Root != 0 && !slices.Contains(named, meta.Root) {
			named = append(named, meta.Root)
		}
	}
	unnamed := slices.DeleteFunc(lists, func(id snapdb.PageID) bool { return slices.Contains(named, id) })
	for i, id := range slices.Concat(named, unnamed) {
		view := f.db.WithRoot(id)
		if buckets, err := view.Buckets(); err != nil || !slices.Contains(buckets, snapdb.MetaBucket) {
			continue
		}
		state, err := view.ReadState()
		if err != nil {
			return err
		}
		backend := &datadir.Backend{Path: view.Path, Size: view.Size, DB: view, State: state}
		if r := (&root{Backend: backend, isMeta: i < len(named)}); belongs(r) {
			f.roots = append(f.roots, r)
		}
	}
	// With both meta pages at hand, a list that neither names was never committed, or is older.
	metasAreWhole := f.db.Meta.Err == nil && f.db.Other.Err == nil
	slices.SortStableFunc(f.roots, func(a, b *root) int {
		if metasAreWhole && a.isMeta != b.isMeta {
			return cmp.Compare(rank(!a.isMeta), rank(!b.isMeta))
		}
		return cmp.Or(cmp.Compare(b.ConsistentIndex, a.ConsistentIndex), cmp.Compare(b.mark(), a.mark()), cmp.Compare(b.finished(), a.finished()))
	})
	f.roots = f.roots[:min(len(f.roots), maxRoots)]
	for _, r := range f.roots {
		if err := f.findTop(r); err != nil {
			return err
		}
	}
	return nil
}

// mark is the revision to which a compaction was last begun.
func (r *root) mark() int64 { return r.ScheduledCompaction }

// finished is the revision to which one last ended. Only damage puts that above the mark.
func (r *root) finished() int64 { return min(r.FinishedCompaction, r.ScheduledCompaction) }

func (f *file) findTop(r *root) error {
	id, err := r.DB.RootOf(snapdb.KeyBucket)
	if err != nil || id != 0 {
		r.top = f.nodes[id]
		return err
	}
	// A small bucket lies inside the list of buckets.
	inline := &snapdb.Page{Regular: true}
	err = r.DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, Damaged: func(*snapdb.PageError) { inline.Regular = false }}, func(item *snapdb.Item) error {
		inline.Items = append(inline.Items, snapdb.Item{Key: slices.Clone(item.Key), Value: slices.Clone(item.Value), Offset: item.Offset})
		return nil
	})
	r.top = f.readLeaf(inline)
	if len(r.top.rows) > 0 {
		f.nodes[r.DB.Meta.Root] = r.top
	}
	return err
}

// rank orders by several faults, of which each outweighs all after it.
func rank(faults ...bool) (weight int) {
	for _, present := range faults {
		weight *= 2
		if present {
			weight++
		}
	}
	return weight
}
