package rebuild

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

// lie changes a db, and returns the rows that it edits.
type lie struct {
	name string
	rows func(*liar) []job.Row
}

// liar has the rows of a db that a search has made.
type liar struct {
	random  *rand.Rand
	buckets map[snapdb.Bucket][]job.Row
}

func (l *liar) any(bucket snapdb.Bucket) (row job.Row, ok bool) {
	if len(l.buckets[bucket]) == 0 {
		return job.Row{}, false
	}
	return l.buckets[bucket][l.random.IntN(len(l.buckets[bucket]))], true
}

func drop(bucket snapdb.Bucket) func(*liar) []job.Row {
	return func(l *liar) []job.Row {
		if row, ok := l.any(bucket); ok {
			return []job.Row{{Bucket: bucket, Key: row.Key}}
		}
		return nil
	}
}

// change edits one message of a bucket.
func change[M any, P interface {
	*M
	proto.Message
}](bucket snapdb.Bucket, edit func(P, *job.Row)) func(*liar) []job.Row {
	return func(l *liar) []job.Row {
		row, ok := l.any(bucket)
		message := P(new(M))
		if !ok || proto.Unmarshal(row.After, message) != nil {
			return nil
		}
		edit(message, &row)
		row.After, _ = proto.Marshal(message)
		return []job.Row{row}
	}
}

var lies = []lie{
	{"no edit", func(*liar) []job.Row { return nil }},
	{"drop a row", drop(snapdb.KeyBucket)},
	{"drop a lease", drop(snapdb.LeaseBucket)},
	{"drop a user", drop(snapdb.AuthUsersBucket)},
	{"change a value", change(snapdb.KeyBucket, func(kv *mvccpb.KeyValue, _ *job.Row) {
		if len(kv.GetValue()) > 0 {
			kv.Value[0] ^= 1
		}
	})},
	{"change a version", change(snapdb.KeyBucket, func(kv *mvccpb.KeyValue, _ *job.Row) { kv.Version += min(kv.GetVersion()-1, 1) })},
	{"change a key's lease", change(snapdb.KeyBucket, func(kv *mvccpb.KeyValue, _ *job.Row) { kv.Lease = 0 })},
	{"add a row", change(snapdb.KeyBucket, func(kv *mvccpb.KeyValue, row *job.Row) {
		revision, _ := snapdb.ParseRevision([]byte(row.Key))
		row.Key = string(snapdb.Revision{Main: revision.Main, Sub: revision.Sub + 1}.Key())
		kv.Key, kv.Lease = []byte("/made-up"), 0
		kv.CreateRevision, kv.ModRevision, kv.Version = revision.Main, revision.Main, 1
	})},
	{"change a TTL", change(snapdb.LeaseBucket, func(lease *leasepb.Lease, _ *job.Row) { lease.TTL++ })},
	{"add a lease", change(snapdb.LeaseBucket, func(lease *leasepb.Lease, row *job.Row) {
		lease.ID += 1000
		row.Key = pages.LeaseName(lease.GetID()).Key
	})},
	{"change a password", change(snapdb.AuthUsersBucket, func(user *authpb.User, _ *job.Row) { user.Password = []byte("$2a$other") })},
	{"add a user", change(snapdb.AuthUsersBucket, func(user *authpb.User, row *job.Row) { user.Name, row.Key = []byte("mallory"), "mallory" })},
	{"lower the revision", func(l *liar) (rows []job.Row) {
		keys := l.buckets[snapdb.KeyBucket]
		for _, row := range keys {
			if row.Key[:8] == keys[len(keys)-1].Key[:8] {
				rows = append(rows, job.Row{Bucket: row.Bucket, Key: row.Key})
			}
		}
		return rows
	}},
	{"bring back a row", func(l *liar) []job.Row {
		if row, ok := l.any(freedRows); ok {
			return []job.Row{row}
		}
		return nil
	}},
}

// freedRows stands for the rows of the key bucket in any page of the damaged db.
const freedRows snapdb.Bucket = "freed"

