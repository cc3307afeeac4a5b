package listing

import (
	"encoding/base64"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// JSON builds JSON in a reusable buffer, for listings of millions of lines.
// Callers pair Open and Close; commas are placed for them.
type JSON struct {
	Buf []byte
}

func (j *JSON) separate() {
	if n := len(j.Buf); n > 0 {
		switch j.Buf[n-1] {
		case '{', '[', ':', '\n':
		default:
			j.Buf = append(j.Buf, ',')
		}
	}
}

// Key starts a member. The name must need no escaping.
func (j *JSON) Key(name string) *JSON { return j.key(name, "") }

func (j *JSON) key(name, suffix string) *JSON {
	j.separate()
	j.Buf = append(append(append(append(j.Buf, '"'), name...), suffix...), '"', ':')
	return j
}

// Open starts an object with '{' or an array with '['.
func (j *JSON) Open(bracket byte) {
	j.separate()
	j.Buf = append(j.Buf, bracket)
}

// Close ends an object with '}' or an array with ']'.
func (j *JSON) Close(bracket byte) { j.Buf = append(j.Buf, bracket) }

// Raw adds a value that is already JSON.
func (j *JSON) Raw(value []byte) {
	j.separate()
	j.Buf = append(j.Buf, value...)
}

// Int adds a number.
func (j *JSON) Int(n int64) {
	j.separate()
	j.Buf = strconv.AppendInt(j.Buf, n, 10)
}

// Uint adds a number.
func (j *JSON) Uint(n uint64) {
	j.separate()
	j.Buf = strconv.AppendUint(j.Buf, n, 10)
}

// Hex adds an ID as a string of hex digits.
func (j *JSON) Hex(n uint64) {
	j.separate()
	j.Buf = append(strconv.AppendUint(append(j.Buf, '"'), n, 16), '"')
}

// Bool adds true or false.
func (j *JSON) Bool(b bool) {
	j.separate()
	j.Buf = strconv.AppendBool(j.Buf, b)
}

// String adds a string. Bytes that are not UTF-8 become U+FFFD.
func (j *JSON) String(s string) {
	j.separate()
	j.Buf, _ = appendQuoted(j.Buf, []byte(s), true)
}

// Strings adds an array of strings.
func (j *JSON) Strings(list []string) {
	j.Open('[')
	for _, s := range list {
		j.String(s)
	}
	j.Close(']')
}

// Bytes adds a member holding data: under name if it is UTF-8, and otherwise in
// base64 under name_base64.
func (j *JSON) Bytes(name string, data []byte) {
	start := len(j.Buf)
	quoted, isUTF8 := appendQuoted(j.Key(name).Buf, data, false)
	j.Buf = quoted
	if !isUTF8 {
		j.Buf = j.Buf[:start]
		j.key(name, "_base64")
		j.Buf = append(base64.StdEncoding.AppendEncode(append(j.Buf, '"'), data), '"')
	}
}

// Size adds a member name_size, in place of data that is not to be shown.
func (j *JSON) Size(name string, size int) { j.key(name, "_size").Int(int64(size)) }

// appendQuoted escapes what a terminal would act on, so that JSON is as safe to
// print as a table is.
func appendQuoted(dst, data []byte, lossy bool) (_ []byte, ok bool) {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	for len(data) > 0 {
		n := plainPrefix(data)
		dst = append(dst, data[:n]...)
		data = data[n:]
		if len(data) == 0 {
			break
		}
		r, size := utf8.DecodeRune(data)
		switch {
		case r == utf8.RuneError && size == 1 && !lossy:
			return dst, false
		case r == '"' || r == '\\':
			dst = append(dst, '\\', byte(r))
		case r == '\n':
			dst = append(dst, '\\', 'n')
		case !strconv.IsPrint(r) || r == utf8.RuneError:
			var units [2]uint16
			for _, u := range utf16.AppendRune(units[:0], r) {
				dst = append(dst, '\\', 'u', hex[u>>12], hex[u>>8&15], hex[u>>4&15], hex[u&15])
			}
		default:
			dst = append(dst, data[:size]...)
		}
		data = data[size:]
	}
	return append(dst, '"'), true
}
