package durable

import (
	"time"

	bolt "go.etcd.io/bbolt"
)

// BoltOptions keep the file as etcd keeps it: without a stored freelist.
func BoltOptions() *bolt.Options {
	return &bolt.Options{NoFreelistSync: true, FreelistType: bolt.FreelistMapType, Timeout: time.Second}
}
