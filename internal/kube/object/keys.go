package object

import (
	"bytes"
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"slices"

	"golang.org/x/crypto/nacl/secretbox"
)

// Keys are those of some EncryptionConfigurations. A nil *Keys has none.
type Keys struct {
	list    []key
	configs []config
}

type key struct {
	provider, name string
	secret         []byte
}

// openers return nil for a body that a key does not open.
var openers = map[string]func(secret, etcdKey, body []byte) []byte{"aescbc": openCBC, "aesgcm": openGCM, "secretbox": openBox}

// With returns these keys, and then some others.
func (k *Keys) With(others *Keys) *Keys {
	if k == nil || others == nil {
		return cmp.Or(k, others)
	}
	return &Keys{slices.Concat(k.list, others.list), slices.Concat(k.configs, others.configs)}
}

// Decrypt returns a stored value in the clear, or as it is if it is not encrypted. Its
// error is an *Encrypted. It also tries keys of other names, since some installers rename them.
func (k *Keys) Decrypt(etcdKey, value []byte) ([]byte, error) {
	plain, err := k.DecryptAsServer(etcdKey, value)
	if encrypted, failed := errors.AsType[*Encrypted](err); failed && k != nil {
		for _, key := range k.list {
			if key.provider != encrypted.Provider || key.secret == nil {
				continue
			}
			if plain := openers[key.provider](key.secret, etcdKey, []byte(encrypted.body)); plain != nil {
				return plain, nil
			}
		}
	}
	return plain, err
}

// DecryptAsServer is Decrypt with only the keys of the name that the value has, whatever resource
// they are listed for; CheckAsServer minds that too. With an error it returns the value as it is.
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
		if body, named := bytes.CutPrefix(value, []byte(encryptedMagic+key.provider+":v1:"+key.name+":")); named && key.secret != nil {
			if plain := openers[key.provider](key.secret, etcdKey, body); plain != nil {
				return plain, nil
			}
			encrypted.KeyName, encrypted.Reason = key.name, KeyWrong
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
