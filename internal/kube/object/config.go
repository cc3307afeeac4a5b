package object

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/etcdmend/etcdmend/internal/text"
)

// maxConfigSize is a hundred times that of a real EncryptionConfiguration.
const maxConfigSize = 1 << 20

// config is an EncryptionConfiguration, with one rule for each resource that it lists, in order.
type config []rule

// rule gives keys to a resource. The resource, or both it and its group, may be "*".
type rule struct {
	schema.GroupResource
	keys []key
}

// The providers that have no secret. Each is held as a key without one.
const (
	identity = "identity"
	kms      = "kms"
)

type configFile struct {
	Resources []struct {
		Resources []string
		Providers []map[string]*struct {
			Name string
			Keys []struct{ Name, Secret string }
		}
	}
}

// LoadKeys reads files in YAML or JSON. Its errors never quote them. Without a file it returns nil.
func LoadKeys(paths ...string) (keys *Keys, err error) {
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		content, err := io.ReadAll(io.LimitReader(file, maxConfigSize+1))
		if err := errors.Join(err, file.Close()); err != nil {
			return nil, err
		}
		own, err := ParseKeys(content)
		if err != nil {
			return nil, fmt.Errorf("%s %w", path, err)
		}
		keys = keys.With(own)
	}
	return keys, nil
}

var lineNumber = regexp.MustCompile(`line \d+`)

// ParseKeys is LoadKeys for the content of one file. Its error reads on from the file's name.
func ParseKeys(content []byte) (*Keys, error) {
	if len(content) > maxConfigSize {
		return nil, fmt.Errorf("is larger than %s, so it is no EncryptionConfiguration", text.Size(maxConfigSize))
	}
	keys := &Keys{}
	for documents := yaml.NewDecoder(bytes.NewReader(content)); ; {
		var file configFile
		err := documents.Decode(&file)
		switch {
		case errors.Is(err, io.EOF) && len(keys.list) > 0:
			return keys, nil
		case errors.Is(err, io.EOF):
			return nil, errors.New("is no EncryptionConfiguration: it has no resources with providers")
		case err != nil:
			return nil, fmt.Errorf("is no EncryptionConfiguration in YAML or JSON: see %s", cmp.Or(lineNumber.FindString(err.Error()), "its encoding and its first line"))
		}
		if err := keys.add(file); err != nil {
			return nil, err
		}
	}
}

func (k *Keys) add(file configFile) error {
	var rules config
	for _, entry := range file.Resources {
		var own []key
		for _, providers := range entry.Providers {
			for provider, settings := range providers {
				switch {
				case settings == nil: // to the API server, `identity:` without its {} is no provider
				case provider == identity || provider == kms:
					own = append(own, key{provider: provider, name: settings.Name})
				case openers[provider] != nil:
					for _, listed := range settings.Keys {
						parsed, err := parseKey(provider, listed.Name, listed.Secret)
						if err != nil {
							return err
						}
						own = append(own, parsed)
					}
				}
			}
		}
		k.list = append(k.list, own...)
		for _, resource := range entry.Resources {
			rules = append(rules, rule{schema.ParseGroupResource(resource), own})
		}
	}
	k.configs = append(k.configs, rules)
	return nil
}

func parseKey(provider, name, encoded string) (key, error) {
	secret, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	sizes := []int{16, 24, 32}
	if provider == "secretbox" {
		sizes = []int{32}
	}
	if err != nil || !slices.Contains(sizes, len(secret)) {
		return key{}, fmt.Errorf("has a %s key %q whose secret is not the base64 of %v bytes", provider, name, sizes)
	}
	return key{provider, name, secret}, nil
}
