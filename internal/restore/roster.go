package restore

import (
	"cmp"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/site"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

// newID is random. One made from the flags, as etcd's own are, would let a forgotten old member pass for a new one.
func newID() snapdb.ID { return snapdb.ID(rand.Uint64() | 1<<62) }

// formerMembers returns those that the old files name, or else those of the source. The freshest files of a cluster speak for it.
func (r *restore) formerMembers() (former []snapdb.Member) {
	sites := slices.SortedStableFunc(slices.Values(r.sites), func(a, b *site.Site) int {
		return cmp.Or(cmp.Compare(b.Files.LastTerm, a.Files.LastTerm), cmp.Compare(b.Files.LastIndex, a.Files.LastIndex))
	})
	seen := map[snapdb.ID]bool{}
	for _, s := range sites {
		if seen[s.Files.ClusterID] || len(s.Files.Members) == 0 {
			continue
		}
		seen[s.Files.ClusterID] = true
		for _, m := range s.Files.Members {
			if !slices.ContainsFunc(former, isSameMemberAs(m)) {
				former = append(former, m)
			}
		}
	}
	if len(former) == 0 && r.source != nil {
		return r.source.members
	}
	return former
}

// isSameMemberAs also goes by address, as each restore gives a member another ID.
// Clusters often share names, so a name counts only for a member that has no files to give its ID.
func isSameMemberAs(m snapdb.Member) func(snapdb.Member) bool {
	return func(other snapdb.Member) bool {
		if m.ID == 0 || other.ID == 0 {
			return (m.Name != "" && m.Name == other.Name) || sharesURL(m, other)
		}
		return m.ID == other.ID || sharesURL(m, other)
	}
}

func sharesURL(a, b snapdb.Member) bool {
	return slices.ContainsFunc(a.PeerURLs, func(url string) bool { return slices.Contains(b.PeerURLs, url) })
}

// selfOf returns a member by its host's config, which may have a new address, and by its old files for the rest.
func selfOf(s *site.Site, former []snapdb.Member) snapdb.Member {
	self := s.Files.Self()
	// A member that lags may not know of its own move.
	if i := slices.IndexFunc(former, func(m snapdb.Member) bool { return m.ID == s.Files.MemberID }); i >= 0 {
		self = former[i]
	}
	if s.Settings != nil && len(s.Settings.PeerURLs) > 0 {
		self.PeerURLs = s.Settings.PeerURLs
	}
	if s.Settings != nil {
		self.Name = cmp.Or(s.Settings.Name, self.Name)
	}
	if i := slices.IndexFunc(former, isSameMemberAs(self)); i >= 0 && len(self.PeerURLs) == 0 {
		self.PeerURLs = former[i].PeerURLs
	}
	return self
}

// roster returns the members of the new cluster, in the user's order and with their old IDs.
func (r *restore) roster() (roster []snapdb.Member, err error) {
	former := r.formerMembers()
	for _, s := range r.sites {
		roster = append(roster, selfOf(s, former))
	}
	if r.PeerURLs != nil {
		if roster, err = r.readdressed(roster); err != nil {
			return nil, err
		}
	}
	absent, err := r.absentVoters(former, roster)
	if err != nil {
		return nil, err
	}
	isUnknown := func(m snapdb.Member) bool { return len(m.PeerURLs) == 0 }
	// One lost disk, and one voter without a data dir, must be the same member.
	if i := slices.IndexFunc(roster, isUnknown); i >= 0 && len(absent) == 1 && !slices.ContainsFunc(roster[i+1:], isUnknown) {
		roster[i], absent = absent[0], nil
	}
	if i := slices.IndexFunc(roster, isUnknown); i >= 0 {
		return nil, refusal.New(refusal.AddressesNeeded, "nothing was changed, as neither a config nor old files give the address of %s. The cluster had %s",
			r.Hosts[i].Name, cmp.Or(asInitialCluster(former), "no member that any file names"))
	}
	if len(absent) > 0 && r.PeerURLs == nil {
		return nil, refusal.New(refusal.DirsNeeded, "nothing was changed, as these voters would be left out, and might go on as a second cluster: %s", asInitialCluster(absent))
	}
	r.leftOut = slices.DeleteFunc(slices.Clone(former), func(m snapdb.Member) bool { return slices.ContainsFunc(roster, isSameMemberAs(m)) })
	return roster, r.requireDistinct(roster)
}

// readdressed returns the members as the user names them, and refuses names that are in the wrong order.
func (r *restore) readdressed(known []snapdb.Member) (roster []snapdb.Member, err error) {
	for i, move := range r.PeerURLs {
		owner := slices.IndexFunc(known, func(m snapdb.Member) bool { return m.Name == move.Member })
		if owner >= 0 && known[i].Name != move.Member {
			return nil, refusal.New(refusal.AddressesNeeded, "nothing was changed, as %s is the name of %s, and its address would go to %s",
				text.Word(move.Member), r.Hosts[owner].Name, r.Hosts[i].Name)
		}
		roster = append(roster, snapdb.Member{Name: move.Member, PeerURLs: move.URLs})
	}
	return roster, nil
}

// absentVoters returns those that the user has neither given nor named as lost.
func (r *restore) absentVoters(former, roster []snapdb.Member) (absent []snapdb.Member, err error) {
	isCalled := func(m snapdb.Member, name string) bool { return name == m.Name || name == m.ID.String() }
	for _, name := range r.Without {
		i := slices.IndexFunc(former, func(m snapdb.Member) bool { return isCalled(m, name) })
		switch {
		case i < 0 && len(former) > 0:
			return nil, refusal.New(refusal.NotAMember, "%s is not a member; the members are %s", text.Word(name), asInitialCluster(former))
		case i >= 0 && r.PeerURLs == nil && slices.ContainsFunc(roster, isSameMemberAs(former[i])):
			return nil, refusal.New(refusal.NotAMember, "%s is named as lost; leave its data dir out", text.Word(name))
		}
	}
	for _, m := range former {
		isLost := slices.ContainsFunc(r.Without, func(name string) bool { return isCalled(m, name) })
		if !m.IsLearner && !isLost && !slices.ContainsFunc(roster, isSameMemberAs(m)) {
			absent = append(absent, m)
		}
	}
	return absent, nil
}

func (r *restore) requireDistinct(roster []snapdb.Member) error {
	for i, m := range roster {
		if j := slices.IndexFunc(roster[:i], func(other snapdb.Member) bool { return sharesURL(m, other) }); j >= 0 {
			return refusal.New(refusal.AddressesNeeded, "nothing was changed, as %s and %s would both be at %s", r.Hosts[j].Name, r.Hosts[i].Name, text.List(text.URLs(m.PeerURLs)))
		}
		for _, address := range m.PeerURLs {
			if parsed, err := url.Parse(address); err != nil || parsed.Scheme == "" || parsed.Hostname() == "0.0.0.0" {
				return refusal.New(refusal.AddressesNeeded, "nothing was changed, as no peer could reach %s at %s", r.Hosts[i].Name, text.Word(text.NoUserinfo(address)))
			}
		}
	}
	return nil
}

// asInitialCluster writes members as etcd's flag of that name has them.
func asInitialCluster(members []snapdb.Member) string {
	var pairs []string
	for _, m := range members {
		for _, address := range text.URLs(m.PeerURLs) {
			pairs = append(pairs, cmp.Or(m.Name, m.ID.String())+"="+address)
		}
	}
	slices.Sort(pairs)
	return text.Line(strings.Join(pairs, ","))
}
