package disaster

import (
	"bytes"
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// rows is a bucket: each row's bytes, by its key.
type rows map[string]string

// contents is what the tree of a db holds.
type contents struct {
	buckets map[snapdb.Bucket]rows
	// flawed is set if a page or a row of the tree does not parse.
	flawed bool
}

func readContents(t etcdtest.T, path string) *contents {
	c := &contents{buckets: map[snapdb.Bucket]rows{}}
	db, err := snapdb.Open(path)
	if err != nil {
		c.flawed = true
		return c
	}
	defer db.Close()
	survey, err := db.Survey(func(bucket snapdb.Bucket, item *snapdb.Item) error {
		if !decodes(bucket, item) {
			c.flawed = true
			return nil
		}
		if c.buckets[bucket] == nil {
			c.buckets[bucket] = rows{}
		}
		c.buckets[bucket][string(item.Key)] = string(item.Value)
		return nil
	})
	must(t, err)
	c.flawed = c.flawed || survey.DamageCount > 0 || db.Other.Err != nil
	return c
}

func decodes(bucket snapdb.Bucket, item *snapdb.Item) bool {
	if bucket == snapdb.KeyBucket {
		return new(snapdb.KeyValue).Decode(item) == nil
	}
	return snapdb.CheckRow(bucket, item) == nil
}

// finalContents returns the life's db with every write applied.
func (l *Life) finalContents(t etcdtest.T) *contents {
	if l.final == nil {
		l.final = readContents(t, dbPath(l.cluster.Members[0].Dir))
	}
	return l.final
}

func (r rows) item(key string) *snapdb.Item {
	return &snapdb.Item{Key: []byte(key), Value: []byte(r[key])}
}

func (r rows) has(key string) bool {
	_, found := r[key]
	return found
}

// write decodes a row of the key bucket. Only rows that decode are ever stored.
func (r rows) write(key string) (kv snapdb.KeyValue) {
	_ = kv.Decode(r.item(key))
	return kv
}

// writes returns the key bucket, oldest first.
func (c *contents) writes() (writes []snapdb.KeyValue) {
	stored := c.buckets[snapdb.KeyBucket]
	for _, key := range slices.Sorted(maps.Keys(stored)) {
		writes = append(writes, stored.write(key))
	}
	return writes
}

// mark returns the revision of a compaction in the meta bucket, or -1 as etcd does if there is none.
func (c *contents) mark(key string) int64 {
	revision, err := snapdb.ParseRevision([]byte(c.buckets[snapdb.MetaBucket][key]))
	if err != nil {
		return -1
	}
	return revision.Main
}

// compacted includes a compaction that etcd has yet to finish.
func (c *contents) compacted() int64 {
	return max(c.mark(snapdb.ScheduledCompactKey), c.mark(snapdb.FinishedCompactKey))
}

func (c *contents) revision() int64 {
	revision := max(1, c.compacted())
	for key := range c.buckets[snapdb.KeyBucket] {
		stored, _ := snapdb.ParseRevision([]byte(key)) // It has been decoded before.
		revision = max(revision, stored.Main)
	}
	return revision
}

// ReadData returns what etcd would serve on a db, without a server and without the log.
// Every life holds it to a real server. It takes passwords to be right.
func ReadData(t etcdtest.T, path string) etcdtest.Data {
	c := readContents(t, path)
	if c.flawed {
		t.Fatalf("%s is not a sound db", path)
	}
	data := etcdtest.Data{Revision: c.revision(), CompactRevision: c.compacted(), LeaseTTLs: map[int64]int64{}}
	c.addKeys(&data)
	c.addAccounts(t, &data)
	leases := c.buckets[snapdb.LeaseBucket]
	for key := range leases {
		lease, err := snapdb.DecodeLease(leases.item(key))
		must(t, err)
		data.LeaseTTLs[lease.ID] = lease.TTL
	}
	return data
}

// addKeys adds the live keys, and the hash of those and of every row since the compaction.
func (c *contents) addKeys(data *etcdtest.Data) {
	writes := c.writes()
	latest := map[string]snapdb.Revision{}
	for _, kv := range writes {
		latest[string(kv.Key)] = kv.Revision
	}
	hashed := bytes.NewBufferString(string(snapdb.KeyBucket))
	for _, kv := range writes {
		isLive := latest[string(kv.Key)] == kv.Revision && !kv.Tombstone
		if isLive || kv.Main > data.CompactRevision {
			key := string(kv.Revision.Key())
			hashed.WriteString(key + c.buckets[snapdb.KeyBucket][key])
		}
		if isLive && !kv.IsBump() {
			data.Keys = append(data.Keys, etcdtest.Key{
				Key: string(kv.Key), Value: string(kv.Value), Version: kv.Version, Lease: kv.Lease,
				CreateRevision: kv.CreateRevision, ModRevision: kv.ModRevision,
			})
		}
	}
	slices.SortFunc(data.Keys, func(a, b etcdtest.Key) int { return cmp.Compare(a.Key, b.Key) })
	data.Hash = crc32.Checksum(hashed.Bytes(), crc32.MakeTable(crc32.Castagnoli))
}

func (c *contents) addAccounts(t etcdtest.T, data *etcdtest.Data) {
	data.AuthEnabled = c.buckets[snapdb.AuthBucket][snapdb.AuthEnabledKey] == "\x01"
	data.Users = map[string]etcdtest.User{}
	users := c.buckets[snapdb.AuthUsersBucket]
	for name := range users {
		user, err := snapdb.DecodeUser(users.item(name))
		must(t, err)
		data.Users[name] = etcdtest.User{Roles: user.Roles, LogsIn: data.AuthEnabled}
	}
	data.Permissions = map[string][]string{}
	roles := c.buckets[snapdb.AuthRolesBucket]
	for name := range roles {
		role, err := snapdb.DecodeRole(roles.item(name))
		must(t, err)
		data.Permissions[name] = nil
		for _, p := range role.Permissions {
			data.Permissions[name] = append(data.Permissions[name], fmt.Sprintf("%s [%q, %q)", p.Type, p.Key, p.RangeEnd))
		}
	}
	delete(data.Permissions, etcdtest.Root)
}
