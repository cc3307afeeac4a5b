package edit

import (
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

// resolve returns the member that has a name, or else an ID. A member may be listed twice.
func resolve(name string, members []snapdb.Member) (snapdb.ID, error) {
	var named []snapdb.ID
	var known []string
	for _, m := range members {
		if m.Name == name && name != "" && !slices.Contains(named, m.ID) {
			named = append(named, m.ID)
		}
		known = append(known, describe(m))
	}
	id, err := snapdb.ParseID(name)
	switch {
	case len(named) == 1:
		return named[0], nil
	case len(named) > 1:
		return 0, refusal.New(refusal.NotAMember, "several members have the name %s, so give an ID: %s", text.Word(name), snapdb.JoinIDs(named))
	case err == nil && slices.ContainsFunc(members, func(m snapdb.Member) bool { return m.ID == id }):
		return id, nil
	}
	slices.Sort(known)
	return 0, refusal.New(refusal.NotAMember, "%s is not a member; the members are %s", text.Word(name), joinNames(slices.Compact(known)))
}

func resolveAll(names []string, members []snapdb.Member) (ids []snapdb.ID, err error) {
	for _, name := range names {
		id, err := resolve(name, members)
		if err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func describe(m snapdb.Member) string {
	if m.Name == "" {
		return m.ID.String() + " (never started, so it has no name)"
	}
	return text.Word(m.Name) + " (" + m.ID.String() + ")"
}

func nameOf(roster snapdb.Roster, id snapdb.ID) string { return describe(roster.Members[id]) }

func joinNames(names []string) string { return strings.Join(names, ", ") }
