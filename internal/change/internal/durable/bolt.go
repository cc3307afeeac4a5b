package durable

import (
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdmend/etcdmend/job"
)

// BoltOptions keep the file as etcd keeps it: without a stored freelist.
func BoltOptions() *bolt.Options {
	return &bolt.Options{NoFreelistSync: true, FreelistType: bolt.FreelistMapType, Timeout: time.Second}
}

// WriteRows changes rows in one transaction.
func WriteRows(db *bolt.DB, rows []job.Row) error {
	return db.Update(func(tx *bolt.Tx) error {
		for _, row := range rows {
			bucket, err := tx.CreateBucketIfNotExists([]byte(row.Bucket))
			switch {
			case err != nil:
			case row.After == nil:
				err = bucket.Delete([]byte(row.Key))
			default:
				err = bucket.Put([]byte(row.Key), row.After)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
