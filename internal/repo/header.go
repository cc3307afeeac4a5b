package repo

import (
	"time"

	"github.com/etcdmend/etcdmend/snapdb"
)

// header opens every file of a repo. It is never encrypted, so that a saver can go on without
// a key. So it holds no key or value, and no digest long enough to guess one from.
type header struct {
	// Name is the file's own, which shows one that was moved.
	Name string `json:"name"`
	// Repo is the repo's random ID. Only the marker has it, and Recipients.
	Repo       string      `json:"repo,omitempty"`
	Recipients []Recipient `json:"recipients,omitempty"`
	origin
	// First is a chunk's first entry.
	First uint64 `json:"first,omitempty"`
	// Number counts a span's chunks from 1. One that fills a hole has none.
	Number int `json:"number,omitempty"`
	position
	// Revision is exact for a base. Otherwise it is one that had been reached.
	Revision int64 `json:"revision,omitempty"`
	// RevisionAfter, unless it is 0, is an entry after which the revision was no higher than that.
	RevisionAfter uint64 `json:"revision_after,omitempty"`
	// Span is the number of the one that a saver's own file is about, so that its loss shows.
	Span int `json:"span_number,omitempty"`
	// Seen is when the cluster was last known to be there. A stopped member shows only when it last wrote.
	Seen time.Time `json:"seen,omitzero"`
	use
	// Renewed is when a Lease of Kubernetes was last seen to be written. Taken is when a base was last stored.
	Renewed time.Time `json:"renewed,omitzero"`
	Taken   time.Time `json:"taken,omitzero"`
	// Sample has the oldest rows, in a base and in the head.
	Sample []rowMark `json:"sample,omitempty"`
	// Trouble is as in [Saver].
	Trouble string `json:"trouble,omitempty"`
	// Openings are a chunk's first request, and the first of each later term. Two histories part where a term begins.
	Openings []request `json:"openings,omitempty"`
	// Stamps are those of the saver of the member Witness.
	Stamps  []stamp   `json:"stamps,omitempty"`
	Witness snapdb.ID `json:"witness,omitempty"`
	// Logged counts the bytes of the span's entries so far.
	Logged int64 `json:"logged,omitempty"`
	// Base names the newest base that was known to be stored, so that its loss shows.
	Base string `json:"base,omitempty"`
	// Size is that of the body before it is compressed.
	Size      int64 `json:"size,omitempty"`
	Encrypted bool  `json:"encrypted,omitempty"`
	// Pruned is set in the floor of a span of which nothing is kept.
	Pruned bool `json:"pruned,omitempty"`
	// Kept has, in a floor, the bases that stay below it.
	Kept []Moment `json:"kept,omitempty"`

	// format is the one that the file was read in.
	format int
}

// origin is what all files of a span share.
type origin struct {
	// ID is random, and shows a file from another repo.
	ID        string    `json:"span,omitempty"`
	Timeline  int       `json:"timeline,omitempty"`
	ClusterID snapdb.ID `json:"cluster_id,omitempty"`
	MemberID  snapdb.ID `json:"member_id,omitempty"`
	// Source is the host and path of the member that began the span.
	Source string `json:"source,omitempty"`
	// Birth is the timeline's first request, if that is known.
	Birth request `json:"birth,omitzero"`
	// Began is the earliest that clients can have used this history, if that is before the span's first base.
	Began time.Time `json:"began,omitzero"`
	// Keys is the digest of the recipients.
	Keys string `json:"keys,omitempty"`
}

// position is an entry of a log. Indexes and terms begin again after a restore, so it also
// has the last request up to there, or else the next, whose ID is made from the time at which its server started.
type position struct {
	Index   uint64  `json:"index,omitempty"`
	Term    uint64  `json:"term,omitempty"`
	Request request `json:"request,omitzero"`
}

type request struct {
	Index uint64 `json:"index"`
	Term  uint64 `json:"term"`
	ID    uint64 `json:"id"`
}

// stamp is one look at a member's log. Its times are in Unix microseconds, by the saver's clock.
type stamp struct {
	// The entries up to Index were committed by Seen. The cluster wrote those after it after Quiet, which may be 0.
	Index uint64 `json:"index"`
	Quiet int64  `json:"quiet,omitempty"`
	Seen  int64  `json:"seen"`
	// Silent is a later time at which this member, one of Voters, had none of those. It may have hung, so that counts only with a quorum.
	Silent int64 `json:"silent,omitempty"`
	Voters int   `json:"voters,omitempty"`
}
