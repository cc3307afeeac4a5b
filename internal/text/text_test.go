package text

import (
	"math"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

// anyText mixes plain runs, which take the fast path, with every sort of trouble.
func anyText() *rapid.Generator[string] {
	piece := rapid.OneOf(
		rapid.String(),
		rapid.SampledFrom([]string{"plain/text", `"`, `\`, "'", " ", "\n", "\x1b[2J", "\x7f", "\u009b", "\u202e", "\U000e0001", "\ufffd"}),
		rapid.Map(rapid.Byte(), func(b byte) string { return string([]byte{b}) }),
	)
	return rapid.Map(rapid.SliceOfN(piece, 0, 5), func(pieces []string) string { return strings.Join(pieces, "") })
}

func printable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) })
}

func TestExamples(t *testing.T) {
	for _, test := range [][2]string{
		{Word("/a/é"), "/a/é"},
		{Word(""), `""`},
		{Word("a b"), `"a b"`},
		{Word([]byte("\xff\n")), `"\xff\n"`},
		{Line(`"é" \ ` + "\x1b\xff\n"), `"é" \ \x1b\xff\n`},
		{Shell("/var/lib/etcd"), "/var/lib/etcd"},
		{Shell(""), "''"},
		{Shell("it's"), `'it'\''s'`},
		{Shell("a\n"), `$'a\x0a'`},
		{Count(1, "entry"), "1 entry"},
		{Count(0, "entry"), "0 entries"},
		{Count(2, "key"), "2 keys"},
		{Count(2, "prefix"), "2 prefixes"},
		{Count(uint64(math.MaxUint64), "page"), "18446744073709551615 pages"},
		{Span("entry", uint64(5), 5), "entry 5"},
		{Span("entry", uint64(5), math.MaxUint64), "entries 5 to 18446744073709551615"},
	} {
		if test[0] != test[1] {
			t.Errorf("got %s, want %s", test[0], test[1])
		}
	}
}

func TestOutputIsPrintable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := anyText().Draw(t, "text")
		for _, shown := range []string{Word(s), Line(s), Shell(s)} {
			if !printable(shown) {
				t.Fatalf("%q is not printable", shown)
			}
		}
		if back, err := strconv.Unquote(Word(s)); Word(s) != s && (err != nil || back != s) {
			t.Fatalf("%s does not read back", Word(s))
		}
	})
}

func TestBashReadsShellBack(t *testing.T) {
	bash, err := exec.LookPath("bash")
	if err != nil {
		t.Fatal(err)
	}
	words := []string{"", "a b", "it's", "~", "*", "$HOME", `a\b"`, "{a,b}", "#", "é", "\x1bf\xff'\\\n"}
	script := `printf '%s\0'`
	for _, word := range words {
		script += " " + Shell(word)
	}
	got, err := exec.Command(bash, "-c", script).Output()
	if want := strings.Join(words, "\x00") + "\x00"; err != nil || string(got) != want {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
}

func TestNoUserinfo(t *testing.T) {
	for given, want := range map[string]string{
		"https://me:p@ss@a:2380,http://b:2380": "https://a:2380,http://b:2380",
		`["http://a:2380"],"name":"x@y"`:       `["http://a:2380"],"name":"x@y"`,
	} {
		if got := NoUserinfo(given); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
