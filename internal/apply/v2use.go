package apply

import (
	"bytes"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/wal"
)

// These find a key or a user of the v2 API in bytes that no longer decode: a snapshot's JSON, and a request.
var (
	storedV2Key = regexp.MustCompile(`"Path":"/(1|2/\w+)/`)
	v2Write     = regexp.MustCompile(`(?s)(PUT|POST)\x1a..?/[12]/`)
)

// UsedV2 reports whether anything in the files shows a user of the v2 API. What cannot be read shows nothing.
func UsedV2(m *datadir.Member) bool {
	hasKeys := func(f *datadir.SnapFile) bool {
		if f.V2 == nil {
			return hasV2Key(f.Path)
		}
		return len(f.V2.UserKeys()) > 0
	}
	isBrokenSnapWithKeys := func(path string) bool { return strings.HasSuffix(path, ".snap.broken") && hasV2Key(path) }
	hidesWrite := func(fault wal.Fault) bool {
		var damaged bytes.Buffer
		_ = m.Log.CopySegment(&damaged, fault.Segment, fault.Offset, fault.Offset+fault.Size)
		return v2Write.Match(damaged.Bytes())
	}
	return slices.ContainsFunc(m.Events, func(e datadir.Event) bool { return e.IsV2Write() }) ||
		slices.ContainsFunc(m.SnapFiles, hasKeys) || slices.ContainsFunc(m.Leftovers, isBrokenSnapWithKeys) ||
		(m.Log != nil && slices.ContainsFunc(m.Log.Faults, hidesWrite))
}

func hasV2Key(path string) bool {
	content, _ := os.ReadFile(path)
	return storedV2Key.Match(content)
}
