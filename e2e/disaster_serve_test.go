package e2e

import (
	"fmt"
	"path/filepath"
	"reflect"

	"github.com/etcdmend/etcdmend/internal/testutil/disaster"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// serveMember returns what etcd serves on a repaired member, which must still be the same member.
func (h *hearing) serveMember(files disaster.Files) (etcdtest.Data, error) {
	if !h.scene.CanBeServed() {
		return h.readMember(files)
	}
	got, err := h.scene.Serve(h.t, files)
	want := h.scene.Want
	sameIdentity := got.ClusterID == want.ClusterID && got.MemberID == want.MemberID && reflect.DeepEqual(got.Members, want.Members)
	if err == nil && !sameIdentity {
		err = fmt.Errorf("member %x of %v in cluster %x, want member %x of %v in cluster %x",
			got.MemberID, got.Members, got.ClusterID, want.MemberID, want.Members, want.ClusterID)
	}
	return got.Data, err
}

func (h *hearing) serveBackup(path string) (etcdtest.Data, error) {
	if !h.scene.CanBeServed() {
		return readData(path)
	}
	return h.scene.ServeBackup(h.t, path)
}

// readMember stands in for a server, and is a weaker judge. It cannot tell whether
// etcd would start, and it trusts recover to apply what the db has left to the log.
func (h *hearing) readMember(files disaster.Files) (etcdtest.Data, error) {
	stored, err := readData(backendPath(&etcdtest.Member{Dir: files.Dir}))
	if err == nil && reflect.DeepEqual(stored, h.scene.Want.Data) {
		return stored, nil
	}
	output := filepath.Join(h.t.TempDir(), "applied.db")
	applied := run(append([]string{"recover", acceptLoss, "--output", output}, filesArgs(files)...)...)
	if applied.exit != exitFine {
		return stored, fmt.Errorf("its log cannot be applied: %s", applied)
	}
	return readData(output)
}

func readData(db string) (data etcdtest.Data, err error) {
	err = etcdtest.Trial(func(t etcdtest.T) { data = disaster.ReadData(t, db) })
	return data, err
}
