package rebuild

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// resultKey is what the result has of one key.
type resultKey struct {
	live                     bool
	value                    uint64
	lease, version, modified int64
	// atMark is the revision of its last row up to the mark, and created that of its last creation.
	atMark, created int64
}

// resultRow is the result's row at the place of one of the member's.
type resultRow struct {
	own  *row
	size int
	// isLogged is set if an entry has its key and value.
	isLogged bool
}

// keepsRows requires each row of the member's db in the result, byte for byte,
// unless a compaction explains its absence or the log shows it to be damaged.
func (p *prover) keepsRows() error {
	absent, differing, same, err := p.compareRows()
	if err != nil {
		return err
	}
	latest := p.latestUpToMark()
	dropped := slices.DeleteFunc(absent, func(r *row) bool { return p.isCompactedAway(r, latest) })
	for _, d := range differing {
		// Damage changes no row's size, and hits few rows. Another history does either.
		logCorrectsIt := d.isLogged && d.size == d.own.size && len(differing) < same && p.defects.otherHistory == ""
		isDamaged := d.own.suspect || logCorrectsIt
		if !isDamaged {
			dropped = append(dropped, d.own)
			continue
		}
		p.Notes = append(p.Notes, fmt.Sprintf("Revision %d of key %s is damaged in the db. Its other copy has a checksum, or lacks no page.", d.own.Main, text.Word(d.own.Key)))
	}
	p.dropped = len(dropped)
	if len(dropped) > 0 {
		p.raise(KeepsRows, Lossy, "The db has %s that the result lacks, such as revision %d of key %s. "+
			"That happens when etcd has run with another WAL, or none.", text.Count(len(dropped), "write"), dropped[0].Main, text.Word(dropped[0].Key))
	}
	for _, r := range dropped {
		p.doubt(r.Key, !r.Tombstone && p.resultKeys[r.Key].created == 0)
	}
	return p.keepsSmallRows()
}

// compareRows goes through the rows of the result and of the member's db side by side.
func (p *prover) compareRows() (absent []*row, differing []resultRow, same int, err error) {
	p.resultKeys = map[string]resultKey{}
	own := p.rows
	mark := p.result.Compacted()
	var kv snapdb.KeyValue
	err = p.result.DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket}, func(item *snapdb.Item) error {
		if err := kv.Decode(item); err != nil {
			return err
		}
		key := p.resultKeys[string(kv.Key)]
		if skipsVersion := key.live && kv.Main > mark && kv.Version > key.version+1; skipsVersion {
			p.doubt(string(kv.Key), false) // etcd counts the next version from the rows that it finds
		}
		key.live = !kv.Tombstone
		key.version, key.modified, key.lease = kv.Version, kv.Main, kv.Lease
		key.created = max(key.created, kv.CreateRevision)
		key.value = maphash.Bytes(p.seed, kv.Value)
		if kv.Main <= mark {
			key.atMark = kv.Main
		}
		p.resultKeys[string(kv.Key)] = key

		at := positionOf(kv.Revision)
		for ; len(own) > 0 && own[0].position().before(at); own = own[1:] {
			absent = append(absent, own[0])
		}
		switch {
		case len(own) == 0 || own[0].Main != at.main:
			return nil
		case own[0].sum == maphash.Bytes(p.seed, item.Value): // its place in the revision may be damaged
			same++
			if own[0].suspect { // a backup may be from after the damage, and have it too
				p.doubtValue(own[0].Key)
			}
		case own[0].position() == at:
			isLogged := kv.Tombstone || p.logged.puts[put{maphash.Bytes(p.seed, kv.Key), key.value}]
			differing = append(differing, resultRow{own[0], len(item.Value), isLogged && kv.Tombstone == own[0].Tombstone})
		default:
			return nil
		}
		own = own[1:]
		return nil
	})
	for _, r := range own {
		if !p.partial || r.Main <= p.result.Revision {
			absent = append(absent, r)
		}
	}
	return absent, differing, same, err
}

