package inspect

import (
	"bytes"
	"cmp"
	"strings"
)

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
	pairs, err := pairUp([2]Side{a, b}, prefix)
	if err != nil {
		return err
	}
	var d Difference
	for _, p := range pairs {
		d = Difference{Name: p.name(), A: p.side(0), B: p.side(1), Fields: d.Fields[:0]}
		switch {
		case d.A == nil:
			d.Change = Added
		case d.B == nil:
			d.Change = Removed
		default:
			d.Change = Changed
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

// pair is a key on both sides, with the zero Key where one lacks it. One index of
// pairs takes far less memory than a list of keys for each side.
type pair [2]Key

func (p *pair) name() string { return cmp.Or(p[0].Name, p[1].Name) }

func (p *pair) side(i int) *Key {
	if p[i] == (Key{}) {
		return nil
	}
	return &p[i]
}

func pairUp(sides [2]Side, prefix []byte) ([]*pair, error) {
	pairs := map[string]*pair{}
	for i, side := range sides {
		err := side.Store.replay(prefix, side.Revision, func(r *Record) {
			switch p := pairs[string(r.Key)]; {
			case r.Tombstone && (p == nil || p.side(1-i) == nil):
				delete(pairs, string(r.Key))
			case r.Tombstone:
				p[i] = Key{}
			case p == nil:
				p = new(pair)
				p[i] = keyOf(string(r.Key), r)
				pairs[p.name()] = p
			default:
				p[i] = keyOf(p.name(), r)
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return topValues(pairs, len(pairs), func(a, b *pair) int { return strings.Compare(a.name(), b.name()) }), nil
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
