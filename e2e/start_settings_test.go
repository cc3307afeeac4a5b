package e2e

import (
	"crypto/x509"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/launch"
)

var settingMixtures = flag.Int("setting-mixtures", 8, "try `N` random pairs of changes to etcd's settings on each minor")

const year = 365 * 24 * time.Hour

// settings are etcd's, by the names of their flags. An empty one is not set.
type settings map[string]string

func settingsOf(m *etcdtest.Member) settings {
	return settings{
		"name": m.Name, "data-dir": m.Dir, "initial-cluster": m.Name + "=" + m.PeerURL, "heartbeat-interval": "10", "election-timeout": "100",
		"listen-peer-urls": m.PeerURL, "initial-advertise-peer-urls": m.PeerURL, "listen-client-urls": m.ClientURL, "advertise-client-urls": m.ClientURL,
	}
}

func (s settings) flags() (flags []string) {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if s[name] != "" {
			flags = append(flags, "--"+name+"="+s[name])
		}
	}
	return flags
}

// asFile writes a YAML config, and returns the flag that names it.
func (s settings) asFile(t *testing.T, nestsTLS bool) []string {
	file, sections := map[string]json.RawMessage{}, map[string]map[string]json.RawMessage{"client": {}, "peer": {}}
	for name, value := range s {
		encoded := json.RawMessage(strconv.Quote(value))
		switch key, isPeers := strings.CutPrefix(name, "peer-"); {
		case value == "":
			continue
		case name == "cipher-suites" || name == "log-outputs":
			encoded = json.RawMessage(`["` + strings.ReplaceAll(value, ",", `","`) + `"]`)
		case value == "true" || name == "heartbeat-interval" || name == "election-timeout":
			encoded = json.RawMessage(value)
			fallthrough
		default:
			if nestsTLS && launch.IsTLSFlag(name) {
				sections[map[bool]string{true: "peer", false: "client"}[isPeers]][key] = encoded
				continue
			}
		}
		file[name] = encoded
	}
	var err error
	for side, section := range sections {
		file[side+"-transport-security"], err = json.Marshal(section)
		must(t, err)
	}
	content, err := json.Marshal(file)
	must(t, err)
	return []string{"--config-file=" + writeFile(t, filepath.Join(t.TempDir(), "etcd.yaml"), string(content))}
}

