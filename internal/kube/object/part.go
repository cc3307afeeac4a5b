package object

import (
	"bytes"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/util/json"
)

// part is a type with some fields of the stored one.
type part interface {
	message
	runtime.Object
}

// decodePart is ten times as fast as Decode.
func decodePart(value []byte, into part) bool {
	var err error
	switch {
	case bytes.HasPrefix(value, []byte(protobufMagic)):
		var envelope runtime.Unknown
		if err = envelope.Unmarshal(value[len(protobufMagic):]); err == nil {
			err = into.Unmarshal(envelope.Raw)
			into.GetObjectKind().SetGroupVersionKind(envelope.GroupVersionKind())
		}
	case bytes.HasPrefix(value, []byte(cborMagic)):
		var content map[string]any
		if err = direct.Unmarshal(value, &content); err == nil {
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(content, into)
		}
	case bytes.HasPrefix(value, []byte(jsonMagic)) && bytes.Contains(value, []byte(`"apiVersion"`)):
		err = json.Unmarshal(value, into)
	}
	return err == nil && into.GetObjectKind().GroupVersionKind().Kind != ""
}

// MayBeObject reports whether a value begins as an object does.
func MayBeObject(value []byte) bool {
	return bytes.HasPrefix(value, []byte(protobufMagic)) || bytes.HasPrefix(value, []byte(cborMagic)) || bytes.HasPrefix(value, []byte(jsonMagic))
}

// Metadata returns an object's type and metadata, or nil.
func Metadata(value []byte) *metav1.PartialObjectMetadata {
	if !MayBeObject(value) {
		return nil
	}
	var metadata metav1.PartialObjectMetadata
	if !decodePart(value, &metadata) {
		return nil
	}
	return &metadata
}

// Renewal returns who renewed a Lease, and when by their clock.
func Renewal(value []byte) (holder string, at time.Time, ok bool) {
	var lease coordinationv1.Lease
	if !decodePart(value, &lease) || lease.Kind != "Lease" || lease.Spec.RenewTime.IsZero() || lease.Spec.HolderIdentity == nil {
		return "", time.Time{}, false
	}
	return *lease.Spec.HolderIdentity, lease.Spec.RenewTime.Time, true
}
