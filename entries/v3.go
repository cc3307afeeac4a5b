package entries

import (
	"errors"
	"fmt"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/wire"
)

// Fields of InternalRaftRequest that are not a kind of request.
const (
	idField     = 1
	wrappedV2   = 2
	headerField = 100

	usernameField = 2 // of the header
)

// maxNesting bounds the depth of messages in a request. etcd's own default
// allows 128 nested txns, which is about 260 levels.
const maxNesting = 10_000

var errTooDeep = fmt.Errorf("it is nested more than %d levels deep", maxNesting)

func (e *Entry) decodeV3(data []byte) error {
	schema := requestSchema()
	var identified bool
	var unknown protowire.Number
	f := wire.Over(data)
	for f.Next() {
		known := schema.field(f.Number)
		switch {
		case f.Number == wrappedV2:
			// In a bare v2 request, this field is the method.
			if f.Type == protowire.BytesType && !isV2Method(string(fieldBytes(data, wrappedV2))) && e.decodeV2(f.Bytes) {
				return nil
			}
			return errors.New("it is neither a v3 nor a v2 request")
		case known == nil:
			unknown = f.Number
			continue
		case f.Number == idField:
			identified = identified || f.Uint != 0
		case f.Number == headerField:
			identified = true
			e.User = fieldBytes(f.Bytes, usernameField)
		case e.field == nil:
			e.Kind, e.field, e.body = Kind(known.name), known, f.Bytes
		}
		if err := e.checkField(known, &f, 0); err != nil {
			return err
		}
	}
	switch {
	case f.Err() != nil:
		return f.Err()
	case !identified:
		return errors.New("the request has neither ID nor header")
	case e.field == nil && unknown != 0:
		e.Kind, e.Reason = Unknown, fmt.Sprintf("it is request type %d, which no known release has", unknown)
	case e.field == nil:
		e.Kind, e.Reason = Unknown, "it holds no request"
	}
	e.request = data
	if e.Kind == ClusterVersionSet { // etcd would panic on a version that does not parse
		_, err := release.ParseVersion(string(fieldBytes(e.body, 1)))
		return err
	}
	return nil
}

func fieldBytes(message []byte, number protowire.Number) (value []byte) {
	for f := wire.Over(message); f.Next(); {
		if f.Number == number {
			value = f.Bytes
		}
	}
	return value
}

func (e *Entry) checkField(known *field, f *wire.Fields, depth int) error {
	if f.Type != known.wireType {
		return fmt.Errorf("%s has wire type %d", known.fullName, f.Type)
	}
	if f.Uint != 0 || len(f.Bytes) > 0 || known.message != nil {
		e.need(known.since, known)
	}
	switch known.kind {
	case protoreflect.StringKind:
		e.InvalidUTF8 = e.InvalidUTF8 || !utf8.Valid(f.Bytes)
	case protoreflect.EnumKind:
		e.need(known.values[f.Uint].since, known)
	case protoreflect.MessageKind:
		return e.checkMessage(known.message, f.Bytes, depth+1)
	default:
	}
	return nil
}

func (e *Entry) checkMessage(schema *message, data []byte, depth int) error {
	if depth > maxNesting {
		return errTooDeep
	}
	f := wire.Over(data)
	for f.Next() {
		// Like etcd, pass over a field of a later release.
		if known := schema.field(f.Number); known != nil {
			if err := e.checkField(known, &f, depth); err != nil {
				return err
			}
		}
	}
	return f.Err()
}

func (e *Entry) need(version release.Version, by *field) {
	// Every annotation is 3.x, and most fields have none.
	if version.Minor > e.Needs.Version.Minor {
		e.Needs = Requirement{version, by.fullName}
	}
}

// ClusterVersion returns the version that a ClusterVersionSet entry sets, and
// none for any other kind.
func (e *Entry) ClusterVersion() release.Version {
	if e.Kind != ClusterVersionSet {
		return release.Version{}
	}
	version, _ := release.ParseVersion(string(fieldBytes(e.body, 1))) // checked by Decode
	return version
}
