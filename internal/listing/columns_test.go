package listing

import "testing"

func TestColumnsPadAndEscape(t *testing.T) {
	c := Columns{Widths: []int{4, 2}}
	for range 2 {
		c.Int(7)
		c.Hex(0xabc)
		c.Word([]byte("plain"))
		c.Word([]byte("a b\x1b"))
		c.Word(nil)
		if got, want := string(c.End()), `7     abc  plain  "a b\x1b"  ""`+"\n"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
