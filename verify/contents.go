package verify

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// checkRow checks each row by itself, as the survey passes it. How the rows fit together is for the judge.
func (c *backendChecker) checkRow(bucket snapdb.Bucket, item *snapdb.Item) error {
	var err error
	switch bucket {
	case snapdb.KeyBucket:
		var kv snapdb.KeyValue
		if err = kv.Decode(item); err == nil && !pages.IsPossible(&kv) {
			c.fail(RunsWrong, c.finding(DBBadRecord, item.Offset, "Revision %d of key %s claims mod revision %d, create revision %d and version %d.",
				kv.Main, text.Word(kv.Key), kv.ModRevision, kv.CreateRevision, kv.Version))
		}
	case snapdb.MembersBucket:
		err = cmp.Or(snapdb.CheckRow(bucket, item), unknownMemberField(item.Value))
	default:
		err = snapdb.CheckRow(bucket, item)
	}
	if err != nil {
		c.badRecord(bucket, item, err)
	}
	return nil
}

// unknownMemberField finds a damaged field name, which etcd takes for an absent field.
func unknownMemberField(row []byte) error {
	var known struct{ ID, PeerURLs, IsLearner, Name, ClientURLs json.RawMessage }
	decoder := json.NewDecoder(bytes.NewReader(row))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&known); err != nil {
		return fmt.Errorf("%w: %w", snapdb.ErrUnknownKey, err)
	}
	return nil
}

func (c *backendChecker) badRecord(bucket snapdb.Bucket, item *snapdb.Item, err error) {
	f := c.finding(DBBadRecord, item.Offset, "In bucket %s, row %s is unsound: %v.", text.Word(bucket), text.Word(item.Key[:min(len(item.Key), 40)]), err)
	effect := Dies
	switch {
	case bucket == snapdb.KeyBucket:
		f.Message = fmt.Sprintf("A record of the key bucket is unsound: %v.", err)
		if errors.Is(err, snapdb.ErrMalformed) {
			f.EtcdSays = "failed to unmarshal mvccpb.KeyValue"
		} else {
			effect = RunsWrong
		}
	case errors.Is(err, snapdb.ErrUnknownKey), errors.Is(err, snapdb.ErrImpossible), !errors.Is(err, snapdb.ErrMalformed) && bucket == snapdb.LeaseBucket:
		effect = RunsWrong
	}
	c.fail(effect, f)
}