// latestUpToMark returns the revision of each key's last row up to the result's
// mark, in the member's db or in a source that the result draws on.
func (p *prover) latestUpToMark() map[string]int64 {
	latest := map[string]int64{}
	add := func(rows []*row) {
		for _, r := range rows {
			if r.Main <= p.result.Compacted() {
				latest[r.Key] = max(latest[r.Key], r.Main)
			}
		}
	}
	add(p.rows)
	for _, s := range p.drawsOn {
		for _, n := range s.nodes {
			add(n.rows)
		}
	}
	return latest
}

// isCompactedAway reports whether the result's compaction can have removed a row.
func (p *prover) isCompactedAway(r *row, latest map[string]int64) bool {
	mark := p.result.Compacted()
	key := p.resultKeys[r.Key]
	newest := p.newestRoot()
	hasIntactTree := newest != nil && newest.top != nil && newest.top.shape.intact
	switch {
	case r.Main > mark:
		return false
	case r.Tombstone || latest[r.Key] > r.Main || r.Omitted:
		return true
	case r.inTree && r.liveAt >= mark:
		return false
	case !r.inTree && hasIntactTree && newest.top.liveAt >= r.Main:
		return true
	}
	isReplaced := key.atMark > r.Main || key.created > r.Main
	compactedIt := func(s *source) bool {
		return s.unsound == "" && r.Main <= s.backend.Compacted() && !s.has[r.position()]
	}
	return isReplaced || p.logged.mayDelete(r.Key, r.Lease) || slices.ContainsFunc(p.drawsOn, compactedIt)
}

// keepsSmallRows is keepsRows for leases, users, roles and alarms, which the log's entries may change.
func (p *prover) keepsSmallRows() error {
	newest := p.newestRoot()
	if newest == nil || (p.partial && newest.ConsistentIndex > p.result.ConsistentIndex) {
		return nil
	}
	if newest.AuthRevision > max(p.result.AuthRevision, 1) && p.member.LastRelease().Minor > 4 {
		p.raise(KeepsRows, Lossy, "The db has changes to users or roles that the log never made.")
	}
	if newest.finished() > p.result.Compacted() {
		p.raise(KeepsRows, Lossy, "The db is compacted to revision %d, which no entry asked for.", newest.finished())
	}
	witness := p.lastWitness(newest)
	for _, bucket := range []snapdb.Bucket{snapdb.LeaseBucket, snapdb.AuthUsersBucket, snapdb.AuthRolesBucket, snapdb.AuthBucket, snapdb.AlarmBucket} {
		own, _, err := readBucket(witness, bucket)
		if err != nil {
			return err
		}
		rows, _, err := readBucket(&root{Backend: p.result}, bucket)
		if err != nil {
			return err
		}
		kept := map[string][]byte{}
		for _, r := range rows {
			kept[r.key] = r.value
		}
		for _, r := range own {
			value, has := kept[r.key]
			if isSame := has && bytes.Equal(value, r.value); !isSame && !p.mayDiffer(r, value) {
				p.dropped++
				p.raise(KeepsRows, Lossy, "The db has users, roles, leases or alarms that the log never wrote.")
			}
		}
	}
	return nil
}

// lastWitness returns the db whose small rows only the log can have changed since. That is the
// member's own, unless the entries after it are gone, and a source shows what they did.
func (p *prover) lastWitness(own *root) *root {
	log := p.member.Log
	for _, s := range p.drawsOn {
		isLater := s.isInLog() && s.index > own.ConsistentIndex
		if isLater && !p.hasForeignDB() && log.Reach(own.ConsistentIndex) < s.index {
			return &root{Backend: s.backend}
		}
	}
	return own
}

// mayDiffer reports whether the log accounts for a small row. Its outcome is then
// for [MatchesLog] to check.
func (p *prover) mayDiffer(r smallRow, inResult []byte) bool {
	if r.bucket == snapdb.LeaseBucket && inResult != nil {
		// A checkpoint changes only the time that is left.
		return ttlOf(r.key, r.value) == ttlOf(r.key, inResult) || p.logged.revoked[leaseID(r.key)] != 0
	}
	isCounter := r.bucket == snapdb.AuthBucket && r.key == snapdb.AuthRevisionKey
	isDefault := r.bucket == snapdb.AuthBucket && bytes.Equal(r.value, []byte{0}) && inResult == nil
	return isCounter || isDefault || p.logged.mayChange(r.rowName)
}