func writeFile(t *testing.T, path, content string) string {
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func secure(url string) string { return strings.Replace(url, "http:", "https:", 1) }

// changesTo returns changes of which some keep etcd from starting. None makes it reach beyond loopback.
func changesTo(t *testing.T, m *etcdtest.Member) []settings {
	ca := etcdtest.NewAuthority(t)
	good, other := ca.Issue(t, "127.0.0.1", year), ca.Issue(t, "127.0.0.1", year)
	client, peer, spare, gone := secure(m.ClientURL), secure(m.PeerURL), etcdtest.FreeURL(t), good.File+".gone"
	clientTLS := func(cert, key string) settings {
		return settings{"listen-client-urls": client, "advertise-client-urls": client, "cert-file": cert, "key-file": key}
	}
	peerTLS := func(cert, key string) settings {
		return settings{"listen-peer-urls": peer, "initial-advertise-peer-urls": peer, "initial-cluster": m.Name + "=" + peer, "peer-cert-file": cert, "peer-key-file": key}
	}
	return []settings{
		{}, clientTLS("", ""), clientTLS(good.File, good.KeyFile), clientTLS(good.File, ""), clientTLS(good.File, other.KeyFile), clientTLS(gone, good.KeyFile),
		peerTLS("", ""), peerTLS(good.File, good.KeyFile), peerTLS(good.File, other.KeyFile), peerTLS(good.File, gone),
		{"auto-tls": "true", "listen-client-urls": client, "advertise-client-urls": client},
		{"cert-file": gone, "key-file": gone}, {"peer-cert-file": gone, "peer-key-file": gone}, {"peer-cert-file": good.File},
		{"peer-trusted-ca-file": ca.File}, {"peer-trusted-ca-file": gone},
		{"listen-metrics-urls": spare}, {"listen-metrics-urls": secure(spare)},
		{"advertise-client-urls": ""}, {"advertise-client-urls": "http://127.0.0.1"},
		{"listen-client-urls": strings.Replace(m.ClientURL, "127.0.0.1", "etcd.invalid", 1)}, {"listen-client-urls": strings.Replace(m.ClientURL, "127.0.0.1", "localhost", 1)},
		{"listen-peer-urls": strings.TrimPrefix(m.PeerURL, "http://")}, {"listen-client-urls": m.ClientURL + "/v3"},
		{"auto-compaction-retention": "1"}, {"auto-compaction-retention": "30m"}, {"auto-compaction-retention": "1d"},
		{"auto-compaction-mode": "revision"}, {"auto-compaction-mode": "daily"},
		{"log-level": "debug"}, {"log-level": "verbose"}, {"logger": "capnslog"}, {"log-outputs": "default,stderr"}, {"log-outputs": "stdout,stderr"},
		{"election-timeout": "60000"}, {"heartbeat-interval": "0"},
		{"tls-min-version": "TLS1.3"}, {"tls-min-version": "1.2"}, {"tls-min-version": "TLS1.3", "tls-max-version": "TLS1.2"},
		{"auth-token": "jwt,sign-method=ES256,priv-key=" + good.KeyFile}, {"auth-token": "jwt,sign-method=ES256,priv-key=" + gone}, {"auth-token": "jwt"},
		{"enable-log-rotation": "true"}, {"listen-metrics-urls": m.ClientURL}, {"listen-client-urls": m.ClientURL + "," + m.ClientURL},
		{"listen-client-urls": m.ClientURL + "," + strings.Replace(m.ClientURL, "127.0.0.1", "localhost", 1)},
		{"peer-cert-file": good.File, "peer-key-file": good.KeyFile, "peer-client-cert-file": gone, "peer-client-key-file": gone},
		{"initial-cluster": ""}, {"name": "m2"}, {"name": "", "initial-cluster": ""}, {"initial-cluster": m.Name + "=" + spare},
		{"initial-cluster": m.Name + "=" + m.PeerURL + ",m2=" + m.PeerURL}, {"initial-cluster": m.Name}, {"initial-cluster-state": "existing"},
	}
}

// servesWith starts etcd with nothing but some arguments.
func servesWith(t *testing.T, m *etcdtest.Member, release etcdtest.Release, args []string) bool {
	m.Program = func(binary string, _ ...string) *exec.Cmd { return exec.Command(binary, args...) }
	m.Launch(release)
	defer m.Kill()
	// It opens the clients' certificate only after it has said that it is ready.
	for deadline := time.Now().Add(etcdtest.Patience); m.Running() && !m.Said("serving client traffic"); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("etcd hangs with %q:\n%s", args, m.LogTail())
		}
	}
	return m.Running()
}

// TestGeneratedSettings holds check against real starts: first ones and later ones, with flags and with a config file.
func TestGeneratedSettings(t *testing.T) {
	t.Parallel()
	count := len(changesTo(t, etcdtest.Open(t, "")))
	for offset, release := range minors {
		used := noSnapshot(t, release).first().Dir
		random := rand.New(rand.NewPCG(23, uint64(offset)))
		for i := range count + *settingMixtures {
			picked := []int{i}
			if i >= count {
				picked = []int{random.IntN(count), random.IntN(count)}
			}
			form := (i + offset) % 3
			t.Run(fmt.Sprint(release.Minor(), picked, form), func(t *testing.T) {
				t.Parallel()
				m := etcdtest.Open(t, filepath.Join(t.TempDir(), "data"))
				if isRestart := form == 1; isRestart {
					m.Dir = etcdtest.Copy(t, used)
				}
				s, changes := settingsOf(m), changesTo(t, m)
				for _, change := range picked {
					maps.Copy(s, changes[change])
				}
				args := s.flags()
				if form == 2 {
					args = s.asFile(t, true)
				}
				holdSettings(t, m, release, args)
			})
		}
	}
}

