package wal

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdmend/etcdmend/fixtures"
)

func TestTailDoesNotBeginInAnotherLogOfTheSameName(t *testing.T) {
	segmentsOf := func(fixture string) []Segment {
		segments, err := List(filepath.Join(fixtures.Copy(t, fixture), "member", "wal"))
		must(t, err)
		return segments
	}
	segments := segmentsOf("v3.6")
	log, err := ReadContext(t.Context(), segments, nil)
	must(t, err)
	starts := []uint64{log.Last(), log.Last() + 1}
	for _, index := range starts {
		tail, err := log.TailFrom(index)
		must(t, err)
		must(t, tail.Close())
	}

	must(t, os.Rename(segmentsOf("v3.6-fresh")[0].Path, segments[len(segments)-1].Path))
	for _, index := range starts {
		if _, err := log.TailFrom(index); !errors.Is(err, ErrChanged) {
			t.Errorf("from entry %d: %v", index, err)
		}
	}
}
