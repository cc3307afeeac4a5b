package kubetest

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// SealCBC returns a value as the aescbc provider stores it.
func SealCBC(t etcdtest.T, name string, secret, plain []byte) string {
	block, err := aes.NewCipher(secret)
	etcdtest.Must(t, err)
	padding := aes.BlockSize - len(plain)%aes.BlockSize
	iv, body := make([]byte, aes.BlockSize), append(bytes.Clone(plain), bytes.Repeat([]byte{byte(padding)}, padding)...)
	cipher.NewCBCEncrypter(block, iv).CryptBlocks(body, body)
	return fmt.Sprintf("k8s:enc:aescbc:v1:%s:%s%s", name, iv, body)
}

// Bootstrap returns the row in which k3s keeps its files, which are given as a JSON object.
func Bootstrap(t etcdtest.T, passphrase, files string) (key, value string) {
	const salt = "0123456789abcdef"
	secret, err := pbkdf2.Key(sha1.New, passphrase, []byte(salt), 4096, 32)
	etcdtest.Must(t, err)
	block, err := aes.NewCipher(secret)
	etcdtest.Must(t, err)
	gcm, err := cipher.NewGCM(block)
	etcdtest.Must(t, err)
	nonce, hash := []byte("twelve bytes"), sha256.Sum256([]byte(passphrase))
	sealed := gcm.Seal(bytes.Clone(nonce), nonce, []byte(files), nil)
	return "/bootstrap/" + hex.EncodeToString(hash[:])[:12], salt + ":" + base64.StdEncoding.EncodeToString(sealed)
}
