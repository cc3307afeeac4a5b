package edit

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// Move gives a member, named by its name or ID, new peer URLs.
type Move struct {
	Member string
	URLs   []string
}

// ParseMoves reads NAME=URL,... as etcd reads --initial-cluster. It keeps the order of the names.
func ParseMoves(list string) (moves []Move, err error) {
	byName, err := types.NewURLsMap(list)
	if _, hasNameless := byName[""]; err != nil || hasNameless || len(byName) == 0 {
		return nil, fmt.Errorf("peer URLs are written as NAME=https://HOST:PORT,NAME=...: %s", text.NoUserinfo(fmt.Sprint(cmp.Or(err, errNoName))))
	}
	for pair := range strings.SplitSeq(list, ",") {
		name, _, _ := strings.Cut(pair, "=")
		if urls, isFirst := byName[name]; isFirst {
			moves = append(moves, Move{strings.TrimSpace(name), slices.Compact(urls.StringSlice())})
			delete(byName, name)
		}
	}
	if len(byName) > 0 { // etcd decodes a name as a part of a URL
		return nil, errors.New("a name in the peer URLs has a + or a %; name that member by its ID")
	}
	return moves, nil
}

var errNoName = errors.New("a name is missing")

func movesCommand(moves []Move) string {
	var pairs []string
	for _, move := range moves {
		for _, url := range text.URLs(move.URLs) {
			pairs = append(pairs, move.Member+"="+url)
		}
	}
	return "member update --peer-urls " + text.Word(strings.Join(pairs, ","))
}

func proposeMoves(moves []Move, roster snapdb.Roster) (p proposal, err error) {
	wanted := map[snapdb.ID][]string{}
	for _, move := range moves {
		id, err := resolve(move.Member, roster.List())
		if err != nil {
			return p, err
		}
		wanted[id] = slices.Compact(slices.Sorted(slices.Values(append(wanted[id], move.URLs...))))
	}
	var movers []snapdb.Member
	owners := map[string]snapdb.ID{}
	for _, member := range roster.List() {
		if urls, named := wanted[member.ID]; named && !slices.Equal(urls, slices.Sorted(slices.Values(member.PeerURLs))) {
			p.notes = append(p.notes, fmt.Sprintf("Member %s moves from %s to %s.", nameOf(roster, member.ID), joinNames(text.URLs(member.PeerURLs)), joinNames(text.URLs(urls))))
			member.PeerURLs = urls
			movers = append(movers, member)
		}
		for _, url := range member.PeerURLs {
			if other, isTaken := owners[url]; isTaken && other != member.ID {
				return p, refusal.New(refusal.NoEffect, "members %s and %s would both have the peer URL %s", nameOf(roster, other), nameOf(roster, member.ID), text.NoUserinfo(url))
			}
			owners[url] = member.ID
		}
	}
	if len(movers) == 0 {
		return proposal{notes: []string{"The members have those peer URLs already."}}, nil
	}
	// etcd rejects a URL that another member still has, so one that gives up its address steps aside first.
	var updates []snapdb.Member
	for _, mover := range movers {
		goesToAnother := func(url string) bool { return owners[url] != 0 && owners[url] != mover.ID }
		if slices.ContainsFunc(roster.Members[mover.ID].PeerURLs, goesToAnother) {
			mover.PeerURLs = []string{fmt.Sprintf("http://%s.invalid:2380", mover.ID)}
			updates = append(updates, mover)
		}
	}
	for _, member := range append(updates, movers...) {
		// The context keeps the learner flag, which many patches take from it.
		update := &raftpb.ConfChange{Id: new(requestID(uint64(len(p.entries)))), Type: raftpb.ConfChangeUpdateNode.Enum(), NodeId: new(uint64(member.ID)), Context: member.Encode()}
		data, err := proto.Marshal(update)
		if err != nil {
			return p, err
		}
		p.entries = append(p.entries, entry{Type: wal.ConfChangeEntry, Data: data})
	}
	p.afterwards = []string{"Put the new addresses in each member's --listen-peer-urls and --initial-advertise-peer-urls. With TLS, the peer certificates must name them."}
	return p, nil
}
