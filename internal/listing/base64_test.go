package listing

import (
	"encoding/base64"
	"math/rand/v2"
	"testing"
)

func TestBase64IsTheStandardOne(t *testing.T) {
	data := make([]byte, 500)
	for length := range data {
		data[length] = byte(rand.Uint32())
		want := "x" + base64.StdEncoding.EncodeToString(data[:length])
		if got := appendBase64([]byte("x"), data[:length]); string(got) != want {
			t.Fatalf("%x gives %s, want %s", data[:length], got, want)
		}
	}
}
