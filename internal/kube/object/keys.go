package object

import (
	"bytes"
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/crypto/nacl/secretbox"

	"github.com/etcdmend/etcdmend/internal/text"
)

// maxConfigSize is a hundred times that of a real EncryptionConfiguration.
const maxConfigSize = 1 << 20

// Keys are those of some EncryptionConfigurations. A nil *Keys has none.
type Keys struct{ list []key }

type key struct {
	provider, name string
	secret         []byte
}

// openers return nil for a body that a key does not open.
var openers = map[string]func(secret, etcdKey, body []byte) []byte{"aescbc": openCBC, "aesgcm": openGCM, "secretbox": openBox}

type configuration struct {
	Resources []struct {
		Providers []map[string]struct {
			Keys []struct{ Name, Secret string }
		}
	}
}

// LoadKeys reads files in YAML or JSON. Its errors never quote them. Without a file it returns nil.
func LoadKeys(paths ...string) (*Keys, error) {
	if len(paths) == 0 {
		return nil, nil
	}
	keys := &Keys{}
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		content, err := io.ReadAll(io.LimitReader(file, maxConfigSize+1))
		if err := errors.Join(err, file.Close()); err != nil {
			return nil, err
		}
		if err := keys.add(content); err != nil {
			return nil, fmt.Errorf("%s %w", path, err)
		}
	}
	return keys, nil
}

var lineNumber = regexp.MustCompile(`line \d+`)

func (k *Keys) add(content []byte) error {
	if len(content) > maxConfigSize {
		return fmt.Errorf("is larger than %s, so it is no EncryptionConfiguration", text.Size(maxConfigSize))
	}
	hasProvider := false
	for documents := yaml.NewDecoder(bytes.NewReader(content)); ; {
		var config configuration
		err := documents.Decode(&config)
		switch {
		case errors.Is(err, io.EOF) && hasProvider:
			return nil
		case errors.Is(err, io.EOF):
			return errors.New("is no EncryptionConfiguration: it has no resources with providers")
		case err != nil:
			return fmt.Errorf("is no EncryptionConfiguration in YAML or JSON: see %s", cmp.Or(lineNumber.FindString(err.Error()), "its encoding and its first line"))
		}
		for _, resource := range config.Resources {
			for _, providers := range resource.Providers {
				hasProvider = true
				for provider, settings := range providers {
					for _, listed := range settings.Keys {
						if err := k.addKey(provider, listed.Name, listed.Secret); err != nil {
							return err
						}
					}
				}
			}
		}
	}
}

func (k *Keys) addKey(provider, name, encoded string) error {
	secret, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	sizes := []int{16, 24, 32}
	if provider == "secretbox" {
		sizes = []int{32}
	}
	switch {
	case openers[provider] == nil:
	case err != nil || !slices.Contains(sizes, len(secret)):
		return fmt.Errorf("has a %s key %q whose secret is not the base64 of %v bytes", provider, name, sizes)
	default:
		k.list = append(k.list, key{provider, name, secret})
	}
	return nil
}

// Decrypt returns a stored value in the clear, or as it is if it is not encrypted. Its
// error is an *Encrypted. It also tries keys of other names, since some installers rename them.
func (k *Keys) Decrypt(etcdKey, value []byte) ([]byte, error) {
	plain, err := k.DecryptAsServer(etcdKey, value)
	if encrypted, failed := errors.AsType[*Encrypted](err); failed && k != nil {
		for _, key := range k.list {
			if key.provider != encrypted.Provider {
				continue
			}
			if plain := openers[key.provider](key.secret, etcdKey, []byte(encrypted.body)); plain != nil {
				return plain, nil
			}
		}
	}
	return plain, err
}

// DecryptAsServer is Decrypt with only the keys that an API server would try. With an error it returns the value as it is.
func (k *Keys) DecryptAsServer(etcdKey, value []byte) ([]byte, error) {
	encrypted, ok := parseEncrypted(value)
	if !ok {
		return value, nil
	}
	if k == nil || encrypted.Reason == NeedsPlugin {
		return value, encrypted
	}
	encrypted.Reason = KeyMissing
	for _, key := range k.list {
		if body, named := bytes.CutPrefix(value, []byte(encryptedMagic+key.provider+":v1:"+key.name+":")); named {
			if plain := openers[key.provider](key.secret, etcdKey, body); plain != nil {
				return plain, nil
			}
			encrypted.Reason = KeyWrong
		}
	}
	return value, encrypted
}

// Decode is Decrypt and then Decode.
func (k *Keys) Decode(etcdKey, value []byte) (*Object, error) {
	plain, err := k.Decrypt(etcdKey, value)
	if err != nil {
		return nil, err
	}
	return Decode(plain)
}

// openCBC accepts only an object: CBC has no integrity, and a wrong key often leaves good padding.
func openCBC(secret, _, body []byte) []byte {
	block, err := aes.NewCipher(secret)
	if err != nil || len(body) < 2*aes.BlockSize || len(body)%aes.BlockSize != 0 {
		return nil
	}
	plain := make([]byte, len(body)-aes.BlockSize)
	cipher.NewCBCDecrypter(block, body[:aes.BlockSize]).CryptBlocks(plain, body[aes.BlockSize:])
	padding := plain[len(plain)-1]
	plain, isPadded := bytes.CutSuffix(plain, bytes.Repeat([]byte{padding}, int(padding)))
	if !isPadded || padding == 0 || padding > aes.BlockSize {
		return nil
	}
	if _, err := Decode(plain); err != nil {
		return nil
	}
	return plain
}

func openGCM(secret, etcdKey, body []byte) []byte {
	block, err := aes.NewCipher(secret)
	if err != nil {
		return nil
	}
	gcm, err := cipher.NewGCM(block)
	if err != nil || len(body) < gcm.NonceSize() {
		return nil
	}
	plain, _ := gcm.Open(nil, body[:gcm.NonceSize()], body[gcm.NonceSize():], etcdKey)
	return plain
}

func openBox(secret, _, body []byte) []byte {
	const nonceSize = 24
	if len(body) < nonceSize {
		return nil
	}
	plain, _ := secretbox.Open(nil, body[nonceSize:], (*[nonceSize]byte)(body), (*[32]byte)(secret))
	return plain
}
