package downgrade

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/launch"
	"github.com/etcdmend/etcdmend/verify"
)

// renewWithin is how long before its end a certificate gets a warning.
const renewWithin = 30 * 24 * time.Hour

// side is whom etcd shows a certificate to.
type side struct {
	name, prefix string
	listeners    []string
}

var (
	clientSide = side{"client", "", []string{"listen-client-urls", "listen-client-http-urls", "listen-metrics-urls"}}
	peerSide   = side{"peer", "peer-", []string{"listen-peer-urls"}}
)

func (s side) listensWithTLS(config *launch.Config) bool {
	isSecure := func(u string) bool { return strings.HasPrefix(u, "https:") || strings.HasPrefix(u, "unixs:") }
	return slices.ContainsFunc(s.listeners, func(name string) bool { return slices.ContainsFunc(config.List(name), isSecure) })
}

// loadsCertificate is true for peers even on http, as etcd may have to dial one that has TLS.
func (s side) loadsCertificate(config *launch.Config) bool {
	return s.name == peerSide.name || s.listensWithTLS(config)
}

// certificateChecker judges the files of one side.
type certificateChecker struct {
	side
	config *launch.Config
	// addresses are the URLs that this side dials, and effect is what happens if it rejects the certificate, or "" if it never connects.
	addresses []string
	effect    verify.Effect
	// others counts the other members.
	others   int
	findings verify.Findings
}

// checkCertificates takes the URLs that the other members dial, and how many of those there are.
func checkCertificates(config *launch.Config, peerURLs []string, others int) verify.Findings {
	clients := &certificateChecker{side: clientSide, config: config, addresses: config.List("advertise-client-urls"), effect: verify.RunsWrong}
	peers := &certificateChecker{side: peerSide, config: config, others: others}
	if others > 0 {
		peers.addresses = peerURLs
	}
	if len(peers.addresses) > 0 && peerSide.listensWithTLS(config) {
		peers.effect = verify.Hangs
	}
	return slices.Concat(clients.run(), peers.run())
}

// add makes a warning of a finding that has no effect.
func (c *certificateChecker) add(id verify.ID, effect verify.Effect, path, remedy, format string, args ...any) {
	f := verify.Finding{ID: id, Severity: verify.Warning, Effect: effect, File: path, Message: fmt.Sprintf(format, args...), Remedy: remedy}
	if effect != "" {
		f.Severity = verify.Error
	}
	c.findings = append(c.findings, f)
}

func (c *certificateChecker) run() verify.Findings {
	makesItsOwn := isOn(c.config.Value(c.prefix+"auto-tls")) && c.config.Value(c.prefix+"cert-file") == ""
	if !c.loadsCertificate(c.config) || makesItsOwn {
		return nil
	}
	path, pair := c.readPair("")
	// etcd shows this one when it dials, and any other when it is dialled.
	dialPath, dialPair := path, pair
	if pair != nil && c.config.Value(c.prefix+"client-cert-file") != "" {
		dialPath, dialPair = c.readPair("client-")
	}
	authorityPath, authority := c.read("trusted-ca-file")
	roots := x509.NewCertPool()
	if authority != nil && !roots.AppendCertsFromPEM(authority) {
		c.add(CertUntrusted, c.effect, authorityPath, "Put the CA's certificate there, as PEM.", "%strusted-ca-file has no certificate.", c.prefix)
		authority = nil
	}
	checkTrust := func(path string, pair *tls.Certificate) {
		c.checkTime(path, pair.Leaf)
		effect := c.effect
		if c.name == clientSide.name { // that CA is for the clients' own certificates, and may be another
			effect = ""
		}
		if authority != nil && !isSignedBy(pair, roots) {
			c.add(CertUntrusted, effect, path, "Give etcd a certificate of the CA that its "+c.name+"s trust.", "The CA in %s did not sign this, or has expired.", authorityPath)
		}
	}
	if pair != nil {
		checkTrust(path, pair)
		c.checkAddresses(path, pair.Leaf)
		c.checkUsage(path, pair.Leaf, x509.ExtKeyUsageServerAuth)
	}
	if isAskedFor := authority != nil && c.name == peerSide.name; isAskedFor && dialPair != nil {
		if dialPair != pair {
			checkTrust(dialPath, dialPair)
		}
		c.checkUsage(dialPath, dialPair.Leaf, x509.ExtKeyUsageClientAuth)
		c.checkAllowed(dialPath, dialPair.Leaf)
	}
	return c.findings
}

// readPair returns no pair if it is not set, or if it has made a finding of it.
func (c *certificateChecker) readPair(kind string) (string, *tls.Certificate) {
	path, certificate := c.read(kind + "cert-file")
	keyPath, key := c.read(kind + "key-file")
	if certificate == nil || key == nil {
		return path, nil
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		c.add(CertMismatch, verify.Dies, path, "Give etcd a certificate and the key that it was made for.", "etcd cannot use this with the key %s: %v.", keyPath, err)
		return path, nil
	}
	return path, &pair
}

