package etcdtest

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// RaftConfig is who raft counts and who it only informs, each sorted by ID.
type RaftConfig struct {
	Voters, Learners []uint64
}

var raftConfigLine = regexp.MustCompile(`switched to configuration voters=\((.*?)\)(?: learners=\((.*?)\))?`)

// RaftConfig returns what raft last logged. No API shows it, and it can differ
// from the member list.
func (m *Member) RaftConfig() RaftConfig {
	m.t.Helper()
	lines := raftConfigLine.FindAllStringSubmatch(m.Log(), -1)
	if len(lines) == 0 {
		m.t.Fatalf("raft on %s has logged no configuration:\n%s", m.Name, m.LogTail())
	}
	last := lines[len(lines)-1]
	return RaftConfig{Voters: m.parseRaftIDs(last[1]), Learners: m.parseRaftIDs(last[2])}
}

func (m *Member) parseRaftIDs(list string) (ids []uint64) {
	m.t.Helper()
	base := 16
	if slices.Contains([]string{"3.4", "3.5", "3.6"}, m.release.Minor()) {
		base = 10
	}
	for text := range strings.FieldsSeq(list) {
		id, err := strconv.ParseUint(text, base, 64)
		Must(m.t, err)
		ids = append(ids, id)
	}
	slices.Sort(ids)
	return ids
}

// RaftConfig returns the configuration that the member list implies.
func (s State) RaftConfig() (config RaftConfig) {
	for _, peer := range s.Members {
		if peer.IsLearner {
			config.Learners = append(config.Learners, peer.ID)
		} else {
			config.Voters = append(config.Voters, peer.ID)
		}
	}
	return config
}
