package kube

import (
	"slices"
	"strings"
)

// Selection names keys. A key must match one item of each list that is not empty.
type Selection struct {
	// Roots are where the API servers keep their objects. Prefixes need none.
	Roots                       Roots
	Namespaces, Prefixes, Kinds []string
}

// Has reports whether a key is selected.
func (s Selection) Has(key string) bool {
	if !matchesAny(s.Prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
		return false
	}
	parsed, _ := s.Roots.Parse(key)
	return matchesAny(s.Namespaces, parsed.IsIn) && matchesAny(s.Kinds, parsed.IsKind)
}

func matchesAny(list []string, matches func(string) bool) bool {
	return len(list) == 0 || slices.ContainsFunc(list, matches)
}

// CommonPrefix returns what every selected key starts with.
func (s Selection) CommonPrefix() string {
	if len(s.Prefixes) == 0 {
		return ""
	}
	common, last := slices.Min(s.Prefixes), slices.Max(s.Prefixes)
	for !strings.HasPrefix(last, common) {
		common = common[:len(common)-1]
	}
	return common
}

// Unmatched returns the items that none of some keys matches.
func (s Selection) Unmatched(keys []string) Selection {
	keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !s.Has(key) })
	without := func(items []string, only func(item []string) Selection) []string {
		return slices.DeleteFunc(slices.Clone(items), func(item string) bool { return slices.ContainsFunc(keys, only([]string{item}).Has) })
	}
	return Selection{
		Namespaces: without(s.Namespaces, func(item []string) Selection { return Selection{Roots: s.Roots, Namespaces: item} }),
		Prefixes:   without(s.Prefixes, func(item []string) Selection { return Selection{Prefixes: item} }),
		Kinds:      without(s.Kinds, func(item []string) Selection { return Selection{Roots: s.Roots, Kinds: item} }),
	}
}
