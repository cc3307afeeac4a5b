package e2e

import (
	"net/http"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// Recipes that use the v2 API, which 3.5 is the last to serve.

const (
	enableV2 = "--enable-v2"
	v2Value  = "kept-only-in-v2"
)

func writeV2Keys(m *etcdtest.Member) {
	m.HTTP(http.MethodPut, "/v2/keys/config/name", "value=first")
	m.HTTP(http.MethodPut, "/v2/keys/config/name?prevValue=first", "value="+v2Value)
	m.HTTP(http.MethodPut, "/v2/keys/_hidden", "value=unlisted")
	m.HTTP(http.MethodPut, "/v2/keys/empty", "dir=true")
	m.HTTP(http.MethodPost, "/v2/keys/queue", "value=job")
	m.HTTP(http.MethodPut, "/v2/keys/gone", "value=soon")
	m.HTTP(http.MethodDelete, "/v2/keys/gone", "")
}

func v2KeysInSnapshot(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1, enableV2, frequentSnapshots)
	writeV2Keys(m)
	passSnapshots(m)
	s := stopped(c)
	s.hasV2Keys = true
	return s
}

func v2KeysInLog(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1, enableV2)
	writeV2Keys(m)
	m.Put("/after-v2", "value")
	s := stopped(c)
	s.hasV2Keys = true
	return s
}

func v2QuorumRead(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1, enableV2)
	m.HTTP(http.MethodGet, "/v2/keys/?quorum=true", "")
	return stopped(c)
}

// v2AuthLeftovers has the empty directories that a deleted v2 role leaves.
func v2AuthLeftovers(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1, enableV2, frequentSnapshots)
	m.HTTP(http.MethodPut, "/v2/auth/roles/reader", `{"role":"reader"}`)
	m.HTTP(http.MethodDelete, "/v2/auth/roles/reader", "")
	passSnapshots(m)
	return stopped(c)
}

// v2KeyWithTTL has SYNC requests after the snapshot, which the leader logs for as
// long as such a key exists.
func v2KeyWithTTL(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1, enableV2, frequentSnapshots)
	m.HTTP(http.MethodPut, "/v2/keys/expiring", "value=later&ttl=3600")
	passSnapshots(m)
	idle := m.Status().RaftIndex
	etcdtest.Eventually(t, "a SYNC is logged", func() bool { return m.Status().RaftIndex > idle })
	s := stopped(c)
	s.hasV2Keys = true
	return s
}
