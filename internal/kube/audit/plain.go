package audit

import (
	"strings"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/internal/state/history"
)

// addPlain joins the puts under a top folder up to the next deletion there, and the deletes of one request or one burst.
func (s *Summary) addPlain(e *history.Event, h *Happening) {
	key := string(e.Key)
	top, putAt := scope{prefix: topFolderOf(key)}, s.plain[key]
	h.Prefix, h.Writes = key, 1
	switch delete(s.plain, key); {
	case e.Op == entries.PutOp:
		h.Op, s.plain[key] = Written, e.Revision
	case e.Cause == history.LeaseRevoke:
		h.Op, top.resource = Expired, string(Expired) // such keys come and go, so they get a line of their own
	default:
		h.Op = Deleted
	}
	if e.End != nil {
		h.Prefix, h.Writes, h.HasMany, h.MayBeMore = commonPrefix(e.Key, e.End), 0, true, true
	}
	earlier := s.recent[top]
	if h.Op == Deleted {
		earlier = s.deletionToJoin(e, h, earlier, putAt)
	}
	if earlier != nil && earlier.Op == h.Op && earlier.isWanted == h.isWanted {
		earlier.includeKey(h)
		s.recent[top] = earlier
	} else if s.begin(h, top); h.Op == Deleted {
		s.lastDeletion = h
	}
}

// deletionToJoin returns the last one, or nil. Its safe revision must have the very value that is deleted.
func (s *Summary) deletionToJoin(e *history.Event, h, lastInFolder *Happening, putAt int64) *Happening {
	last := s.lastDeletion
	if last == nil || (last.Revision != 0 && putAt >= last.Revision) {
		return nil
	}
	isOfOneKey := e.Cause != history.RangeDelete && e.Branch == ""
	if h.isOfTheRequestOf(last) || (isOfOneKey && last == lastInFolder && h.follows(last)) {
		return last
	}
	return nil
}

func topFolderOf(key string) string {
	first := min(len(key), 1)
	return key[:first+strings.Index(key[first:], "/")+1]
}

// commonPrefix is that of all keys in a range.
func commonPrefix(key, end []byte) string {
	if string(entries.PrefixRange(key).End) == string(end) {
		return string(key)
	}
	return kube.Selection{Prefixes: []string{string(key), string(end)}}.CommonPrefix()
}
