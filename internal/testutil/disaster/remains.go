package disaster

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// remains is what damage has left of a life in the files of a scene.
type remains struct {
	life  *Life
	final *contents

	// db is the bytes of the member's db.
	db []byte
	// trueRows are the final rows that some page of the db has, free or not.
	// falseRows are those that a page with no other flaw has with other bytes.
	trueRows, falseRows map[string]bool
	// creations has the key and the create revision of every row in some page, or in the source.
	creations map[keyAt]bool

	// logged is the data of every entry with a good CRC, in a segment or a .broken file.
	// replayed is that of the entries that etcd reads before it meets damage.
	logged, replayed []byte
	// logGoesOn is set if a later write to the WAL began after the one that is damaged.
	logGoesOn bool

	// source is the tree of From. It is empty if there is none of this history.
	source *contents
}

// keyAt is a key and a revision.
type keyAt struct {
	key      string
	revision int64
}

func (l *Life) inspect(t etcdtest.T, s *Scene) *remains {
	r := &remains{life: l, final: l.finalContents(t), source: &contents{}, creations: map[keyAt]bool{}}
	r.readPages(t, dbPath(s.Dir))
	for _, path := range segments(t, s.Dir) {
		r.replayed = append(r.replayed, r.readSegment(t, path)...)
	}
	for _, path := range glob(t, walPath(s.Dir), "*.broken") {
		r.readSegment(t, path)
	}
	if s.From != "" && !s.fromTwin {
		r.source = readContents(t, s.From)
	}
	for _, kv := range r.source.writes() {
		r.creations[keyAt{string(kv.Key), kv.CreateRevision}] = true
	}
	return r
}

// readPages reads every page, since a row that the tree has lost may survive in a free one.
func (r *remains) readPages(t etcdtest.T, path string) {
	r.db = readFile(t, path)
	r.trueRows, r.falseRows = map[string]bool{}, map[string]bool{}
	db, err := snapdb.Open(path)
	if err != nil {
		db, err = snapdb.CarveContext(context.Background(), path)
	}
	must(t, err)
	defer db.Close()
	truth := r.final.buckets[snapdb.KeyBucket]
	must(t, db.Pages(func(p *snapdb.Page) error {
		hasBadRow := slices.ContainsFunc(p.Items, func(item snapdb.Item) bool { return !decodes(snapdb.KeyBucket, &item) })
		looksSound := p.Regular && !hasBadRow
		for _, item := range p.Items {
			if kv := new(snapdb.KeyValue); kv.Decode(&item) == nil {
				r.creations[keyAt{string(kv.Key), kv.CreateRevision}] = true
			}
			key := string(item.Key)
			switch {
			case !truth.has(key):
			case truth[key] == string(item.Value):
				r.trueRows[key] = true
			case looksSound:
				r.falseRows[key] = true
			}
		}
		return nil
	}))
}

// readSegment returns the entries before the first damage.
func (r *remains) readSegment(t etcdtest.T, path string) (beforeDamage []byte) {
	segment, err := wal.Stat(path)
	must(t, err)
	var pastDamage, pastItsWrite bool
	must(t, segment.RecordsContext(context.Background(), func(record *wal.Record) error {
		switch {
		case record.Damage != wal.Sound:
			pastDamage = true
		case record.Type == wal.StateRecord:
			// etcd ends a write with the hard state.
			pastItsWrite = pastDamage
		case record.Type == wal.EntryRecord:
			r.logged = append(r.logged, record.Data...)
			r.logGoesOn = r.logGoesOn || pastItsWrite
			if !pastDamage {
				beforeDamage = append(beforeDamage, record.Data...)
			}
		}
		return nil
	}))
	return beforeDamage
}

// logHas finds a write by its value, which the workload never repeats.
func (r *remains) logHas(revision int64, value []byte) bool {
	return revision > r.life.purgedRevision && bytes.Contains(r.logged, value)
}

func (r *remains) lastWrite() snapdb.KeyValue {
	writes := r.final.writes()
	return writes[len(writes)-1]
}

// logIsReadToItsEnd needs a life whose last write is a put.
func (r *remains) logIsReadToItsEnd() bool { return bytes.Contains(r.replayed, r.lastWrite().Value) }

func (r *remains) sourceHas(bucket snapdb.Bucket, key string) bool {
	return r.source.buckets[bucket][key] == r.final.buckets[bucket][key]
}

// logGrants looks for a LeaseGrantRequest, whose fields are the TTL and the ID.
func (r *remains) logGrants(lease snapdb.Lease) bool {
	const ttlTag, idTag = 0x08, 0x10
	request := binary.AppendUvarint([]byte{ttlTag}, uint64(lease.TTL))
	request = binary.AppendUvarint(append(request, idTag), uint64(lease.ID))
	return bytes.Contains(r.logged, request)
}

// isStored searches the db's bytes, since a small bucket lies inside another page's value.
func (r *remains) isStored(bucket snapdb.Bucket, key string) bool {
	return r.sourceHas(bucket, key) || bytes.Contains(r.db, []byte(key+r.final.buckets[bucket][key]))
}

func (r *remains) gone(t etcdtest.T) Gone {
	gone := Gone{Leases: r.leasesGone(t), Accounts: r.accountsGone(t)}
	isLive := map[keyAt]bool{}
	for _, key := range r.life.want.Keys {
		isLive[keyAt{key.Key, key.ModRevision}] = true
	}
	truth := r.final.buckets[snapdb.KeyBucket]
	for row := range truth {
		kv := truth.write(row)
		isLogged := r.logHas(kv.Main, kv.Value)
		isOlderThanLog := !kv.Tombstone && kv.CreateRevision <= r.life.purgedRevision
		switch {
		case r.trueRows[row], r.sourceHas(snapdb.KeyBucket, row):
		case !isLogged && isLive[keyAt{string(kv.Key), kv.Main}]:
			gone.Values++
		case !isLogged && kv.Main > r.final.compacted():
			gone.History++
		case isLogged && isOlderThanLog && !r.creations[keyAt{string(kv.Key), kv.CreateRevision}]:
			gone.Versions++
		}
	}
	return gone
}

func (r *remains) leasesGone(t etcdtest.T) (count int) {
	leases := r.final.buckets[snapdb.LeaseBucket]
	for key := range leases {
		lease, err := snapdb.DecodeLease(leases.item(key))
		must(t, err)
		if !r.isStored(snapdb.LeaseBucket, key) && !r.logGrants(lease) {
			count++
		}
	}
	return count
}

func (r *remains) accountsGone(t etcdtest.T) (count int) {
	if r.life.wholeLog {
		return 0
	}
	// No account is made between this backup and the purge.
	beforeLog := readContents(t, r.life.backups[1])
	for _, bucket := range []snapdb.Bucket{snapdb.AuthUsersBucket, snapdb.AuthRolesBucket} {
		for name := range r.final.buckets[bucket] {
			if beforeLog.buckets[bucket].has(name) && !r.isStored(bucket, name) {
				count++
			}
		}
	}
	return count
}
