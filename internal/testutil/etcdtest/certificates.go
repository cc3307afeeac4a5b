package etcdtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Certificate is one that a test has made, with the files that it and its key are in.
type Certificate struct {
	File, KeyFile string

	parsed *x509.Certificate
	key    *ecdsa.PrivateKey
}

// NewAuthority makes a CA.
func NewAuthority(t T) *Certificate {
	return newCertificate(t, nil, &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotAfter: time.Now().AddDate(1, 0, 0), IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
}

// Issue makes a certificate for a server and a client at an address. One that lasts a negative time has expired.
func (ca *Certificate) Issue(t T, address string, lasts time.Duration) *Certificate {
	return ca.IssueFor(t, address, lasts, x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth)
}

// IssueFor is Issue for only some usages.
func (ca *Certificate) IssueFor(t T, address string, lasts time.Duration, usages ...x509.ExtKeyUsage) *Certificate {
	return newCertificate(t, ca, &x509.Certificate{
		Subject: pkix.Name{CommonName: "etcd"}, NotAfter: time.Now().Add(lasts), IPAddresses: []net.IP{net.ParseIP(address)},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: usages,
	})
}

func newCertificate(t T, signer *Certificate, template *x509.Certificate) *Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	dir := t.TempDir()
	c := &Certificate{File: filepath.Join(dir, "tls.crt"), KeyFile: filepath.Join(dir, "tls.key"), parsed: template, key: key}
	if signer == nil {
		signer = c
	}
	template.NotBefore = time.Now().AddDate(0, 0, -7)
	encoded, err := x509.CreateCertificate(rand.Reader, template, signer.parsed, &key.PublicKey, signer.key)
	Must(t, err)
	c.parsed, err = x509.ParseCertificate(encoded)
	Must(t, err)
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	Must(t, err)
	Must(t, os.WriteFile(c.File, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: encoded}), 0o600))
	Must(t, os.WriteFile(c.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encodedKey}), 0o600))
	return c
}
