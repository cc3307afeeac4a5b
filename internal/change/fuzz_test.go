package change

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/datadir"
)

// An entry that opens must be safe to judge and to undo: no step may lead out of its folder.
func FuzzJournal(f *testing.F) {
	for _, released := range []string{"testdata/format1", "../edit/testdata/format2", "testdata/format3"} {
		paths, err := filepath.Glob(released + "/changed/etcdmend/*/" + changeFile)
		if err != nil || len(paths) == 0 {
			f.Fatalf("%s has no journal: %v", released, err)
		}
		for _, path := range paths {
			content, err := os.ReadFile(path)
			if err != nil {
				f.Fatal(err)
			}
			f.Add(content)
		}
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		const dir = "/journal/entry"
		c, err := parseChange(dir, content)
		if err != nil {
			return
		}
		d := &memberDir{Member: &datadir.Member{Layout: &datadir.Layout{SnapDir: "/member/snap", WALDir: "/member/wal"}}}
		for _, step := range c.Steps {
			if !strings.HasPrefix(c.savedCopy(step.File), dir+"/") || filepath.Dir(d.path(step.File)) != "/member/"+string(step.Area) {
				t.Fatalf("the step on %q leaves its folder", step.File)
			}
		}
		j := &journal{changes: []*Change{c}}
		if c.canResume(d.Member) && len(j.expired(d.Member)) > 0 {
			t.Fatal("a change that can be finished would be dropped")
		}
		if steps, err := c.stepsBack(); err == nil && len(steps) != len(c.Steps) {
			t.Fatalf("%d steps take back %d", len(steps), len(c.Steps))
		}
	})
}
