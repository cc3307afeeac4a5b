package rebuild

import (
	"errors"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

// amendedTree proposes a whole db again, with the log's value in each row that the judge found
// to differ in that alone. An assembly does so too, but only for the log since its last gap.
func (e *search) amendedTree(judged *candidate) (*candidate, error) {
	if judged == nil || judged.verdict == nil {
		return nil, nil
	}
	log := &logReader{log: e.Member.Log}
	defer log.close()
	var rows []job.Row
	for _, loss := range judged.verdict.Losses {
		if loss.Kind != proof.RowDiffers {
			continue
		}
		paths, err := log.pathsOf(loss.Index)
		if err != nil {
			return nil, err
		}
		amended, err := withLoggedValue(e.Own.Newest().DB, loss, paths)
		if err != nil {
			return nil, err
		}
		rows = append(rows, amended...)
	}
	if len(rows) == 0 {
		return nil, nil
	}
	// A copy would keep the damaged rows in its free pages.
	c, err := e.ownTree()
	if c == nil || err != nil {
		return nil, err
	}
	if err := e.makeScratch(c); err != nil {
		return nil, err
	}
	c.base, c.isCopy = "the db, with "+text.Count(len(rows), "value")+" from the log", false
	if err := c.scratch.Edit(rows); err != nil {
		return nil, errors.Join(err, c.scratch.Remove())
	}
	c.scratch, err = e.withoutFreePages(c.scratch)
	return c, err
}

func withLoggedValue(db *snapdb.DB, loss proof.Loss, paths []*model.Path) (rows []job.Row, err error) {
	revision := snapdb.Revision{Main: loss.Revisions[0].First}
	err = db.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, From: revision.Key()}, func(item *snapdb.Item) error {
		var kv mvccpb.KeyValue
		if proto.Unmarshal(item.Value, &kv) != nil || kv.GetModRevision() > revision.Main {
			return snapdb.ErrStop
		}
		for _, path := range paths {
			for _, w := range path.Writes {
				isItsPut := w.Kind == model.Put && w.Key == string(kv.GetKey()) && len(w.Bytes) == len(kv.GetValue())
				if isItsPut && string(kv.GetKey()) == loss.Keys[0] && len(rows) == 0 {
					kv.Value = w.Bytes
					encoded, err := proto.Marshal(&kv)
					rows = append(rows, job.Row{Bucket: snapdb.KeyBucket, Key: string(item.Key), After: encoded})
					return err
				}
			}
		}
		return nil
	})
	return rows, err
}