// TestLyingSearchIsCaught takes what the search makes of random damage, hides all that the search
// admits, and changes the db or the witness. Whatever the judge then proves must be the true state.
func TestLyingSearchIsCaught(t *testing.T) {
	proved, caught := 0, map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			l := liveAtRandom(t, random)
			want := readContents(t, openDB(t, l.newest()))
			for range 3 {
				db, what := injure(random, l.commits)
				first := 1 + random.Uint64N(l.last()*2/3)
				e, err := newSearch(l.member(db, first), Options{Goal: proof.Goal{UpTo: proof.WholeLog}})
				must(t, err)
				for c := range finishedCandidates(t, e, 2) {
					for _, lie := range lies {
						got, verdict := tellLie(t, e, c, lie, random)
						switch {
						case verdict.Proof() == proof.Proved:
							t.Logf("%s, log from %d, %s: %s", what, first, c.base, lie.name)
							requireSame(t, want, got)
							proved++
						case !slices.Equal(want.rows, got.rows):
							caught[lie.name]++
						}
					}
				}
				must(t, e.Close())
			}
		})
	}
	t.Logf("%d true results were proved. False ones that were caught: %v", proved, caught)
	if proved < int(*seeds) || len(caught) < len(lies)-1 {
		t.Error("too few results were true, or too few kinds of lie were told")
	}
}

func finishedCandidates(t *testing.T, e *search, count int) iter.Seq[*candidate] {
	return func(yield func(*candidate) bool) {
		for propose := range e.proposals() {
			c, err := propose()
			must(t, err)
			if c == nil {
				continue
			}
			must(t, e.makeScratch(c))
			_, err = e.finish(c, e.options.UpTo, Moment{})
			must(t, err)
			count--
			goesOn := yield(c) && count > 0
			must(t, c.scratch.Remove())
			if !goesOn {
				return
			}
		}
	}
}

func tellLie(t *testing.T, e *search, c *candidate, lie lie, random *rand.Rand) (contents, proof.Verdict) {
	content, err := os.ReadFile(c.scratch.Path)
	must(t, err)
	l := &liar{random: random, buckets: map[snapdb.Bucket][]job.Row{}}
	_, err = openDB(t, content).DB.Survey(func(bucket snapdb.Bucket, item *snapdb.Item) error {
		l.buckets[bucket] = append(l.buckets[bucket], job.Row{Bucket: bucket, Key: string(item.Key), After: bytes.Clone(item.Value)})
		return nil
	})
	must(t, err)
	must(t, pages.NewMerge(e.Own).Each(func(copies []*pages.Row) error {
		value, err := copies[0].Read()
		l.buckets[freedRows] = append(l.buckets[freedRows], job.Row{Bucket: snapdb.KeyBucket, Key: string(copies[0].Revision.Key()), After: value})
		return err
	}))
	db := edited(t, content, lie.rows(l)...)
	outcomes, err := e.outcomesOf(c)
	must(t, err)
	witness := proof.Witness{Tree: c.Tree, DrawsOn: c.DrawsOn, Replayed: c.Replayed, Outcomes: slices.Clone(outcomes)}
	switch random.IntN(4) {
	case 0: // the best excuse for the edited db
		placed, err := timeline.Place(e.Member, db, e.Logged)
		must(t, err)
		witness.Outcomes = placed.Witness()
	case 1:
		from := random.IntN(len(witness.Outcomes) + 1)
		witness.Outcomes = slices.Delete(witness.Outcomes, from, min(from+random.IntN(200), len(witness.Outcomes)))
	case 2:
		for i := random.IntN(len(witness.Outcomes) + 1); i < len(witness.Outcomes) && lie.name == "lower the revision"; i++ {
			witness.Outcomes[i].Revision--
		}
	}
	verdict, err := e.Check(proof.Claim{DB: db, Goal: e.options.Goal, Witness: witness})
	must(t, err)
	return readContents(t, db), verdict
}

func TestDBWithALostLeafIsNotProvedThoughNoLossIsAdmitted(t *testing.T) {
	l := plainLife(t, "a")
	damaged := zeroRevision(t, l.newest(), 30)
	for name, c := range map[string]struct {
		db   []byte
		want proof.Proof
	}{"sound": {l.newest(), proof.Proved}, "damaged": {damaged, proof.Lossy}} {
		e, err := newSearch(l.member(c.db, oldKeys+1), Options{})
		must(t, err)
		readable, err := scratch.Rebuild(t.Context(), openDB(t, c.db).DB, nil)
		must(t, err)
		content, err := os.ReadFile(readable.Path)
		must(t, errors.Join(err, readable.Remove()))
		placed, err := timeline.Place(e.Member, openDB(t, c.db), e.Logged)
		must(t, err)
		verdict, err := e.Check(proof.Claim{DB: openDB(t, content), Witness: proof.Witness{Outcomes: placed.Witness()}})
		must(t, errors.Join(err, e.Close()))
		if verdict.Proof() != c.want {
			t.Errorf("%s: %s, want %s: %q", name, verdict.Proof(), c.want, verdict.Sentences())
		}
	}
}
