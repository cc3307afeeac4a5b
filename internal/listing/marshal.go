package listing

import (
	"encoding/json"
	"strings"
	"unicode/utf8"

	"github.com/etcdmend/etcdmend/internal/text"
)

// Marshal is json.Marshal for output that may go to a terminal. It escapes the
// characters that a terminal acts on, and leaves those of HTML alone.
func Marshal(value any) ([]byte, error) {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	safe := make([]byte, 0, encoded.Len())
	for _, r := range strings.TrimSuffix(encoded.String(), "\n") {
		if r < 0x7f {
			safe = append(safe, byte(r))
		} else { // only a string can hold such a character
			quoted := quote(string(r))
			safe = append(safe, quoted[1:len(quoted)-1]...)
		}
	}
	return safe, nil
}

// String is text from the data. It is escaped as in the dumps, so that a key is
// spelled alike in both: a tab is \u0009, where encoding/json would write \t.
type String string

// MarshalJSON implements json.Marshaler.
func (s String) MarshalJSON() ([]byte, error) { return quote(string(s)), nil }

func quote(s string) []byte {
	var quoted text.JSON
	quoted.String(s)
	return quoted.Buf
}

// Text returns data if it is UTF-8, and otherwise nil. With [Binary] it fills two
// omitempty fields, NAME and NAME_base64, of which exactly one is then printed.
func Text[T ~string | ~[]byte](data T) *String {
	if !utf8.ValidString(string(data)) {
		return nil
	}
	return new(String(data))
}

// Binary returns data if it is not UTF-8, and otherwise nil.
func Binary[T ~string | ~[]byte](data T) []byte {
	if utf8.ValidString(string(data)) {
		return nil
	}
	return []byte(data)
}
