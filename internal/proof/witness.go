package proof

import (
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Claim is a db, and what it is said to be.
type Claim struct {
	// DB is the state after the entry at its consistent index.
	DB *datadir.Backend
	Goal
	Witness
	// Sequel is for a past moment. It is the verdict on the db that the moment was taken from, once that has come to [Evidence.LastShown].
	Sequel *Verdict
	// Placed, unless it is nil, is told the outcome of each entry whose revision the check comes to know.
	Placed func(Outcome)
}

// Goal says what a db is to stand for. The zero value is a member's db, beside the rest of its log.
type Goal struct {
	// UpTo is an entry that the db must have applied.
	UpTo uint64
	// Newest is set for the last state that any client of the cluster was told of.
	Newest bool
	// Past is set for an earlier moment. Its consistent index is 0 if it is older than the log.
	Past bool
	// KeysOnly leaves out the leases, users, roles and alarms.
	KeysOnly bool
}

// Witness is how a db is said to follow from the files. A false one gets the db refused.
type Witness struct {
	// Tree is the commit of the member's db that the db builds on as a whole, by the page of its root, or 0.
	Tree snapdb.PageID
	// DrawsOn are the sources that it takes rows from. Confirmed ones count whether or not they are listed.
	DrawsOn []*Source
	// Outcomes are in the order of the log. An entry that is not listed may have done anything.
	Outcomes []Outcome
	// Replayed is the first entry that etcd's applier ran to make the db, or 0.
	Replayed uint64
	// Admitted is what its maker knows to be missing or guessed. That can only lower the verdict.
	Admitted []Loss
}

// Outcome is what an entry did to the keys.
type Outcome struct {
	Index uint64
	// Revision is the store's after the entry, and Wrote says whether the entry made it.
	Revision int64
	Wrote    model.Answer
}
