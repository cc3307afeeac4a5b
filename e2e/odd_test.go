package e2e

import (
	"context"
	"encoding/base64"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// rawCodec sends bytes that the 3.7 client would refuse to encode.
type rawCodec struct{}

func (rawCodec) Name() string                         { return "proto" }
func (rawCodec) Unmarshal(mem.BufferSlice, any) error { return nil }
func (rawCodec) Marshal(message any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(message.([]byte))}, nil
}

// rawCall sends a request whose fields are the given strings, numbered from 1.
func rawCall(method string, fields ...string) etcdtest.Request {
	var request []byte
	for i, field := range fields {
		request = protowire.AppendString(protowire.AppendTag(request, protowire.Number(i+1), protowire.BytesType), field)
	}
	return func(ctx context.Context, client *clientv3.Client) error {
		return client.ActiveConnection().Invoke(ctx, method, request, nil, grpc.ForceCodecV2(rawCodec{}))
	}
}

func TestRoleNameThatIsNotUTF8Blocks37EvenBehindASnapshot(t *testing.T) {
	t.Parallel()
	c, m := startPopulated(t, etcdtest.V35, 1)
	m.AddUser("alice", "/alice/")
	m.Do("add a role", rawCall(etcdserverpb.Auth_RoleAdd_FullMethodName, "jos\xe9"))
	m.Do("grant it", rawCall(etcdserverpb.Auth_UserGrantRole_FullMethodName, "alice", "jos\xe9"))
	c.Stop()
	mustExit(t, exitFine, "snapshot", "--yes", m.Dir)

	if reports := tryTarget(t, specimen{cluster: c}, etcdtest.V37); !allAre(verdictBlocked, reports) {
		t.Fatal(reports[0])
	}
}

func TestAPromotionThat37ForgotIsNotMadeFinal(t *testing.T) {
	t.Parallel()
	c := promotedLearner()(t, etcdtest.V359).cluster
	first := c.Members[0]
	first.Start(etcdtest.V37) // alone: its db has the other voter as a learner
	first.Stop()

	r := mustExit(t, exitProblem, "downgrade", "--target", "3.5", "--yes", first.Dir, c.Members[1].Dir)
	if !strings.Contains(r.stderr, "disagree on the members") {
		t.Fatal(r)
	}
}

func TestAMembersOwnDBIsNotTakenForABackup(t *testing.T) {
	t.Parallel()
	m := noSnapshot(t, etcdtest.V36).first()
	output := filepath.Join(t.TempDir(), "new.db")
	r := mustExit(t, exitProblem, "downgrade", "--target", "3.5", "--output", output, backendPath(m))
	if !strings.Contains(r.stderr, "its WAL may hold writes") {
		t.Fatal(r)
	}
}

func TestUndoRefusesToTakeBackDifferentChanges(t *testing.T) {
	t.Parallel()
	c, _ := startPopulated(t, etcdtest.V37, 2)
	c.Members[1].CatchUp()
	c.Stop()
	a, b := c.Members[0].Dir, c.Members[1].Dir
	mustExit(t, exitFine, "downgrade", "--target", "3.6", "--yes", a, b)
	mustExit(t, exitFine, "downgrade", "--target", "3.5", "--yes", "--all-stopped", a)
	if r := mustExit(t, exitProblem, "undo", "--yes", a, b); !strings.Contains(r.stderr, "not get the same change") {
		t.Fatal(r)
	}
}

func TestARecordTooLargeFor350IsDroppedWithItsSegment(t *testing.T) {
	t.Parallel()
	c, m := startPopulated(t, etcdtest.V35, 1, "--max-request-bytes=12000000")
	// The compare fails, so only the log has the value.
	value := base64.StdEncoding.EncodeToString(make([]byte, 10<<20))
	m.HTTP(http.MethodPost, "/v3/kv/txn", `{"compare":[{"key":"YQ==","result":"GREATER"}],"success":[{"request_put":{"key":"YQ==","value":"`+value+`"}}]}`)
	m.Put("/after-the-large-one", "value")
	if holdToStandard(t, stopped(c), etcdtest.V350) {
		t.Fatal("3.5.0 is ok, so the record is not too large")
	}
}
