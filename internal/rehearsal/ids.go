package rehearsal

import "github.com/etcdmend/etcdmend/verify"

// The findings of a rehearsal.
const (
	Failed    verify.ID = "rehearsal.failed"
	Disagrees verify.ID = "rehearsal.disagrees"
)
