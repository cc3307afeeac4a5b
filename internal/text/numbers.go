package text

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
)

// Count returns "1 entry" or "2 entries".
func Count[N ~int | ~int64 | ~uint64](n N, noun string) string {
	if n != 1 {
		noun = plural(noun)
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func plural(noun string) string {
	if stem, ok := strings.CutSuffix(noun, "y"); ok && strings.TrimRight(stem, "aeou") == stem {
		return stem + "ies"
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

// List returns the first few of some names, each as a [Word].
func List(names []string) string {
	const shown = 20
	var words []string
	for _, name := range names[:min(len(names), shown)] {
		words = append(words, Word(name))
	}
	if len(names) > shown {
		words = append(words, fmt.Sprintf("and %d more", len(names)-shown))
	}
	return strings.Join(words, ", ")
}
