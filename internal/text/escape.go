// Package text makes bytes from a data dir safe to print and to paste, and
// words the counts and sizes in a message.
package text

import (
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Word returns data as it is if that cannot be misread, and otherwise in quotes
// with Go's escapes.
func Word[T ~string | ~[]byte](data T) string {
	s := string(data)
	quoted := strconv.Quote(s)
	hasEscapes := len(quoted) != len(s)+len(`""`)
	if s == "" || hasEscapes || strings.Contains(s, " ") {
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
	for i, address := range shown {
		shown[i] = NoUserinfo(address)
	}
	return shown
}

// HostOf returns the host of the first URL as ssh takes it, or a name if that is no other host's.
func HostOf(urls []string, name string) string {
	first, err := url.Parse(append(slices.Clone(urls), "")[0])
	if err != nil {
		return name
	}
	host := first.Hostname()
	switch address, _ := netip.ParseAddr(host); {
	case host == "" || host == "localhost" || address.IsLoopback():
		return name
	case address.Is6():
		return "[" + host + "]"
	}
	return host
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
			fmt.Fprintf(&out, `\x%02x`, b)
		}
	}
	return "$'" + out.String() + "'"
}

// Command returns an etcdmend command line that is safe to paste.
func Command(args ...string) string {
	line := "etcdmend"
	for _, arg := range args {
		line += " " + Shell(arg)
	}
	return line
}

// UTF8 returns s as it is if JSON can hold it, and otherwise in quotes with Go's escapes.
func UTF8(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	return strconv.Quote(s)
}
