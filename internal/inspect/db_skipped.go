package inspect

import (
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/snapdb"
)

// maxSkips bounds what is kept of a file that is mostly damage.
const maxSkips = 100

// Skip is a bad page, or a row that does not decode.
type Skip struct {
	Offset int64
	Reason string
}

// Skipped is the damage that reads went past, each place once.
type Skipped struct {
	Places []Skip
	// More is set when there were too many places to keep.
	More bool
}

func (s *Skipped) page(err *snapdb.PageError) { s.add(Skip{err.Offset, err.Error()}) }

func (s *Skipped) row(bucket snapdb.Bucket, item *snapdb.Item, err error) {
	s.add(Skip{item.Offset, fmt.Sprintf("a row of bucket %q: %v", bucket, err)})
}

func (s *Skipped) add(skip Skip) {
	switch {
	case slices.Contains(s.Places, skip):
	case len(s.Places) == maxSkips:
		s.More = true
	default:
		s.Places = append(s.Places, skip)
	}
}
