package etcdtest

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const attemptLimit = 15 * time.Second

// Request is a call to a server. It may be made more than once.
type Request func(ctx context.Context, client *clientv3.Client) error

// Within makes the request once, with a time limit.
func (r Request) Within(limit time.Duration, client *clientv3.Client) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return r(ctx, client)
}

// Client returns a client of this member alone, logged in as root if auth is
// on. It lasts until the server ends.
func (m *Member) Client() *clientv3.Client {
	m.t.Helper()
	m.Do("connect", func(context.Context, *clientv3.Client) error { return nil })
	return m.client
}

// Do makes a request as root, again for as long as the cluster is unsettled,
// and fails the test unless it succeeds.
func (m *Member) Do(what string, request Request) {
	m.t.Helper()
	var err error
	retried := false
	within(Patience, func() bool {
		err = m.attempt(request)
		if retried && isAlreadyDone(err) {
			err = nil
		}
		retried = true
		return !isTransient(err) || !m.Running()
	})
	if err != nil {
		m.t.Fatalf("%s on %s (etcd %s): %v\n%s", what, m.Name, m.release, err, m.LogTail())
	}
}

// Call is Do for a call of the client that returns a response. The response is nil
// if an earlier attempt took effect although it failed.
func Call[R any](m *Member, what string, call func(context.Context, *clientv3.Client) (R, error)) (response R) {
	m.t.Helper()
	m.Do(what, func(ctx context.Context, client *clientv3.Client) (err error) {
		response, err = call(ctx, client)
		return err
	})
	return response
}

func (m *Member) attempt(request Request) (err error) {
	if m.client == nil {
		if m.client, err = m.dial(Root); err != nil {
			return err
		}
	}
	return request.Within(attemptLimit, m.client)
}

// As makes a request once, as a user from AddUser, and returns its error.
func (m *Member) As(user string, request Request) error {
	client, err := m.dial(user)
	if err != nil {
		return err
	}
	defer client.Close()
	return request.Within(attemptLimit, client)
}

// Try makes a request once, without logging in, and returns its error. Unlike
// As it needs no answer from the server to begin, so it suits one that may hang.
func (m *Member) Try(limit time.Duration, request Request) error {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{m.ClientURL}, Logger: zap.NewNop()})
	if err != nil {
		return err
	}
	defer client.Close()
	return request.Within(limit, client)
}

// dial works with auth off too: the client then goes on without a token.
func (m *Member) dial(user string) (*clientv3.Client, error) {
	return clientv3.New(clientv3.Config{
		Endpoints:   []string{m.ClientURL},
		DialTimeout: attemptLimit,
		Username:    user,
		Password:    Password(user),
		Logger:      zap.NewNop(),
	})
}

func (m *Member) disconnect() {
	if m.client != nil {
		m.client.Close()
		m.client = nil
	}
}

func isTransient(err error) bool {
	code := status.Code(err)
	if etcdError, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		code = etcdError.Code()
	}
	if code == codes.Unavailable || code == codes.DeadlineExceeded {
		return true
	}
	return isOneOf(err, context.DeadlineExceeded, rpctypes.ErrMemberLearnerNotReady, rpctypes.ErrNotLeader,
		rpctypes.Error(rpctypes.ErrGRPCNotSupportedForLearner), errors.New("raft proposal dropped"))
}

// isAlreadyDone recognises the answer to a request whose earlier attempt took
// effect although it failed.
func isAlreadyDone(err error) bool {
	return isOneOf(err, rpctypes.ErrLeaseExist, rpctypes.ErrLeaseNotFound, rpctypes.ErrCompacted,
		rpctypes.ErrUserAlreadyExist, rpctypes.ErrRoleAlreadyExist, rpctypes.ErrPeerURLExist,
		rpctypes.ErrMemberNotFound, rpctypes.ErrMemberNotLearner, rpctypes.ErrDowngradeInProcess)
}

func isOneOf(err error, kinds ...error) bool {
	return err != nil && slices.ContainsFunc(kinds, func(kind error) bool {
		// Some etcd errors reach the caller as a bare gRPC status.
		return errors.Is(err, kind) || rpctypes.ErrorDesc(err) == rpctypes.ErrorDesc(kind)
	})
}
