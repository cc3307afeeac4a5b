package inspect

import "github.com/etcdmend/etcdmend/internal/listing"

// jsonKey and jsonName are for embedding. Each prints one of its two members.
type jsonKey struct {
	Text   *listing.String `json:"key,omitempty"`
	Binary []byte          `json:"key_base64,omitempty"`
}

type jsonName struct {
	Text   *listing.String `json:"name,omitempty"`
	Binary []byte          `json:"name_base64,omitempty"`
}

func keyAsJSON(key []byte) jsonKey { return jsonKey{listing.Text(key), listing.Binary(key)} }

func nameAsJSON(name string) jsonName { return jsonName{listing.Text(name), listing.Binary(name)} }
