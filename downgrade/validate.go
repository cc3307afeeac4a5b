package downgrade

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/tlsutil"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/auth"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/launch"
)

// The settings go through etcd's own validation. What etcd checks only as it opens
// files and ports is done here with the same parsers, and a test holds both against real starts.

func (c *flagChecker) invalid(format string, args ...any) {
	c.die(FlagInvalid, "", "Correct it. `etcd --help` has the form of each setting.", "etcd %s rejects its settings: %s.", c.target, fmt.Sprintf(format, args...))
}

// value returns a setting that the target has, or "".
func (c *flagChecker) value(name string) string {
	if slices.ContainsFunc(c.taken, func(f launch.Flag) bool { return f.Name == name }) && !c.config.IsUnresolved(name) {
		return c.config.Value(name)
	}
	return ""
}

// anySpelling is value for a setting that later releases have under another name, or as a feature gate.
func (c *flagChecker) anySpelling(name string) string {
	other := release.OtherSpelling(name)
	for gate, value := range gatesOf(launch.Flag{Value: c.value(gatesFlag)}) {
		if gatesFlag+"="+gate == other {
			return value
		}
	}
	return cmp.Or(c.value(name), c.value(other))
}

func (c *flagChecker) validate() {
	settings := embed.NewConfig()
	c.setURLs(settings)
	c.setLogging(settings)
	c.setBootstrap(settings)
	for name, field := range map[string]*uint{"heartbeat-interval": &settings.TickMs, "election-timeout": &settings.ElectionMs} {
		if milliseconds, err := strconv.ParseUint(c.value(name), 0, 32); err == nil {
			*field = uint(milliseconds)
		}
	}
	settings.AutoCompactionMode = cmp.Or(c.value("auto-compaction-mode"), settings.AutoCompactionMode)
	settings.TlsMinVersion, settings.TlsMaxVersion = c.value("tls-min-version"), c.value("tls-max-version")
	settings.CipherSuites = c.config.List("cipher-suites")
	if period, err := time.ParseDuration(c.anySpelling("experimental-compact-hash-check-time")); err == nil {
		settings.CompactHashCheckTime = period
	}
	if isOn(c.anySpelling("experimental-enable-lease-checkpoint-persist")) && !isOn(c.anySpelling("experimental-enable-lease-checkpoint")) {
		c.invalid("lease checkpoints are to persist, but are not switched on")
	}
	c.checkListeners(settings)
	c.checkToken()
	if err := settings.Validate(); err != nil {
		c.invalid("%v", err)
	}
	if _, err := tlsutil.GetCipherSuites(settings.CipherSuites); err != nil {
		c.invalid("%v", err)
	}
	if retention := c.value("auto-compaction-retention"); retention != "" {
		_, isNoCount := strconv.ParseUint(retention, 10, 63)
		if _, isNoDuration := time.ParseDuration(retention); isNoCount != nil && isNoDuration != nil {
			c.invalid("auto-compaction-retention is neither a number nor a duration such as 24h")
		}
	}
	for _, s := range []side{clientSide, peerSide} {
		c.requireCertificate(s)
	}
}

func (c *flagChecker) setURLs(settings *embed.Config) {
	for _, setting := range []struct {
		name  string
		field *[]url.URL
	}{
		{"listen-peer-urls", &settings.ListenPeerUrls}, {"initial-advertise-peer-urls", &settings.AdvertisePeerUrls},
		{"listen-client-urls", &settings.ListenClientUrls}, {"advertise-client-urls", &settings.AdvertiseClientUrls},
		{"listen-client-http-urls", &settings.ListenClientHttpUrls}, {"listen-metrics-urls", &settings.ListenMetricsUrls},
	} {
		if c.value(setting.name) == "" {
			continue
		}
		if urls, err := types.NewURLs(c.config.List(setting.name)); err != nil {
			c.invalid("in %s, %v", setting.name, err)
		} else {
			*setting.field = urls
		}
	}
	isProxy := cmp.Or(c.value("proxy"), "off") != "off"
	if c.config.Value("listen-client-urls") != "" && c.config.Value("advertise-client-urls") == "" && !c.config.HasConfigFile() && !isProxy {
		settings.AdvertiseClientUrls = nil // as etcd's main does, for Validate to find
	}
}