func holdSettings(t *testing.T, m *etcdtest.Member, release etcdtest.Release, args []string) report {
	t.Helper()
	r := check(t, release, "--allow-empty", "--etcd-flags", shellquote.Join(args...))
	if serves := servesWith(t, m, release, args); serves != (r.Verdict == verdictOK) {
		t.Errorf("etcd serves: %t; but %s\n%.600s", serves, r, m.LogTail())
	}
	return r
}

func TestSettingsThatOnlySomeReleasesHave(t *testing.T) {
	t.Parallel()
	good := etcdtest.NewAuthority(t).Issue(t, "127.0.0.1", year)
	for _, change := range []settings{
		{"experimental-enable-lease-checkpoint-persist": "true"}, {"feature-gates": "LeaseCheckpointPersist=true"},
		{"feature-gates": "LeaseCheckpointPersist=true,LeaseCheckpoint=true"}, {"experimental-compact-hash-check-time": "0s"},
		{"enable-log-rotation": "true", "log-outputs": filepath.Join(t.TempDir(), "log"), "log-rotation-config-json": "{maxsize: 100}"},
		{"peer-cert-file": good.File, "peer-key-file": good.KeyFile, "peer-cert-allowed-cn": "a", "peer-cert-allowed-hostname": "b"},
		{"peer-auto-tls": "true", "self-signed-cert-validity": "0"}, {"peer-auto-tls": "true", "peer-trusted-ca-file": good.File + ".gone"},
	} {
		m := etcdtest.Open(t, filepath.Join(t.TempDir(), "data"))
		s := settingsOf(m)
		maps.Copy(s, change)
		holdSettings(t, m, etcdtest.V36, s.flags())
	}
}

func TestTLSKeysAtTheTopOfAConfigFile(t *testing.T) {
	t.Parallel()
	for _, isNested := range []bool{true, false} {
		m := etcdtest.Open(t, filepath.Join(t.TempDir(), "data"))
		s, certificate := settingsOf(m), etcdtest.NewAuthority(t).Issue(t, "127.0.0.1", year)
		maps.Copy(s, settings{"listen-client-urls": secure(m.ClientURL), "cert-file": certificate.File, "key-file": certificate.KeyFile})
		if r := holdSettings(t, m, etcdtest.V36, s.asFile(t, isNested)); (r.Verdict == verdictOK) != isNested {
			t.Errorf("nested: %t; but %s", isNested, r)
		}
	}
}

// Two members talk over TLS, and one of them then gets another certificate.
func TestPeerCertificates(t *testing.T) {
	t.Parallel()
	ca := etcdtest.NewAuthority(t)
	good := ca.Issue(t, "127.0.0.1", year)
	for id, c := range map[string]struct {
		certificate *etcdtest.Certificate
		serves      bool
	}{
		"cert.expiring":      {ca.Issue(t, "127.0.0.1", 48*time.Hour), true},
		"cert.expired":       {ca.Issue(t, "127.0.0.1", -time.Hour), false},
		"cert.untrusted":     {etcdtest.NewAuthority(t).Issue(t, "127.0.0.1", year), false},
		"cert.wrong-address": {ca.Issue(t, "127.0.0.9", year), false},
		"cert.not-allowed":   {ca.IssueFor(t, "127.0.0.1", year, x509.ExtKeyUsageServerAuth), false},
		"flag.peer-url":      {good, false},
	} {
		t.Run(id, func(t *testing.T) {
			t.Parallel()
			members := []*etcdtest.Member{etcdtest.Open(t, t.TempDir()), etcdtest.Open(t, t.TempDir())}
			members[1].Name = "m2"
			var listensOnHTTP bool
			flagsOf := func(m *etcdtest.Member, certificate *etcdtest.Certificate) []string {
				s := settingsOf(m)
				maps.Copy(s, settings{
					"listen-peer-urls": secure(m.PeerURL), "initial-advertise-peer-urls": secure(m.PeerURL), "heartbeat-interval": "20", "election-timeout": "200",
					"initial-cluster": "m1=" + secure(members[0].PeerURL) + ",m2=" + secure(members[1].PeerURL),
					"peer-cert-file":  certificate.File, "peer-key-file": certificate.KeyFile, "peer-trusted-ca-file": ca.File, "peer-client-cert-auth": "true",
				})
				if listensOnHTTP {
					s["listen-peer-urls"] = m.PeerURL
				}
				return s.flags()
			}
			start := func(second *etcdtest.Certificate, limit time.Duration) etcdtest.Fate {
				first := good
				if id == "cert.not-allowed" { // one that can dial is enough
					first = second
				}
				for i, certificate := range []*etcdtest.Certificate{first, second} {
					members[i].Launch(etcdtest.V36, flagsOf(members[i], certificate)...)
					defer members[i].Kill()
				}
				return members[1].Await(limit)
			}
			if fate := start(good, etcdtest.Patience); fate != etcdtest.Serves {
				t.Fatalf("with good certificates etcd %s:\n%s", fate, members[1].LogTail())
			}
			listensOnHTTP = id == "flag.peer-url"
			r := check(t, etcdtest.V36, "--etcd-flags", shellquote.Join(flagsOf(members[1], c.certificate)...))
			r.find(t, id)
			fate := start(c.certificate, map[bool]time.Duration{true: etcdtest.Patience, false: hangWindow}[c.serves])
			if (fate == etcdtest.Serves) != c.serves || (r.Verdict == verdictOK) != c.serves {
				t.Errorf("etcd %s; and %s", fate, r)
			}
		})
	}
}

