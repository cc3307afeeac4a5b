package object

import (
	"bytes"

	"github.com/rogpeppe/go-internal/diff"
)

// Diff returns the lines of YAML in which two objects differ, as a unified diff without
// its heading. It drops their managedFields. Either may be nil.
func Diff(before, after *Object) ([]byte, error) {
	var sides [2][]byte
	for i, o := range []*Object{before, after} {
		if o == nil {
			continue
		}
		o.SetManagedFields(nil)
		var err error
		if sides[i], err = YAML(o.Object); err != nil {
			return nil, err
		}
	}
	unified := diff.Diff("a", sides[0], "b", sides[1])
	if start := bytes.Index(unified, []byte("\n@@")); start >= 0 {
		return unified[start+1:], nil
	}
	return nil, nil
}
