// Package kubetest writes to etcd as a Kubernetes API server does.
package kubetest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// Values that are encrypted at rest.
const (
	AESCBC = "k8s:enc:aescbc:v1:key1:\x8f\x02\xc1:\x1b\xfe\x10\x99"
	KMSv2  = "k8s:enc:kms:v2:vault:\x0a\x03\x8f\x02\xc1\x12\x05key-7"
)

// Stored is an object under its key.
type Stored struct {
	Key    string
	Object runtime.Object
	// CBOR stores a custom resource in CBOR in place of JSON.
	CBOR bool
}

// Encode returns the value that an API server would store.
func (s Stored) Encode(t etcdtest.T) []byte {
	t.Helper()
	var value bytes.Buffer
	var err error
	_, custom := s.Object.(*unstructured.Unstructured)
	switch {
	case s.CBOR:
		err = cbor.NewSerializer(nil, nil).Encode(s.Object, &value)
	case custom:
		err = json.NewEncoder(&value).Encode(s.Object)
	default:
		err = protobuf.NewSerializer(nil, nil).Encode(s.Object, &value)
	}
	if err != nil {
		t.Fatalf("encoding %s: %v", s.Key, err)
	}
	return value.Bytes()
}

// Terminating returns the object as it is stored once its deletion is asked for.
func (s Stored) Terminating() Stored {
	s.Object = s.Object.DeepCopyObject()
	meta := s.Object.(metav1.Object)
	meta.SetDeletionTimestamp(&created)
	meta.SetDeletionGracePeriodSeconds(new(int64(30)))
	return s
}

// Parse reads YAML as kubectl does, into a new object of the same type as like.
// A field that the type lacks fails the test.
func Parse(t etcdtest.T, document []byte, like runtime.Object) runtime.Object {
	t.Helper()
	parsed := reflect.New(reflect.TypeOf(like).Elem()).Interface().(runtime.Object)
	if err := yaml.UnmarshalStrict(document, parsed); err != nil {
		t.Fatalf("%v in:\n%s", err, document)
	}
	return parsed
}

// Put creates or updates objects.
func Put(t etcdtest.T, m *etcdtest.Member, objects ...Stored) {
	for _, stored := range objects {
		change(m, clientv3.OpPut(stored.Key, string(stored.Encode(t))))
	}
}

// Delete removes keys.
func Delete(m *etcdtest.Member, keys ...string) {
	for _, key := range keys {
		change(m, clientv3.OpDelete(key))
	}
}

// DeleteNamespace does what the namespace controller does. The first object is
// the Namespace: it is marked first and removed last.
func DeleteNamespace(t etcdtest.T, m *etcdtest.Member, objects []Stored) {
	namespace := objects[0]
	Put(t, m, namespace.Terminating())
	for _, stored := range slices.Backward(objects[1:]) {
		if stored.Object.GetObjectKind().GroupVersionKind().Kind == "Pod" {
			Put(t, m, stored.Terminating())
		}
		Delete(m, stored.Key)
	}
	Delete(m, namespace.Key)
}

// change guards a write by the key's last revision.
func change(m *etcdtest.Member, op clientv3.Op) {
	key := string(op.KeyBytes())
	m.Do("change "+key, func(ctx context.Context, client *clientv3.Client) error {
		current, err := client.Get(ctx, key)
		if err != nil {
			return err
		}
		var revision int64
		if len(current.Kvs) > 0 {
			revision = current.Kvs[0].ModRevision
		}
		answer, err := client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", revision)).Then(op).Else(clientv3.OpGet(key)).Commit()
		if err == nil && !answer.Succeeded {
			err = errors.New("another writer came first")
		}
		return err
	})
}
