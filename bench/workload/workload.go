// Package workload writes to etcd as a busy Kubernetes cluster does: compare-and-put txns of about 1 KB.
package workload

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"math/rand/v2"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/encoding/protowire"
)

// Writer creates its own keys, and then updates them at random.
type Writer struct {
	client    *clientv3.Client
	number    int
	source    *rand.ChaCha8
	revisions []int64
	written   int
}

// NewWriter returns one of several writers, each with another number below 256.
func NewWriter(client *clientv3.Client, number, keys int) *Writer {
	return &Writer{client: client, number: number, source: rand.NewChaCha8([32]byte{byte(number)}), revisions: make([]int64, keys)}
}

func field(number protowire.Number, content string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), content))
}

// Write sends one txn. The value is a ConfigMap, half of whose bytes are random.
func (w *Writer) Write() error {
	random, n := rand.New(w.source), w.written
	if w.written++; n >= len(w.revisions) {
		n = random.IntN(len(w.revisions))
	}
	resources := []string{"pods", "pods", "events", "configmaps", "secrets", "replicasets"}
	namespace, name := fmt.Sprintf("team-%03d", n%200), fmt.Sprintf("app-%03d-%05d", w.number, n)
	noise := make([]byte, 370+random.IntN(200))
	_, _ = w.source.Read(noise) // never fails
	object := field(1, field(1, name)+field(3, namespace)) + field(2, field(1, "noise")+field(2, hex.EncodeToString(noise)))
	key, value := "/registry/"+resources[n%len(resources)]+"/"+namespace+"/"+name, "k8s\x00"+field(1, field(1, "v1")+field(2, "ConfigMap"))+field(2, object)
	response, err := w.client.Txn(context.Background()).If(clientv3.Compare(clientv3.ModRevision(key), "=", w.revisions[n])).
		Then(clientv3.OpPut(key, value)).Else(clientv3.OpGet(key)).Commit()
	if err != nil {
		return err
	}
	if !response.Succeeded {
		return errors.New("a compare failed, though each key has one writer")
	}
	w.revisions[n] = response.Header.GetRevision()
	return nil
}