// setLogging keeps Validate from opening a log, and from its panic at a bad level.
func (c *flagChecker) setLogging(settings *embed.Config) {
	settings.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	if err := new(zapcore.Level).Set(c.value("log-level")); err != nil {
		c.invalid("in log-level, %v", err)
	}
	isZap := c.target.AtLeast(release.V(5, 0)) || c.value("logger") == "zap"
	if !isZap {
		return
	}
	for _, output := range c.config.List("log-outputs") {
		if filepath.IsAbs(output) && !isOn(c.value("enable-log-rotation")) && c.config.Lacks(filepath.Dir(output)) {
			c.invalid("the folder of its log, %s, is missing", output)
		}
	}
	if isOn(c.value("enable-log-rotation")) {
		c.checkRotation()
	}
	settings.Logger, settings.LogFormat = cmp.Or(c.value("logger"), settings.Logger), c.value("log-format")
	if outputs := c.config.List("log-outputs"); len(outputs) > 1 && slices.Contains(outputs, embed.DefaultLogOutput) {
		settings.LogOutputs = []string{embed.DefaultLogOutput, embed.StdErrLogOutput}
	}
}

func (c *flagChecker) checkRotation() {
	outputs := c.config.List("log-outputs")
	files := slices.DeleteFunc(slices.Clone(outputs), func(output string) bool {
		return slices.Contains([]string{embed.DefaultLogOutput, embed.StdErrLogOutput, embed.StdOutLogOutput}, output)
	})
	if len(files) > 1 || (len(files) == 0 && len(outputs) <= 1) {
		c.invalid("enable-log-rotation needs just one file in log-outputs")
	}
	if limits := c.value("log-rotation-config-json"); limits != "" && !json.Valid([]byte(limits)) {
		c.invalid("log-rotation-config-json is not JSON")
	}
}

// checkListeners finds two that cannot both be opened. For clients alone, etcd takes the same address twice as one.
func (c *flagChecker) checkListeners(settings *embed.Config) {
	type listener struct{ setting, host, port string }
	var opened []listener
	for name, urls := range map[string][]url.URL{
		"listen-peer-urls": settings.ListenPeerUrls, "listen-client-urls": settings.ListenClientUrls,
		"listen-client-http-urls": settings.ListenClientHttpUrls, "listen-metrics-urls": settings.ListenMetricsUrls,
	} {
		for _, u := range urls {
			if strings.HasPrefix(u.Scheme, "http") && u.Port() != "0" && !c.config.IsUnresolved(name) {
				opened = append(opened, listener{name, u.Hostname(), u.Port()})
			}
		}
	}
	slices.SortStableFunc(opened, func(a, b listener) int { return cmp.Compare(a.setting, b.setting) })
	for i, a := range opened {
		for _, b := range opened[i+1:] {
			isMerged := a == b && strings.HasPrefix(a.setting, "listen-client")
			overlaps := addressOf(a.host).Equal(addressOf(b.host)) || addressOf(a.host).IsUnspecified() || addressOf(b.host).IsUnspecified()
			isForBothProtocols := a.host == b.host && a.setting == "listen-client-http-urls" && b.setting == "listen-client-urls"
			mayShare := isMerged || (isOn(c.value("socket-reuse-port")) && !isForBothProtocols)
			if a.port == b.port && overlaps && !mayShare && addressOf(a.host) != nil {
				c.invalid("it would listen on port %s twice, by %s", a.port, text.List(slices.Compact([]string{a.setting, b.setting})))
			}
		}
	}
}

// checkToken has etcd's own code read the keys of a JWT, unless they are on another machine, or not for this user.
func (c *flagChecker) checkToken() {
	options := strings.Split(c.value("auth-token"), ",")
	for i, option := range options {
		name, inside, _ := strings.Cut(option, "=")
		if name != "pub-key" && name != "priv-key" {
			continue
		}
		path, err := c.config.OnHost("auth-token", inside)
		if err == nil {
			_, err = launch.ReadFile(path)
		}
		if isMissing(c.config, path, err) {
			c.die(CertMissing, "", "Put the file where etcd sees it, or correct the setting.", "The %s of auth-token, %s, is not there.", name, text.Word(inside))
		}
		if err != nil {
			return
		}
		options[i] = name + "=" + path
	}
	if slices.Contains(options, "sign-method=EdDSA") && !c.target.AtLeast(release.V(6, 0)) {
		c.invalid("the sign-method of auth-token needs 3.6")
	} else if _, err := auth.NewTokenProvider(zap.NewNop(), strings.Join(options, ","), nil, 0); err != nil {
		c.invalid("auth-token is neither simple, nor jwt with a sign-method and keys that fit it")
	}
}

