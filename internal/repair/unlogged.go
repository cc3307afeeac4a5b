package repair

import (
	"hash/maphash"
	"math"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/wal"
)

// proveNothingLost returns an error with ErrUnfit if the member's own db holds data
// that neither the base nor the log would bring back.
func (b Base) proveNothingLost(m *datadir.Member) error {
	own := m.Current().Backend
	if m.Log == nil || own == b.Backend || own.Size == 0 {
		return nil
	}
	// A gap in the log is an obstacle of its own. AppliedByDB comes last, as it may search the file.
	if reach := m.Log.Reach(b.ConsistentIndex); reach < m.Log.Last() && reach < AppliedByDB(m) {
		return nil
	}
	db := own.DB
	if own.Partial {
		carved, err := snapdb.Carve(own.Path)
		if err != nil {
			return nil //nolint:nilerr // it has no page to lose
		}
		defer carved.Close()
		db = carved
	}
	known, err := readKnown(m.Log, b.DB)
	if err != nil {
		return err
	}
	rows := 0
	eachNamedRow(db, func(name row) {
		if !known.rows[name] {
			rows++
		}
	})
	values, err := known.countOtherPuts(db, b.Revision, own.Partial)
	if err == nil && values > 0 && own.DB != nil { // one that lines up with an entry is a damaged copy of it
		var counts *verify.Comparison
		if _, counts, err = verify.AgainstLog(m, own); err == nil {
			values -= counts.Differing
		}
	}
	lost := text.Count(values, "value")
	switch {
	case err != nil || values <= 0 && rows == 0:
		return err
	case values <= 0:
		lost = "users, roles or leases"
	}
	return b.unfit("the db has %s that the log never wrote, as when etcd began a new log after losing its WAL or its --wal-dir. "+
		"If the db does not belong here, move it aside", lost)
}

// row names a user, a role or a lease.
type row struct {
	bucket snapdb.Bucket
	key    string
}

// eachNamedRow visits the users, roles and leases that can be read. A row repeats
// its name, so one with a damaged name does not decode.
func eachNamedRow(db *snapdb.DB, visit func(row)) {
	for _, bucket := range []snapdb.Bucket{snapdb.AuthUsersBucket, snapdb.AuthRolesBucket, snapdb.LeaseBucket} {
		_ = db.Scan(snapdb.Scan{Bucket: bucket, Damaged: func(*snapdb.PageError) {}}, func(item *snapdb.Item) error { // a lost bucket has no rows
			if snapdb.CheckRow(bucket, item) == nil {
				visit(row{bucket, string(item.Key)})
			}
			return nil
		})
	}
}

// put is a key and its value, by their hashes.
type put struct{ key, value uint64 }

// anyValue is for a put that keeps the value as it was.
const anyValue = 0

// known is what a base and a log can make between them.
type known struct {
	seed maphash.Seed
	puts map[put]bool
	rows map[row]bool
}

func readKnown(log *wal.Log, base *snapdb.DB) (*known, error) {
	k := &known{seed: maphash.MakeSeed(), puts: map[put]bool{}, rows: map[row]bool{}}
	if base != nil {
		eachNamedRow(base, func(name row) { k.rows[name] = true })
	}
	var e entries.Entry
	for raw, err := range log.Entries(0, math.MaxUint64) {
		if err != nil {
			return nil, err
		}
		e.Decode(raw)
		switch request := e.Request(); {
		case request.GetAuthUserAdd() != nil:
			k.rows[row{snapdb.AuthUsersBucket, request.GetAuthUserAdd().GetName()}] = true
		case request.GetAuthRoleAdd() != nil:
			k.rows[row{snapdb.AuthRolesBucket, request.GetAuthRoleAdd().GetName()}] = true
		case request.GetLeaseGrant() != nil:
			k.rows[row{snapdb.LeaseBucket, string(snapdb.EncodeUint(uint64(request.GetLeaseGrant().GetID())))}] = true
		default:
			k.add(request.GetPut(), request.GetTxn())
		}
	}
	return k, nil
}

func (k *known) add(request *etcdserverpb.PutRequest, txn *etcdserverpb.TxnRequest) {
	if request != nil {
		p := k.putOf(request.GetKey(), request.GetValue())
		if request.GetIgnoreValue() {
			p.value = anyValue
		}
		k.puts[p] = true
	}
	for _, op := range slices.Concat(txn.GetSuccess(), txn.GetFailure()) {
		k.add(op.GetRequestPut(), op.GetRequestTxn())
	}
}

func (k *known) putOf(key, value []byte) put {
	return put{maphash.Bytes(k.seed, key), maphash.Bytes(k.seed, value)}
}

// countOtherPuts counts the db's puts after a revision that no entry has. With
// loose set it also reads every leaf in the file, for a db that has lost its tree.
func (k *known) countOtherPuts(db *snapdb.DB, after int64, loose bool) (int, error) {
	others := map[snapdb.Revision]bool{}
	var kv snapdb.KeyValue
	count := func(item *snapdb.Item) {
		if kv.Decode(item) == nil && !kv.Tombstone && kv.ModRevision == kv.Main && kv.Version > 0 && kv.Main > after {
			if p := k.putOf(kv.Key, kv.Value); !k.puts[p] && !k.puts[put{p.key, anyValue}] {
				others[kv.Revision] = true
			}
		}
	}
	err := db.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, Damaged: func(*snapdb.PageError) {}}, func(item *snapdb.Item) error {
		count(item)
		return nil
	})
	if loose { // whether or not there was a bucket to scan
		err = db.ScanLoose(func(_ snapdb.PageID, item *snapdb.Item) error {
			count(item)
			return nil
		})
	}
	return len(others), err
}