func TestNameThatPeersDoNotAllow(t *testing.T) {
	t.Parallel()
	ca := etcdtest.NewAuthority(t)
	good := ca.Issue(t, "127.0.0.1", year)
	for allowed, serves := range map[string]bool{"etcd": true, "etcd-peer": false} {
		var members []*etcdtest.Member
		var list []string
		for _, name := range []string{"m1", "m2", "m3"} {
			m := etcdtest.Open(t, t.TempDir())
			m.Name, members, list = name, append(members, m), append(list, name+"="+secure(m.PeerURL))
		}
		for _, m := range members {
			s := settingsOf(m)
			maps.Copy(s, settings{
				"listen-peer-urls": secure(m.PeerURL), "initial-advertise-peer-urls": secure(m.PeerURL), "heartbeat-interval": "20", "election-timeout": "200",
				"initial-cluster": strings.Join(list, ","), "peer-cert-allowed-cn": allowed,
				"peer-cert-file": good.File, "peer-key-file": good.KeyFile, "peer-trusted-ca-file": ca.File, "peer-client-cert-auth": "true",
			})
			if r := check(t, etcdtest.V36, "--allow-empty", "--etcd-flags", shellquote.Join(s.flags()...)); (r.Verdict == verdictOK) != serves {
				t.Errorf("with %s allowed: %s", allowed, r)
			}
			m.Launch(etcdtest.V36, s.flags()...)
		}
		if fate := members[2].Await(map[bool]time.Duration{true: etcdtest.Patience, false: hangWindow}[serves]); (fate == etcdtest.Serves) != serves {
			t.Errorf("with %s allowed, etcd %s", allowed, fate)
		}
		for _, m := range members {
			m.Kill()
		}
	}
}

func TestCertificatesThatCannotBeRead(t *testing.T) {
	t.Parallel()
	dir := noSnapshot(t, etcdtest.V36).first().Dir
	certificate := etcdtest.NewAuthority(t).Issue(t, "127.0.0.1", year)
	elsewhere := check(t, etcdtest.V36, "--etcd-flags", "--peer-cert-file=/no/such/folder/peer.crt --peer-key-file=/no/such/folder/peer.key", dir)
	if elsewhere.find(t, "cert.not-checked"); elsewhere.Verdict != verdictOK {
		t.Error(elsewhere)
	}
	unit := writeFile(t, filepath.Join(t.TempDir(), "etcd.service"),
		fmt.Sprintf("[Service]\nUser=54321\nExecStart=/usr/bin/etcd --peer-cert-file %s --peer-key-file %s\n", certificate.File, certificate.KeyFile))
	if f := check(t, etcdtest.V36, "--config", unit, dir).find(t, "cert.missing"); !strings.Contains(f.Remedy, "54321") {
		t.Errorf("got %+v", f)
	}
}
