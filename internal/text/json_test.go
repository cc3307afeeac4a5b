package text

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func TestJSONPlacesCommas(t *testing.T) {
	out := JSON{Buf: []byte("{}\n")}
	out.Open('{')
	out.Key("list").Open('[')
	out.Int(-1)
	out.Uint(2)
	out.Hex(255)
	out.Bool(true)
	out.Raw([]byte("null"))
	out.Strings(nil)
	out.Strings([]string{"[", ":"})
	out.Close(']')
	out.Size("value", 3)
	out.Close('}')
	if want := "{}\n" + `{"list":[-1,2,"ff",true,null,[],["[",":"]],"value_size":3}`; string(out.Buf) != want {
		t.Errorf("got %s, want %s", out.Buf, want)
	}
}

func TestJSONReadsBackAndIsPrintable(t *testing.T) {
	type object struct {
		Lossy  string `json:"lossy"`
		Key    string `json:"key"`
		Base64 []byte `json:"key_base64"`
	}
	plainOrNot := rapid.SampledFrom([]string{"plain/text", `"`, `\`, "\n", "\x1b[2J", "\x7f", "\xff", "\xc3", "\u009b", "\u202e", "\U000e0001", "\ufffd"})
	piece := rapid.OneOf(rapid.String(), plainOrNot)
	rapid.Check(t, func(t *rapid.T) {
		s := strings.Join(rapid.SliceOfN(piece, 0, 5).Draw(t, "text"), "")
		var out JSON
		out.Open('{')
		out.Key("lossy").String(s)
		out.Bytes("key", []byte(s))
		out.Close('}')

		want := object{Lossy: s, Key: s}
		if !utf8.ValidString(s) {
			want = object{Lossy: string([]rune(s)), Base64: []byte(s)}
		}
		var got object
		printable := utf8.Valid(out.Buf) && !bytes.ContainsFunc(out.Buf, func(r rune) bool { return !strconv.IsPrint(r) })
		if err := json.Unmarshal(out.Buf, &got); err != nil || !cmp.Equal(got, want) || !printable {
			t.Fatalf("%q gives %#v and %v", out.Buf, got, err)
		}
	})
}

func TestPlainPrefixStopsAtEveryOtherByte(t *testing.T) {
	for b := range 256 {
		for at := range 17 {
			data := []byte(strings.Repeat("a", 17))
			data[at] = byte(b)
			want := len(data)
			if b < ' ' || b > '~' || b == '"' || b == '\\' {
				want = at
			}
			if got := PlainPrefix(data); got != want {
				t.Fatalf("%q: got %d, want %d", data, got, want)
			}
		}
	}
}