func (c *flagChecker) setBootstrap(settings *embed.Config) {
	settings.InitialCluster = c.config.Value("initial-cluster")
	settings.DNSCluster = cmp.Or(c.value("discovery-srv"), c.value("discovery")) // either one rules out a list
	if !c.config.HasConfigFile() {
		settings.DiscoveryCfg.Token, settings.DiscoveryCfg.Endpoints = c.value("discovery-token"), c.config.List("discovery-endpoints")
	}
}

func (c *flagChecker) requireCertificate(s side) {
	cert, key := c.config.Value(s.prefix+"cert-file"), c.config.Value(s.prefix+"key-file")
	isSet := func(name string) bool { return c.config.Value(s.prefix+name) != "" }
	switch {
	case !s.loadsCertificate(c.config):
	case cert != "" && isSet("client-cert-file") != isSet("client-key-file") && release.HasFlag(c.target, "client-cert-file"):
		c.invalid("%[1]sclient-cert-file and %[1]sclient-key-file must be given together", s.prefix)
	case cert != "" && isSet("cert-allowed-cn") && isSet("cert-allowed-hostname"):
		c.invalid("%[1]scert-allowed-cn and %[1]scert-allowed-hostname rule each other out", s.prefix)
	case cert != "" && key != "":
	case cert+key == "" && isOn(c.config.Value(s.prefix+"auto-tls")) && c.value("self-signed-cert-validity") == "0":
		c.invalid("self-signed-cert-validity must be at least 1")
	case cert+key != "":
		c.invalid("%[1]scert-file and %[1]skey-file must be given together", s.prefix)
	case s.listensWithTLS(c.config) && !isOn(c.config.Value(s.prefix+"auto-tls")):
		remedy := fmt.Sprintf("Set %[1]scert-file and %[1]skey-file, or listen on http.", s.prefix)
		if c.config.HasConfigFile() {
			remedy = fmt.Sprintf("In the config file, put cert-file and key-file under %s-transport-security, or listen on http.", s.name)
		}
		c.die(FlagInvalid, "", remedy, "etcd is to listen for %ss on https, but has no certificate for that.", s.name)
	}
}

// checkBootstrap is for a first start. No later one reads the list of members.
func (c *flagChecker) checkBootstrap() {
	isDiscovered := c.value("discovery-srv")+c.value("discovery")+c.value("discovery-endpoints") != ""
	if isDiscovered || slices.ContainsFunc([]string{"name", "initial-cluster", "initial-advertise-peer-urls"}, c.config.IsUnresolved) {
		return
	}
	name := cmp.Or(c.value("name"), embed.DefaultName)
	own := cmp.Or(c.value("initial-advertise-peer-urls"), embed.DefaultInitialAdvertisePeerURLs)
	list := c.value("initial-cluster")
	if list == "" && name != embed.DefaultName {
		list = name + "=" + strings.ReplaceAll(own, ",", ","+name+"=")
	}
	members, err := types.NewURLsMap(cmp.Or(list, name+"="+embed.DefaultInitialAdvertisePeerURLs))
	ownURLs, _ := types.NewURLs(strings.Split(own, ",")) // setURLs reports that
	isJoining := c.value("initial-cluster-state") == embed.ClusterStateFlagExisting
	switch all := members.URLs(); {
	case err != nil:
		c.invalid("in initial-cluster, %v", err)
	case members[name] == nil:
		c.invalid("initial-cluster does not list this member's name, %s", name)
	case len(slices.Compact(slices.Clone(all))) < len(all):
		c.invalid("initial-cluster has one URL twice")
	case isJoining && len(members) == 1:
		c.invalid("initial-cluster-state is existing, but initial-cluster lists no other member to join")
	case !isJoining && ownURLs != nil && !mayBeSameURLs(ownURLs, members[name]):
		c.invalid("initial-advertise-peer-urls is %s, but initial-cluster has %s for this member", ownURLs, members[name])
	}
}

// mayBeSameURLs takes a host name to stand for any address, as etcd resolves them.
func mayBeSameURLs(a, b types.URLs) bool {
	isUnmatched := func(u url.URL) bool {
		return !slices.ContainsFunc(b, func(v url.URL) bool {
			one, other := addressOf(u.Hostname()), addressOf(v.Hostname())
			mayBeSameHost := one == nil || other == nil || one.Equal(other)
			return u.Scheme == v.Scheme && u.Port() == v.Port() && mayBeSameHost
		})
	}
	return len(a) == len(b) && !slices.ContainsFunc(a, isUnmatched)
}

// addressOf is nil for a name that has to be resolved.
func addressOf(host string) net.IP {
	return net.ParseIP(strings.Replace(host, "localhost", "127.0.0.1", 1))
}
