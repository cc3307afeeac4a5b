package disaster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

const (
	hotKeys    = 8
	namespaces = 40
	compactKey = "compact_rev_key"
)

// workload is the clients of a cluster: mostly a Kubernetes API server.
type workload struct {
	member *etcdtest.Member
	random *rand.Rand
	// valueSize is the typical size of a value.
	valueSize int
	// mark begins each value. It lets two runs with one seed write other values.
	mark string

	keys     map[string]keyVersion
	leases   []clientv3.LeaseID
	named    int // objects and leases so far
	revision int64
	// nextCompaction is the revision at the last compaction, as in Kubernetes.
	nextCompaction int64
}

type keyVersion struct {
	modRevision int64
	lease       clientv3.LeaseID
}

func (w *workload) run(requests int) {
	for range requests {
		w.step()
	}
}

// step makes one request, or a few that belong together.
func (w *workload) step() {
	dice := w.random.IntN(100)
	switch {
	case dice < 38:
		w.heartbeat()
	case dice < 56:
		w.create()
	case dice < 70:
		w.update(w.anyObject())
	case dice < 80:
		w.remove(w.anyObject())
	case dice < 82:
		w.swap(w.anyObject(), 0, clientv3.NoLease) // a duplicate create
	case dice < 84:
		key := w.anyObject()
		w.swap(key, w.keys[key].modRevision-1, clientv3.NoLease) // a stale update
	case dice < 91:
		w.createEvent()
	case dice < 93:
		w.replaceLease()
	case dice < 99:
		w.put(fmt.Sprint("/config/", w.random.IntN(30)))
	default:
		w.removePrefix(fmt.Sprint("/config/", w.random.IntN(3)))
	}
}

func (w *workload) value() string {
	size := w.valueSize/4 + w.random.IntN(3*w.valueSize/2)
	if w.random.IntN(70) == 0 {
		size = pageSize + w.random.IntN(2*pageSize)
	}
	letters := make([]byte, size)
	for i := range letters {
		letters[i] = 'a' + byte(w.random.IntN(26))
	}
	return w.mark + string(letters)
}

func (w *workload) newName(kind string) string {
	w.named++
	return fmt.Sprintf("/registry/%s/ns-%02d/item-%d", kind, w.random.IntN(namespaces), w.named)
}

// anyObject prefers young objects, so that many old ones are never written again.
func (w *workload) anyObject() string {
	var objects []string
	for key := range w.keys {
		if strings.HasPrefix(key, "/registry/pods/") {
			objects = append(objects, key)
		}
	}
	slices.SortFunc(objects, func(a, b string) int { return int(w.keys[b].modRevision - w.keys[a].modRevision) })
	position := w.random.Float64()
	return objects[int(position*position*float64(len(objects)))]
}

func (w *workload) create() { w.swap(w.newName("pods"), 0, clientv3.NoLease) }

func (w *workload) update(key string) { w.swap(key, w.keys[key].modRevision, clientv3.NoLease) }

func (w *workload) heartbeat() {
	w.update(fmt.Sprint("/registry/leases/kube-node-lease/node-", w.random.IntN(hotKeys)))
}

func (w *workload) createEvent() {
	w.swap(w.newName("events"), 0, w.leases[w.random.IntN(len(w.leases))])
}

// swap writes a key if it has the given revision, which is 0 for a new key.
func (w *workload) swap(key string, modRevision int64, lease clientv3.LeaseID) {
	if w.guarded(key, modRevision, clientv3.OpPut(key, w.value(), clientv3.WithLease(lease))) {
		w.keys[key] = keyVersion{w.revision, lease}
	}
}

func (w *workload) remove(key string) {
	if w.guarded(key, w.keys[key].modRevision, clientv3.OpDelete(key)) {
		delete(w.keys, key)
	}
}

