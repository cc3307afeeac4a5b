// Package object decodes the values that a Kubernetes API server stores.
package object

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/etcdmend/etcdmend/internal/wire"
)

// The bytes that each encoding starts with.
const (
	protobufMagic = "k8s\x00"
	cborMagic     = "\xd9\xd9\xf7"
	jsonMagic     = "{"
)

// ErrNotObject means that Kubernetes did not write the value.
var ErrNotObject = errors.New("not a Kubernetes object")

// Object is a decoded value.
type Object struct {
	unstructured.Unstructured
	// Partial is set when the type is unknown, so that only its kind and
	// metadata could be read.
	Partial bool

	// typed is what a known protobuf type made of raw.
	typed message
	raw   []byte
}

// Decode reads a stored value. Its error is ErrNotObject, an *Encrypted, or
// says how an object is damaged.
func Decode(value []byte) (*Object, error) {
	if encrypted, ok := parseEncrypted(value); ok {
		return nil, encrypted
	}
	var o Object
	switch {
	case bytes.HasPrefix(value, []byte(protobufMagic)):
		if err := o.readProtobuf(value[len(protobufMagic):]); err != nil {
			return nil, fmt.Errorf("a damaged protobuf object: %w", err)
		}
	case bytes.HasPrefix(value, []byte(cborMagic)):
		if err := direct.Unmarshal(value, &o.Object); err != nil {
			return nil, fmt.Errorf("a damaged CBOR object: %w", err)
		}
	case bytes.HasPrefix(value, []byte(jsonMagic)):
		// Anybody may store JSON, so what does not parse is not called damage.
		if json.Unmarshal(value, &o.Object) != nil {
			return nil, ErrNotObject
		}
	}
	if o.GetKind() == "" || o.GetAPIVersion() == "" {
		return nil, ErrNotObject
	}
	return &o, nil
}

// message is a generated Kubernetes type.
type message interface {
	Unmarshal([]byte) error
	Marshal() ([]byte, error)
}

func (o *Object) readProtobuf(encoded []byte) error {
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(encoded); err != nil {
		return err
	}
	scheme, err := builtIn()
	if err != nil {
		return err
	}
	kind := envelope.GroupVersionKind()
	kind.Version = cmp.Or(sameAs[kind], kind.Version)
	typed, _ := scheme.New(kind) // fails only for an unknown type
	if known, ok := typed.(message); ok {
		o.typed, o.raw = known, envelope.Raw
		err = known.Unmarshal(envelope.Raw)
	} else {
		o.Partial = true
		typed, err = readMetadata(envelope.Raw)
	}
	if err != nil {
		return err
	}
	if o.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(typed); err != nil {
		return err
	}
	o.SetAPIVersion(envelope.APIVersion)
	o.SetKind(envelope.Kind)
	return o.completeRemoved(envelope.Raw)
}

// readMetadata relies on every stored type having its ObjectMeta as field 1.
func readMetadata(raw []byte) (runtime.Object, error) {
	var partial metav1.PartialObjectMetadata
	fields := wire.Over(raw)
	for fields.Next() {
		if fields.Number == 1 {
			return &partial, partial.ObjectMeta.Unmarshal(fields.Bytes)
		}
	}
	return &partial, fields.Err()
}

// IsCustom reports an object of a group that Kubernetes does not define. Some, such as the Gateway API's, end in k8s.io too.
func (o *Object) IsCustom() bool {
	group := o.GroupVersionKind().Group
	scheme, err := builtIn()
	return err == nil && !scheme.IsGroupRegistered(group) && group != "apiextensions.k8s.io" && group != "apiregistration.k8s.io"
}

// Terminating reports whether the object's deletion had been asked for.
func (o *Object) Terminating() bool { return o.GetDeletionTimestamp() != nil }
