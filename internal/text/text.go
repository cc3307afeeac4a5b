// Package text makes bytes from a data dir safe to print and to paste.
package text

import (
	"encoding/binary"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// plainPrefix returns how many leading bytes are printable ASCII other than a
// quote or backslash. It tests eight at a time.
func plainPrefix(data []byte) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	n := 0
	for ; n+8 <= len(data); n += 8 {
		w := binary.LittleEndian.Uint64(data[n:])
		quote, backslash := w^(ones*'"'), w^(ones*'\\')
		if (w|(w+ones)|(w-ones*' ')|(quote-ones)&^quote|(backslash-ones)&^backslash)&highs != 0 {
			break
		}
	}
	for n < len(data) && data[n] >= ' ' && data[n] < 0x7f && data[n] != '"' && data[n] != '\\' {
		n++
	}
	return n
}

// Word returns data as it is if that cannot be misread, and otherwise in quotes
// with Go's escapes.
func Word[T ~string | ~[]byte](data T) string {
	s := string(data)
	if quoted := strconv.Quote(s); s == "" || len(quoted) != len(s)+2 || strings.Contains(s, " ") {
		return quoted
	}
	return s
}

// Line escapes whatever a terminal would act on, and leaves the rest alone.
func Line(s string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if strconv.IsPrint(r) && r != utf8.RuneError {
			out.WriteString(s[:size])
		} else {
			quoted := strconv.QuoteToASCII(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return out.String()
}

var userinfo = regexp.MustCompile(`://[^/"\s]*@`)

// NoUserinfo drops the user:password@ of each URL in s.
func NoUserinfo(s string) string { return userinfo.ReplaceAllLiteralString(s, "://") }

// URLs returns a copy of urls that is safe to show.
func URLs(urls []string) []string {
	shown := slices.Clone(urls)
	for i, url := range shown {
		shown[i] = NoUserinfo(url)
	}
	return shown
}

var shellSafe = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// Shell quotes one argument of a suggested command.
func Shell(s string) string {
	switch {
	case shellSafe.MatchString(s):
		return s
	case Line(s) == s:
		return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
	}
	var out strings.Builder
	for _, b := range []byte(s) {
		if shellSafe.Match([]byte{b}) {
			out.WriteByte(b)
		} else {
			out.WriteString(`\x` + strconv.FormatUint(0x100|uint64(b), 16)[1:])
		}
	}
	return "$'" + out.String() + "'"
}

// Count returns "1 entry" or "2 entries".
func Count[N ~int | ~int64 | ~uint64](n N, noun string) string {
	if n != 1 {
		noun = plural(noun)
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func plural(noun string) string {
	if stem, ok := strings.CutSuffix(noun, "ry"); ok {
		return stem + "ries"
	}
	for _, ending := range []string{"s", "x", "ch", "sh"} {
		if strings.HasSuffix(noun, ending) {
			return noun + "es"
		}
	}
	return noun + "s"
}

// Size returns "1.5 MiB". A size that damage has made negative is 0.
func Size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

// Span returns "entry 5" or "entries 5 to 9".
func Span[N ~int64 | ~uint64](noun string, first, last N) string {
	if first == last {
		return fmt.Sprintf("%s %d", noun, first)
	}
	return fmt.Sprintf("%s %d to %d", plural(noun), first, last)
}

// Command returns an etcdmend command line that is safe to paste.
func Command(args ...string) string {
	line := "etcdmend"
	for _, arg := range args {
		line += " " + Shell(arg)
	}
	return line
}

// Prefix returns the first two folders of a key, such as /registry/pods/, by
// which totals are grouped.
func Prefix[T ~string | ~[]byte](key T) T {
	end, folders := 0, 0
	for i := 1; i < len(key) && folders < 2; i++ { // a leading slash ends no folder
		if key[i] == '/' {
			end, folders = i+1, folders+1
		}
	}
	return key[:end]
}

// UTF8 returns s as it is if JSON can hold it, and otherwise in quotes with Go's escapes.
func UTF8(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	return strconv.Quote(s)
}
