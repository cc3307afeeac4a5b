package keyspace

import "bytes"

// Side is what one half of a comparison reads.
type Side struct {
	Store    *Store
	Revision int64
}

// Change is how a key differs between two sides.
type Change string

// The changes, from side A to side B.
const (
	Added   Change = "added"
	Removed Change = "removed"
	Changed Change = "changed"
)

// Difference is one key that two sides do not have alike.
type Difference struct {
	Change Change
	Name   string
	// A or B is nil where that side lacks the key.
	A, B *Key
	// Fields names what differs in a Changed key.
	Fields []string
}

// Diff calls visit for each key with a prefix that differs, in key order. The
// difference is valid only during the call. The sides need a Store each.
func Diff(a, b Side, prefix []byte, visit func(*Difference) error) error {
	inA, err := a.Store.Keys(prefix, a.Revision)
	if err != nil {
		return err
	}
	inB, err := b.Store.Keys(prefix, b.Revision)
	if err != nil {
		return err
	}
	var d Difference
	for len(inA)+len(inB) > 0 {
		d = Difference{Fields: d.Fields[:0]}
		switch {
		case len(inB) == 0 || len(inA) > 0 && inA[0].Name < inB[0].Name:
			d.Change, d.Name, d.A, inA = Removed, inA[0].Name, inA[0], inA[1:]
		case len(inA) == 0 || inB[0].Name < inA[0].Name:
			d.Change, d.Name, d.B, inB = Added, inB[0].Name, inB[0], inB[1:]
		default:
			d.Change, d.Name, d.A, d.B, inA, inB = Changed, inA[0].Name, inA[0], inB[0], inA[1:], inB[1:]
			if err := d.compare(a.Store, b.Store); err != nil {
				return err
			}
			if len(d.Fields) == 0 {
				continue
			}
		}
		if err := visit(&d); err != nil {
			return err
		}
	}
	return nil
}

// compare reads the values even where the revisions agree, as they do when one
// side is corrupt.
func (d *Difference) compare(a, b *Store) error {
	valueA, err := a.Read(d.A)
	if err != nil {
		return err
	}
	valueB, err := b.Read(d.B)
	if err != nil {
		return err
	}
	note := func(field string, same bool) {
		if !same {
			d.Fields = append(d.Fields, field)
		}
	}
	note("value", bytes.Equal(valueA, valueB))
	note("lease", d.A.Lease == d.B.Lease)
	note("create_revision", d.A.CreateRevision == d.B.CreateRevision)
	note("mod_revision", d.A.ModRevision == d.B.ModRevision)
	note("version", d.A.Version == d.B.Version)
	return nil
}
