package repo

import "github.com/etcdmend/etcdmend/verify"

// The findings about a repo.
const (
	PieceDamaged verify.ID = "repo.damaged"
	PieceMissing verify.ID = "repo.missing"
	Empty        verify.ID = "repo.empty"
	TrialFailed  verify.ID = "repo.trial-failed"
)
