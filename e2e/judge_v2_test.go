package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"testing"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// zeroBefore overwrites two bytes that lie a little before a text in a file.
func zeroBefore(t *testing.T, d *damage.Dir, file, text string) {
	content, err := os.ReadFile(file)
	must(t, err)
	d.Overwrite(damage.Place{File: file, Offset: int64(bytes.Index(content, []byte(text)) - 6)}, []byte{0, 0})
}

// Each case leaves no intact file of the member with the key. Without a key, the same damage is mended.
func TestV2KeyThatOnlyOtherBytesShow(t *testing.T) {
	t.Parallel()
	breakSnaps := func(t *testing.T, d *damage.Dir) {
		for _, file := range d.SnapFiles() {
			zeroBefore(t, d, file, "clientURLs")
		}
	}
	for name, scene := range map[string]struct {
		harm    func(*testing.T, *damage.Dir)
		hasPeer bool
	}{
		"broken snapshots": {harm: breakSnaps},
		"snapshots that etcd has renamed": {harm: func(t *testing.T, d *damage.Dir) {
			breakSnaps(t, d)
			for _, file := range d.SnapFiles() {
				must(t, os.Rename(file, file+".broken"))
			}
		}},
		"a peer": {func(_ *testing.T, d *damage.Dir) { d.Remove(d.SnapFiles()...) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, hasKey := range []bool{false, true} {
				c := etcdtest.Start(t, etcdtest.V35, 2, enableV2, frequentSnapshots)
				m := c.Members[0]
				if hasKey {
					m.HTTP(http.MethodPut, "/v2/keys/network/config", "value="+v2Value)
				}
				first := purgeableHere(m)
				catchUp(c.Members...)
				c.Stop()
				d := purgedCopy(t, m, first)
				scene.harm(t, d)
				var flags []string
				if scene.hasPeer {
					flags = []string{"--from", c.Members[1].Dir}
				}
				if !hasKey {
					mustExit(t, exitFine, repairArgs(d.Path, flags...)...)
					continue
				}
				requireSays(t, mustLeaveAlone(t, d.Path, exitProblem, repairArgs(d.Path, flags...)...), "v2")
				requireSays(t, mustExit(t, exitProblem, append([]string{"recover", "--dry-run", "--accept-unproved", d.Path}, flags...)...), "v2 API")
			}
		})
	}
}

func TestV2WriteInADamagedRecord(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V35, 1, enableV2)
	m := c.Members[0]
	m.HTTP(http.MethodPut, "/v2/keys/network/config", "value="+v2Value)
	m.Fill("/late/", 5, 8)
	c.Stop()
	mustExit(t, exitFine, "verify", m.Dir)
	d := damage.Open(t, m.Dir)
	zeroBefore(t, d, d.Segments()[0], "PUT\x1a\x11/1/network/config")
	requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, repairArgs(m.Dir)...), "v2")
}

func TestMomentOfAPurgedLogHasItsV2Keys(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V35, 1, enableV2, frequentSnapshots)
	m := c.Members[0]
	m.HTTP(http.MethodPut, "/v2/keys/network/config", "value="+v2Value)
	first := purgeableHere(m)
	m.Put("/moment", "value")
	moment := fmt.Sprint(m.Status().Header.Revision)
	m.Put("/later", "value")
	m.HTTP(http.MethodDelete, "/v2/keys/network?recursive=true", "")
	c.Stop()
	dir := purgedCopy(t, m, first).Path
	mustExit(t, exitFine, "recover", "--dry-run", dir)
	requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", "--to-revision", moment, dir), "v2 API")
}
