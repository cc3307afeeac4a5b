package snapdb

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/version"
)

// Top-level directories of the v2 store.
const (
	clusterDir = "0"
	keysDir    = "1"
	authDir    = "2"
)

// V2Store is the tree inside a .snap file. /0 holds the members and the cluster
// version, /1 the keys of the v2 API, and /2 its users and roles.
type V2Store struct {
	Roster  Roster
	Version version.Version

	tree v2Tree
}

type v2Tree struct {
	Root *v2Node
	// etcd decodes over a fresh store: an absent field keeps its default, but null does not.
	WatcherHub     json.RawMessage `json:",omitempty"`
	CurrentIndex   uint64
	Stats          json.RawMessage `json:",omitempty"`
	CurrentVersion int
}

type v2Node struct {
	Path                        string
	CreatedIndex, ModifiedIndex uint64
	ExpireTime                  time.Time
	Value                       string
	Children                    map[string]*v2Node // nil for a file
}

// NewV2Store returns the store of a member that has applied nothing.
func NewV2Store() *V2Store {
	root := &v2Node{Path: "/", Children: map[string]*v2Node{}}
	root.dir(clusterDir)
	root.dir(keysDir)
	return &V2Store{Roster: NewRoster(), tree: v2Tree{Root: root, CurrentVersion: 2}}
}

// ParseV2Store reads [Snap.Store].
func ParseV2Store(data []byte) (*V2Store, error) {
	store := &V2Store{Roster: NewRoster()}
	if err := json.Unmarshal(data, &store.tree); err != nil {
		return nil, fmt.Errorf("the v2 store is not valid JSON: %w", err)
	}
	if !store.tree.Root.whole() || store.tree.Root.Children == nil {
		return nil, errors.New("the v2 store lacks a node")
	}
	cluster := store.tree.Root.child(clusterDir)
	for name, node := range cluster.child("members").Children {
		member, err := node.member(name)
		if err != nil {
			return nil, fmt.Errorf("member %.40q in the v2 store: %w", name, err)
		}
		store.Roster.Members[member.ID] = member
	}
	for name := range cluster.child("removed_members").Children {
		id, err := ParseID(name)
		if err != nil {
			return nil, err
		}
		store.Roster.Removed[id] = true
	}
	var err error
	if node := cluster.Children["version"]; node != nil {
		store.Version, err = release.ParseVersion(node.Value)
	}
	return store, err
}

func (n *v2Node) whole() bool {
	if n == nil {
		return false
	}
	for _, child := range n.Children {
		if !child.whole() {
			return false
		}
	}
	return true
}

// child returns an empty node for an absent one.
func (n *v2Node) child(name string) *v2Node {
	if child := n.Children[name]; child != nil {
		return child
	}
	return &v2Node{}
}

func (n *v2Node) member(name string) (Member, error) {
	id, err := ParseID(name)
	if err != nil {
		return Member{}, err
	}
	stored := storedMember{ID: uint64(id)}
	if err := json.Unmarshal([]byte(n.child("raftAttributes").Value), &stored.raftAttributes); err != nil {
		return Member{}, fmt.Errorf("raftAttributes: %w", err)
	}
	known := 1
	if node := n.Children["attributes"]; node != nil {
		known++
		err = json.Unmarshal([]byte(node.Value), &stored.attributes)
	}
	if len(n.Children) > known {
		err = errors.New("it has an unknown key")
	}
	return stored.member(), err
}

func (n *v2Node) file(name, value string) *v2Node {
	n.Children[name] = &v2Node{Path: path.Join(n.Path, name), Value: value}
	return n.Children[name]
}

func (n *v2Node) dir(name string) *v2Node {
	dir := n.file(name, "")
	dir.Children = map[string]*v2Node{}
	return dir
}

// Encode returns the store as JSON, with /0 made anew from Roster and Version.
func (s *V2Store) Encode() ([]byte, error) {
	root := *s.tree.Root
	root.Children = maps.Clone(root.Children)
	tree := s.tree
	tree.Root = &root
	cluster := root.dir(clusterDir)
	members, removed := cluster.dir("members"), cluster.dir("removed_members")
	for id, member := range s.Roster.Members {
		dir, stored := members.dir(id.String()), member.stored()
		dir.file("raftAttributes", string(mustJSON(stored.raftAttributes)))
		if member.Name != "" || len(member.ClientURLs) > 0 {
			dir.file("attributes", string(mustJSON(stored.attributes)))
		}
	}
	for id := range s.Roster.Removed {
		removed.file(id.String(), "")
	}
	if !s.Version.IsZero() {
		cluster.file("version", s.Version.String())
	}
	return json.Marshal(tree)
}

// V2Key is a file, or an empty directory, outside /0.
type V2Key struct {
	Path          string    `json:"path"`
	Dir           bool      `json:"dir,omitempty"`
	Value         string    `json:"value"`
	Expires       time.Time `json:"expires,omitzero"`
	CreatedIndex  uint64    `json:"created_index"`
	ModifiedIndex uint64    `json:"modified_index"`
}

// UserKeys lists what users stored through the v2 API, hidden keys too. It
// leaves out the empty frame that v2 auth leaves behind.
func (s *V2Store) UserKeys() []V2Key {
	var keys []V2Key
	for name, top := range s.tree.Root.Children {
		if name == clusterDir {
			continue
		}
		for _, node := range top.Children {
			if name != authDir || len(node.Children) > 0 {
				keys = node.appendLeaves(keys)
			}
		}
	}
	slices.SortFunc(keys, func(a, b V2Key) int { return strings.Compare(a.Path, b.Path) })
	return keys
}

func (n *v2Node) appendLeaves(keys []V2Key) []V2Key {
	if len(n.Children) == 0 {
		return append(keys, V2Key{n.Path, n.Children != nil, n.Value, n.ExpireTime, n.CreatedIndex, n.ModifiedIndex})
	}
	for _, child := range n.Children {
		keys = child.appendLeaves(keys)
	}
	return keys
}

// HasCustomContent is the test with which etcd 3.6 refuses a snapshot. It does
// not see names that start with an underscore.
func (s *V2Store) HasCustomContent(tolerateEmptyAuth bool) bool {
	for name, top := range s.tree.Root.visible() {
		for _, node := range top.visible() {
			tolerated := name == authDir && tolerateEmptyAuth && len(node.visible()) == 0
			if name != clusterDir && !tolerated {
				return true
			}
		}
	}
	return false
}

func (n *v2Node) visible() map[string]*v2Node {
	children := maps.Clone(n.Children)
	maps.DeleteFunc(children, func(name string, _ *v2Node) bool { return strings.HasPrefix(name, "_") })
	return children
}

// DropUserContent removes everything outside /0, and the history of its changes.
func (s *V2Store) DropUserContent() {
	index := s.tree.CurrentIndex
	s.tree = NewV2Store().tree
	s.tree.CurrentIndex = index
}
