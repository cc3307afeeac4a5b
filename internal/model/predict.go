package model

import "math"

// Prediction is what an admitted request will do to the keys.
type Prediction struct {
	// Paths are those that its compares leave open. One that etcd rejects has no writes.
	Paths []*Path
	// Writes says whether it makes a revision.
	Writes Answer
	// MayBeRejected is set if a path needs a lease or a key that may be missing.
	MayBeRejected bool
}

// Predict evaluates the paths of the next entry's request. It changes no key: the
// caller goes through the writes with [Keys.AfterPut] and [Key.Delete].
func (l *Ledger) Predict(paths []*Path, keys *Keys) Prediction {
	var p Prediction
	var byPath []Answer
	for _, path := range paths {
		if keys.Takes(path) == No {
			continue
		}
		accepted := l.Accepts(path, keys)
		byPath = append(byPath, min(accepted, keys.Changes(path)))
		if accepted == No {
			path = &Path{}
		}
		p.Paths = append(p.Paths, path)
		p.MayBeRejected = p.MayBeRejected || accepted == Maybe
	}
	p.Writes = Agreed(byPath)
	return p
}

// Run changes the keys as a request may, and returns the bounds of the store's revision after it.
func (k *Keys) Run(r *Request, at Span) Span {
	r.Narrow(k)
	if r.IsOpaque {
		k.Forget()
		return Span{at.First, at.Last + 1}
	}
	var open []*Path
	var byPath []Answer
	for _, path := range r.Paths {
		if k.Takes(path) == No {
			continue
		}
		writes := min(r.Admitted, path.Accepted(r.HasLease, k), k.Changes(path))
		byPath = append(byPath, writes)
		if writes != No {
			open = append(open, path)
		}
	}
	if len(open) == 0 {
		return at
	}
	at.Last++
	if Agreed(byPath) == Yes {
		at.First++
	}
	var revision int64
	if at.IsExact() {
		revision = at.First
	}
	for _, path := range open {
		for i := range path.Writes {
			k.Apply(&path.Writes[i], revision, len(byPath) == 1 && byPath[0] == Yes)
		}
	}
	return at
}

// Apply makes a write, and returns the keys that it may have changed. revision and sure are as for [Keys.AfterPut].
func (k *Keys) Apply(w *Write, revision int64, sure bool) []*Key {
	if w.Kind == Put {
		key := k.State(w.Key)
		k.Set(key, k.AfterPut(key, w, revision, sure))
		return []*Key{key}
	}
	victims, _ := k.Victims(w)
	for _, key := range victims {
		key.Delete(w, sure)
	}
	return victims
}

// AfterPut returns a key as a put leaves it. revision is 0 if it is not known,
// and sure is set if the put surely ran.
func (k *Keys) AfterPut(before *Key, put *Write, revision int64, sure bool) Key {
	keepsUnknown := before.Exists != Yes && put.NeedsKey()
	next := Key{Exists: OnlyIf(sure && !keepsUnknown), Modified: revision, Lease: put.Lease, Value: put.Value}
	switch {
	case before.Exists == No:
		next.Created, next.Version = revision, 1
	case before.Exists == Yes && before.Version != 0:
		next.Created, next.Version = before.Created, before.Version+1
	case before.Exists == Yes:
		next.PutsSeen = min(before.PutsSeen, math.MaxUint16-1) + 1
	default:
		next.PutsSeen = 1
	}
	if put.KeepsValue {
		next.Value = 0
	}
	if put.KeepsValue && before.Exists == Yes {
		next.Value = before.Value
	}
	if put.KeepsLease && before.Exists == Yes {
		next.Lease = before.Lease
	}
	return next
}

// Delete applies a delete or a revocation to one of its [Keys.Victims]. sure is
// set if the write surely ran.
func (key *Key) Delete(w *Write, sure bool) {
	mayHaveOtherLease := w.Kind == Revoke && key.Exists == Maybe
	if sure && !mayHaveOtherLease {
		key.Exists = No
	} else {
		key.Exists = Maybe
	}
}
