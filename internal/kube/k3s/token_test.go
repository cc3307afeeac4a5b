package k3s_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/etcdmend/etcdmend/internal/kube/k3s"
	"github.com/etcdmend/etcdmend/internal/testutil/kubetest"
)

const (
	password = "hunter2:with::colons"
	whole    = "K10" + "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef" + "::server:" + password
	files    = `{"ServerCA":{"Content":"Y2E="},"EncryptionConfig":{"Timestamp":"2026-01-01T00:00:00Z","Content":"Y29uZmln"}}`
)

func load(t *testing.T, content string) (k3s.Token, error) {
	path := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return k3s.LoadToken(path)
}

func TestTokenOpensTheBootstrapData(t *testing.T) {
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(whole + "\r\n")
	for name, test := range map[string]struct{ saved, passphrase, files, want string }{
		"as k3s writes it":      {whole + "\n", password, files, "config"},
		"short":                 {password, password, files, "config"},
		"from Windows":          {"\ufeff" + whole + "\r\n", password, files, "config"},
		"in UTF-16":             {wide, password, files, "config"},
		"old, the whole token":  {whole, whole, files, "config"},
		"old, no passphrase":    {whole, "", files, "config"},
		"old, no timestamps":    {whole, password, `{"EncryptionConfig":"Y29uZmln"}`, "config"},
		"that encrypts nothing": {whole, password, `{"ServerCA":"Y2E="}`, ""},
	} {
		token, err := load(t, test.saved)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		key, value := kubetest.Bootstrap(t, test.passphrase, test.files)
		if got, err := token.EncryptionConfig(key, []byte(value)); err != nil || string(got) != test.want {
			t.Errorf("%s: got %q and %v", name, got, err)
		}
	}
}

func TestDamagedBootstrapData(t *testing.T) {
	token, err := load(t, whole)
	if err != nil {
		t.Fatal(err)
	}
	key, value := kubetest.Bootstrap(t, password, files)
	_, noJSON := kubetest.Bootstrap(t, password, "a key")
	for _, damaged := range []string{"", "salt", "salt:", "salt:AAAA", "salt:?", value[1:], value[:len(value)-4], noJSON} {
		if _, err := token.EncryptionConfig(key, []byte(damaged)); !errors.Is(err, k3s.ErrDamaged) {
			t.Errorf("%q gave %v", damaged, err)
		}
	}
}

func TestBadTokenFileIsNeverQuoted(t *testing.T) {
	for _, content := range []string{"", "\n", "token: " + whole + "\nserver: a\n", strings.Repeat(whole, 100)} {
		if _, err := load(t, content); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.30q gave %v", content, err)
		}
	}
	if _, err := k3s.LoadToken(whole); !errors.Is(err, os.ErrNotExist) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the token in place of its file gave %v", err)
	}
}
