package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// v2Keys returns what 3.5 serves over the v2 API from a copy of the files,
// with every key's indexes.
func v2Keys(t *testing.T, s specimen) string {
	t.Helper()
	c := s.cluster.Clone(t)
	c.Start(etcdtest.V35, enableV2)
	defer c.Kill()
	requireState(t, c, s.state)
	m := c.Members[0]
	keys := string(m.HTTP(http.MethodGet, "/v2/keys/?recursive=true&sorted=true", ""))
	if strings.Contains(keys, v2Value) {
		keys += string(m.HTTP(http.MethodGet, "/v2/keys/_hidden", ""))
	}
	return keys
}

func requireV2Keys(t *testing.T, s specimen, want string) {
	t.Helper()
	if got := v2Keys(t, s); got != want || !strings.Contains(got, v2Value) {
		t.Errorf("the v2 keys are\n%s\nwant\n%s", got, want)
	}
}

func TestSnapshotKeepsV2Keys(t *testing.T) {
	t.Parallel()
	s := v2KeysInSnapshot(t, etcdtest.V35)
	m := s.first()
	// This leaves entries after the last snapshot, wherever that fell.
	m.Start(etcdtest.V35)
	m.Stop()
	want, snaps := v2Keys(t, s), memberFiles(t, m, "snap/*.snap")

	mustExit(t, exitFine, on(m, "snapshot", "--yes")...)

	if after := memberFiles(t, m, "snap/*.snap"); len(after) != len(snaps)+1 {
		t.Fatalf("the snapshots are %q, and were %q", after, snaps)
	}
	requireV2Keys(t, s, want)
}

func TestSnapshotKeepsLoggedV2KeysOrRefuses(t *testing.T) {
	t.Parallel()
	s := v2KeysInLog(t, etcdtest.V35)
	want := v2Keys(t, s)

	r := run(on(s.first(), "snapshot", "--yes")...)

	refused := r.exit == exitProblem && strings.Contains(r.stdout+r.stderr, "--drop-v2")
	if r.exit != exitFine && !refused {
		t.Fatalf("exit %d: %s", r.exit, r)
	}
	requireV2Keys(t, s, want)
}

func TestDropV2ExportsKeysFirst(t *testing.T) {
	t.Parallel()
	for name, recipe := range map[string]recipe{"in the snapshot": v2KeysInSnapshot, "in the log": v2KeysInLog} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := recipe(t, etcdtest.V35)
			requireBlocked(t, s, etcdtest.V36)

			r := mustExit(t, exitFine, on(s.first(), "snapshot", "--drop-v2", "--yes")...)

			requireSays(t, mustExit(t, exitFine, on(s.first(), "undo", "--discard", "--yes")...), "only copy of its keys")
			if !hasJSONFileWith(t, s.first().Dir, v2Value) {
				t.Errorf("no JSON file has the dropped value: %s", r)
			}
			if keys := v2Keys(t, s); strings.Contains(keys, v2Value) {
				t.Errorf("3.5 still serves %s", keys)
			}
			requireOK(t, s.cluster, etcdtest.V36)
			servesTwice(t, s.cluster, s.state, etcdtest.V36)
		})
	}
}

func hasJSONFileWith(t *testing.T, dir, text string) bool {
	t.Helper()
	for path := range fingerprint(t, dir) {
		if strings.HasSuffix(path, ".json") {
			content, err := os.ReadFile(path)
			must(t, err)
			if json.Valid(content) && contains(t, string(content), text) {
				return true
			}
		}
	}
	return false
}
