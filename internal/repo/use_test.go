package repo

import "testing"

func TestLaterRunCannotPrecede(t *testing.T) {
	at := func(index, member, milliseconds uint64) request {
		return request{Index: index, ID: member<<48 | milliseconds%(1<<40)<<8 | 7}
	}
	const start, wrap = 5_000_000, 1 << 40
	for name, c := range map[string]struct {
		own, other request
		want       bool
	}{
		"a later run":            {at(10, 1, start+500), at(20, 1, start), true},
		"across the wrap":        {at(10, 1, wrap+400), at(20, 1, wrap-100), true},
		"an earlier run":         {at(10, 1, start), at(20, 1, start+500), false},
		"requests in flight":     {at(10, 1, start+3), at(20, 1, start), false},
		"another member's run":   {at(10, 2, start+500), at(20, 1, start), false},
		"a later run, and entry": {at(30, 1, start+500), at(20, 1, start), false},
	} {
		if got := c.own.cannotPrecede(c.other); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
