package snapdb

import (
	"bytes"
	"errors"
	"slices"
)

// Bucket is the name of a top-level bucket.
type Bucket string

// etcd's ten buckets, the same from 3.4 to 3.7.
const (
	KeyBucket            Bucket = "key"
	MetaBucket           Bucket = "meta"
	ClusterBucket        Bucket = "cluster"
	MembersBucket        Bucket = "members"
	MembersRemovedBucket Bucket = "members_removed"
	LeaseBucket          Bucket = "lease"
	AlarmBucket          Bucket = "alarm"
	AuthBucket           Bucket = "auth"
	AuthUsersBucket      Bucket = "authUsers"
	AuthRolesBucket      Bucket = "authRoles"
)

// EtcdBuckets lists etcd's buckets in the file's order.
func EtcdBuckets() []Bucket {
	return []Bucket{
		AlarmBucket, AuthBucket, AuthRolesBucket, AuthUsersBucket, ClusterBucket,
		KeyBucket, LeaseBucket, MembersBucket, MembersRemovedBucket, MetaBucket,
	}
}

// Known reports whether etcd has a bucket of this name.
func (b Bucket) Known() bool { return slices.Contains(EtcdBuckets(), b) }

// ErrStop is what a visitor returns to end a [DB.Scan] without an error.
var ErrStop = errors.New("stop")

// Scan describes a pass over one bucket.
type Scan struct {
	Bucket Bucket
	// From is the lowest key wanted, or nil. A backward scan ends there.
	From []byte
	// Backward goes from the last key to the first.
	Backward bool
	// Damaged is told of each bad page, and the scan goes on without it. If it
	// is nil, the first bad page is returned as a *PageError.
	Damaged func(*PageError)
}

// Scan calls visit for each item of a bucket, in key order. An absent bucket is empty.
func (db *DB) Scan(scan Scan, visit func(*Item) error) error {
	if isLong := scan.Bucket == KeyBucket && scan.From == nil && !scan.Backward; isLong {
		defer db.begin("reading the keys")()
	}
	w := db.newWalker(scan.Damaged)
	roots, err := w.roots()
	if err != nil {
		return err
	}
	for _, root := range roots {
		if Bucket(root.Key) == scan.Bucket {
			w.bucket, w.from, w.backward = scan.Bucket, scan.From, scan.Backward
			w.visit = visit
			err = w.tree(root.Value, root.Offset)
		}
	}
	if errors.Is(err, ErrStop) {
		return nil
	}
	return err
}

// Get returns a copy of one value, or nil if the key is absent.
func (db *DB) Get(bucket Bucket, key []byte) (value []byte, err error) {
	err = db.Scan(Scan{Bucket: bucket, From: key}, func(item *Item) error {
		if bytes.Equal(item.Key, key) {
			value = append([]byte{}, item.Value...)
		}
		return ErrStop
	})
	return value, err
}

// SameValue compares two results of [DB.Get]. An empty value differs from an absent row, which is nil.
func SameValue(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }

// Buckets lists the buckets that the file has.
func (db *DB) Buckets() ([]Bucket, error) {
	roots, err := db.newWalker(nil).roots()
	buckets := make([]Bucket, len(roots))
	for i, root := range roots {
		buckets[i] = Bucket(root.Key)
	}
	return buckets, err
}

func (db *DB) newWalker(damaged func(*PageError)) *walker {
	return &walker{db: db, seen: pageSet{}, damaged: damaged}
}

// roots returns the items of the root bucket, each the header of a bucket.
func (w *walker) roots() (roots []Item, err error) {
	w.visit = func(item *Item) error {
		if !item.isBucket {
			return w.fault(ref{id: w.db.pageAt(item.Offset)}, BadElement, "has %.40q, which is not a bucket", item.Key)
		}
		roots = append(roots, Item{Key: bytes.Clone(item.Key), Value: bytes.Clone(item.Value), Offset: item.Offset})
		return nil
	}
	err = w.descend(ref{id: w.db.Meta.Root}, nil, nil, 0)
	return roots, err
}
