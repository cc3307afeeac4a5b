// Package serve answers the Kubernetes read API for one moment of etcd's keys.
package serve

import (
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/cert"
)

// Server listens on loopback. It holds each request until it has a moment to show.
type Server struct {
	// Kubeconfig has its address, its certificate and the token.
	Kubeconfig []byte

	token string
	http  *http.Server
	ready chan struct{}
	// reading guards moment and reported.
	reading  sync.Mutex
	moment   *Moment
	report   func(warning string)
	reported map[string]bool
	doubt    atomic.Pointer[string]
}

const kubeconfig = `apiVersion: v1
kind: Config
current-context: past
contexts: [{name: past, context: {cluster: past, user: reader}}]
clusters: [{name: past, cluster: {server: "https://%s", certificate-authority-data: %s}}]
users: [{name: reader, user: {token: %s}}]
`

// Listen takes a free port. report is told, once, of each object that a client asked for and that cannot be shown.
func Listen(report func(warning string)) (*Server, error) {
	const loopback = "127.0.0.1"
	certificate, key, err := cert.GenerateSelfSignedCertKey(loopback, nil, nil)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, err
	}
	listener, err := tls.Listen("tcp", loopback+":0", &tls.Config{Certificates: []tls.Certificate{pair}})
	if err != nil {
		return nil, err
	}
	s := &Server{token: rand.Text(), ready: make(chan struct{}), report: report, reported: map[string]bool{}}
	s.Kubeconfig = fmt.Appendf(nil, kubeconfig, listener.Addr(), base64.StdEncoding.EncodeToString(certificate), s.token)
	s.http = &http.Server{Handler: s.guard(s.routes()), ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	go s.http.Serve(listener) //nolint:errcheck // it ends only with Close
	return s, nil
}

// Show begins to answer. It returns how many objects there are.
func (s *Server) Show(m *Moment) (objects int, err error) {
	if err := m.index(); err != nil {
		return 0, err
	}
	for _, stored := range m.stored {
		objects += len(stored)
	}
	s.moment = m
	close(s.ready)
	return objects, nil
}

// Doubt adds a warning to each list and object from now on.
func (s *Server) Doubt(warning string) { s.doubt.Store(&warning) }

// Close ends the server.
func (s *Server) Close() error { return s.http.Close() }

func (s *Server) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+s.token)) != 1 {
			refuse(w, http.StatusUnauthorized, errors.New("use the kubeconfig that etcdmend serve wrote"))
			return
		}
		select {
		case <-s.ready:
			next.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	})
}
