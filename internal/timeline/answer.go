// Package timeline is the inexact model of what a log entry does. Package apply
// is the exact one: it runs etcd's own applier, and so needs a whole backend to
// start from. This package works from whatever the files still show, and answers
// No, Maybe or Yes.
//
//	Paths   the ways through a request: the compares, and the writes that then run
//	Keys    the keyspace, which decides the path
//	Ledger  the leases, auth and alarms, which decide whether a request runs at all
//
// Three jobs are built on those. [Ledger.Predict] takes the keys forward over an
// entry that is not yet applied. [Join] fills the holes of a damaged key bucket.
// Package align finds the entry behind each revision of a db.
//
// No file says which release applied an entry, so the answer is also Maybe where
// releases differ.
package timeline

import "slices"

// Answer is a truth that the files may leave open. The order makes min "and", and max "or".
type Answer int8

// The answers.
const (
	No Answer = iota
	Maybe
	Yes
)

// AnswerOf is Yes or No.
func AnswerOf(truth bool) Answer {
	if truth {
		return Yes
	}
	return No
}

// Not swaps Yes and No.
func (a Answer) Not() Answer { return Yes - a }

func (a Answer) String() string { return [...]string{"no", "maybe", "yes"}[a] }

// onlyIf is Yes if the condition holds, and otherwise leaves the question open.
func onlyIf(condition bool) Answer { return max(Maybe, AnswerOf(condition)) }

// agreed is the answer that holds whichever of several cases is the true one. With no case it is No.
func agreed(cases []Answer) Answer {
	if len(cases) == 0 {
		return No
	}
	if slices.Min(cases) != slices.Max(cases) {
		return Maybe
	}
	return cases[0]
}
