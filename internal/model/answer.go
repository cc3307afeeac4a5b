// Package model says what a log entry does, going forward from whatever is known
// of the state before it. Package apply is exact, but needs a whole db to start
// from. This package answers No, Maybe or Yes, and never guesses or searches.
//
//	Paths   the ways through a request: the compares, and the writes that then run
//	Keys    the keyspace, which decides the path
//	Ledger  the leases, auth and alarms, which decide whether a request runs at all
//
// No file says which release applied an entry, so the answer is also Maybe where
// releases differ.
package model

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

// OnlyIf is Yes if the condition holds, and otherwise leaves the question open.
func OnlyIf(condition bool) Answer { return max(Maybe, AnswerOf(condition)) }

// Agreed is the answer that holds whichever of several cases is the true one. With no case it is No.
func Agreed(cases []Answer) Answer {
	if len(cases) == 0 {
		return No
	}
	if slices.Min(cases) != slices.Max(cases) {
		return Maybe
	}
	return cases[0]
}
