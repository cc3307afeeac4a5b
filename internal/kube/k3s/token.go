// Package k3s opens the bootstrap data that k3s and RKE2 keep in etcd under the server token.
// It follows k3s's source, and has not been run on a k3s cluster.
package k3s

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Prefix is what the keys of bootstrap data start with.
const Prefix = "/bootstrap/"

// The errors of Token.EncryptionConfig.
var (
	ErrOtherToken = errors.New("the bootstrap data was written with another token")
	ErrDamaged    = errors.New("the bootstrap data of that token is damaged")
)

// maxTokenSize is far above the hundred or so bytes of a real one.
const maxTokenSize = 4096

// Token is a server token.
type Token struct{ passphrases []string }

// LoadToken reads a file such as server/token. Its errors do not name the path, which by mistake may be the token itself.
func LoadToken(path string) (Token, error) {
	content, err := readText(path)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	whole := strings.TrimSpace(string(content))
	switch {
	case err != nil:
		return Token{}, fmt.Errorf("cannot read that file: %w", err)
	case whole == "" || len(content) > maxTokenSize || strings.Contains(whole, "\n"):
		return Token{}, errors.New("that file must hold the token alone, on one line")
	}
	// Old releases used the whole token, or nothing.
	return Token{[]string{passphraseOf(whole), whole, ""}}, nil
}

func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxTokenSize+1))
}

// passphraseOf takes PASSWORD from K10HASH::USER:PASSWORD. Any other token is its own passphrase.
func passphraseOf(token string) string {
	_, credentials, _ := strings.Cut(token, "::")
	if _, password, found := strings.Cut(credentials, ":"); found && strings.HasPrefix(token, "K10") {
		return password
	}
	return token
}

// EncryptionConfig returns the API server's file from a row of bootstrap data. It is empty if the cluster encrypts nothing.
func (t Token) EncryptionConfig(key string, value []byte) ([]byte, error) {
	fitting := slices.IndexFunc(t.passphrases, func(passphrase string) bool {
		hash := sha256.Sum256([]byte(passphrase))
		return key == fmt.Sprintf("%s%x", Prefix, hash[:6])
	})
	if fitting < 0 {
		return nil, ErrOtherToken
	}
	var files struct{ EncryptionConfig file }
	plain, err := decrypt(t.passphrases[fitting], string(value))
	if err != nil || json.Unmarshal(plain, &files) != nil { // the cause could quote a CA's key
		return nil, ErrDamaged
	}
	return files.EncryptionConfig, nil
}

// decrypt opens SALT:BASE64, in which the nonce comes first.
func decrypt(passphrase, value string) ([]byte, error) {
	salt, encoded, _ := strings.Cut(value, ":")
	sealed, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return nil, err
	}
	secret, err := pbkdf2.Key(sha1.New, passphrase, []byte(salt), 4096, 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(secret)
	if err != nil {
		return nil, err
	}
	gcm, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		return nil, err
	}
	return gcm.Open(nil, nil, sealed, nil)
}

// file is stored with a timestamp, or by old releases as its content alone.
type file []byte

func (f *file) UnmarshalJSON(encoded []byte) error {
	if encoded[0] != '{' {
		return json.Unmarshal(encoded, (*[]byte)(f))
	}
	return json.Unmarshal(encoded, &struct{ Content *[]byte }{(*[]byte)(f)})
}