// isMissing takes the error of reading a path. A file whose folder is gone too may just be on another machine.
func isMissing(config *launch.Config, path string, err error) bool {
	_, folderErr := os.Stat(filepath.Dir(path))
	return errors.Is(err, launch.ErrNoVolume) || (errors.Is(err, fs.ErrNotExist) && (folderErr == nil || config.IsOfThisHost))
}

// read returns no content for a file that is not set, or that it has made a finding of.
func (c *certificateChecker) read(setting string) (path string, content []byte) {
	setting = c.prefix + setting
	path, err := c.config.HostPath(setting)
	if (path == "" && err == nil) || c.config.IsUnresolved(setting) {
		return "", nil
	}
	if err == nil {
		content, err = launch.ReadFile(path)
	}
	switch user := c.config.User; {
	case errors.Is(err, launch.ErrNoVolume):
		c.add(CertMissing, verify.Dies, "", "Mount its folder in the pod, or correct the setting.", "etcd cannot see the file: %v.", err)
	case isMissing(c.config, path, err):
		c.add(CertMissing, verify.Dies, path, "Put the file back, or correct the setting.", "The file of %s is not there.", setting)
	case user != nil && (disk.User{UID: *user, GID: *user}).CannotRead(path):
		c.add(CertMissing, verify.Dies, path, fmt.Sprintf("Let user %d read the file and enter its folder.", *user), "etcd runs as user %d, who cannot read %s.", *user, setting)
	case err != nil:
		c.findings.Add(verify.Finding{
			ID: CertNotChecked, Severity: verify.Info, File: path, Remedy: "Run this as root on etcd's host to have them checked.",
			Message: fmt.Sprintf("The certificates for %ss were not checked: %v.", c.name, err),
		})
	default:
		return path, append([]byte{}, content...)
	}
	return path, nil
}

func (c *certificateChecker) checkTime(path string, certificate *x509.Certificate) {
	const renew = "Renew it. With kubeadm: kubeadm certs renew all"
	switch now, end := time.Now(), certificate.NotAfter.UTC().Format(time.RFC3339); {
	case now.After(certificate.NotAfter):
		c.add(CertExpired, c.effect, path, renew, "This expired at %s, so %ss reject it.", end, c.name)
	case now.Before(certificate.NotBefore):
		c.add(CertExpired, c.effect, path, "Check this host's clock.", "This is not valid before %s.", certificate.NotBefore.UTC().Format(time.RFC3339))
	case now.Add(renewWithin).After(certificate.NotAfter):
		c.add(CertExpiring, "", path, renew, "This expires at %s.", end)
	}
}

func (c *certificateChecker) checkAddresses(path string, certificate *x509.Certificate) {
	effect := c.effect
	if c.name == clientSide.name { // a client may dial another address than the advertised one
		effect = ""
	}
	for _, address := range c.addresses {
		if u, err := url.Parse(address); err == nil && u.Scheme == "https" && certificate.VerifyHostname(u.Hostname()) != nil {
			c.add(CertWrongAddress, effect, path, "Make a certificate that names it.", "This does not name %s, at which %ss reach the member.", u.Hostname(), c.name)
		}
	}
}

func (c *certificateChecker) checkUsage(path string, certificate *x509.Certificate, usage x509.ExtKeyUsage) {
	const remedy = "Make a certificate for both serverAuth and clientAuth."
	switch usages := certificate.ExtKeyUsage; {
	case len(usages) == 0, slices.Contains(usages, usage), slices.Contains(usages, x509.ExtKeyUsageAny):
	case usage == x509.ExtKeyUsageClientAuth && c.effect != "":
		c.add(CertNotAllowed, verify.RunsWrong, path, remedy, "This is not for clientAuth, so the member cannot dial its peers. Two such members cannot talk at all.")
	default:
		c.add(CertNotAllowed, c.effect, path, remedy, "This is not for %s, so %ss reject it.", usage, c.name)
	}
}

// checkAllowed takes the peers to allow what this member does. They must where it allows just one name, and they also dial each other.
func (c *certificateChecker) checkAllowed(path string, certificate *x509.Certificate) {
	for _, setting := range []struct {
		name    string
		matches func(string) bool
	}{
		{"peer-cert-allowed-cn", func(name string) bool { return name == certificate.Subject.CommonName }},
		{"peer-cert-allowed-hostname", func(host string) bool { return certificate.VerifyHostname(host) == nil }},
	} {
		allowed, effect := c.config.List(setting.name), c.effect
		if len(allowed) > 1 || c.others < 2 {
			effect = ""
		}
		if len(allowed) > 0 && !c.config.IsUnresolved(setting.name) && !slices.ContainsFunc(allowed, setting.matches) {
			c.add(CertNotAllowed, effect, path, "Correct the setting, or the certificate.", "A peer with the same %s rejects this.", setting.name)
		}
	}
}

// isSignedBy leaves the certificate's own dates to checkTime.
func isSignedBy(pair *tls.Certificate, roots *x509.CertPool) bool {
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	for _, encoded := range pair.Certificate[1:] {
		if intermediate, err := x509.ParseCertificate(encoded); err == nil {
			options.Intermediates.AddCert(intermediate)
		}
	}
	_, err := pair.Leaf.Verify(options)
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	return err == nil || (isInvalid && invalid.Reason == x509.Expired && invalid.Cert == pair.Leaf)
}