// guarded sends the API server's txn, and reports whether its compare held.
func (w *workload) guarded(key string, modRevision int64, op clientv3.Op) bool {
	var otherwise []clientv3.Op
	if modRevision != 0 {
		otherwise = append(otherwise, clientv3.OpGet(key))
	}
	unchanged := clientv3.Compare(clientv3.ModRevision(key), "=", modRevision)
	response := etcdtest.Call(w.member, "send a txn", func(ctx context.Context, client *clientv3.Client) (*clientv3.TxnResponse, error) {
		return client.Txn(ctx).If(unchanged).Then(op).Else(otherwise...).Commit()
	})
	if response == nil {
		return false
	}
	w.revision = response.Header.Revision
	return response.Succeeded
}

func (w *workload) put(key string) { w.member.Put(key, w.value()) }

func (w *workload) removePrefix(prefix string) {
	w.member.Apply(clientv3.OpDelete(prefix, clientv3.WithPrefix()))
	maps.DeleteFunc(w.keys, func(key string, _ keyVersion) bool { return strings.HasPrefix(key, prefix) })
}

func (w *workload) removeNamespace() {
	w.removePrefix(fmt.Sprintf("/registry/pods/ns-%02d/", w.random.IntN(namespaces)))
}

func (w *workload) grantLease() {
	id := clientv3.LeaseID(1 + w.random.Int64N(1<<62))
	w.member.Grant(id)
	w.leases = append(w.leases, id)
}

func (w *workload) replaceLease() {
	position := w.random.IntN(len(w.leases))
	id := w.leases[position]
	w.member.Revoke(id)
	w.leases = slices.Delete(w.leases, position, position+1)
	maps.DeleteFunc(w.keys, func(_ string, v keyVersion) bool { return v.lease == id })
	w.grantLease()
}

// expireLease puts keys on the shortest lease, and waits until etcd has revoked it.
func (w *workload) expireLease() {
	keys := []string{w.newName("masterleases"), w.newName("masterleases")}
	value := w.value()
	var id clientv3.LeaseID
	w.member.Do("use a short lease", func(ctx context.Context, client *clientv3.Client) error {
		lease, err := client.Grant(ctx, 1)
		if err != nil {
			return err
		}
		id = lease.ID
		_, err = client.Txn(ctx).Then(
			clientv3.OpPut(keys[0], value, clientv3.WithLease(id)),
			clientv3.OpPut(keys[1], value, clientv3.WithLease(id)),
		).Commit()
		if errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return nil // A busy machine can take longer than the lease lasts.
		}
		return err
	})
	w.member.AwaitExpiry(id)
}

// announceCompaction returns the revision to compact to, which lags by one period.
func (w *workload) announceCompaction() int64 {
	target := w.nextCompaction
	w.update(compactKey)
	w.nextCompaction = w.revision
	return target
}

func (w *workload) compact() {
	if target := w.announceCompaction(); target > 0 {
		w.member.Do("compact", etcdtest.Compaction(target))
	}
}

func (w *workload) defragment() {
	etcdtest.Call(w.member, "defragment", func(ctx context.Context, client *clientv3.Client) (any, error) {
		return client.Defragment(ctx, w.member.ClientURL)
	})
}

func tenantName(tenant int) string { return fmt.Sprintf("tenant-%02d", tenant) }

func tenantPrefix(tenant int) string { return "/tenants/" + tenantName(tenant) + "/" }

func (w *workload) addTenant(tenant int) { w.member.AddUser(tenantName(tenant), tenantPrefix(tenant)) }

// mergeTenants deletes one user, and widens the role of another to the first one's keys.
func (w *workload) mergeTenants(leaver, heir int) {
	etcdtest.Call(w.member, "delete a user", func(ctx context.Context, client *clientv3.Client) (any, error) {
		return client.UserDelete(ctx, tenantName(leaver))
	})
	prefix := tenantPrefix(leaver)
	etcdtest.Call(w.member, "widen a role", func(ctx context.Context, client *clientv3.Client) (any, error) {
		readWrite := clientv3.PermissionType(clientv3.PermReadWrite)
		return client.RoleGrantPermission(ctx, tenantName(heir), prefix, clientv3.GetPrefixRangeEnd(prefix), readWrite)
	})
}
