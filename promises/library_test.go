package promises

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

const done refusal.Code = "done"

func buildController(t *testing.T) string {
	dir := t.TempDir()
	tree, err := filepath.Abs(root)
	must(t, err)
	must(t, os.CopyFS(dir, os.DirFS("testdata/controller")))
	run(t, dir, "go", "mod", "init", "controller")
	run(t, dir, "go", "work", "init", ".", tree)
	return build(t, dir)
}

// members is a copy of the fixture v3.6-cluster, with m1, m2 and m3 in dir.
type members struct {
	t            *testing.T
	dir, program string
}

func (m members) etcdmend(line string) string {
	return run(m.t, m.dir, append([]string{m.program}, strings.Fields(line)...)...)
}

func (m members) open(name string) *damage.Dir { return damage.Open(m.t, filepath.Join(m.dir, name)) }

func (m members) diverge() {
	d := m.open("m3")
	row := d.Rows(snapdb.KeyBucket)[0]
	value := bytes.Clone(row.Value)
	value[len(value)-1] ^= 1
	d.Put(snapdb.KeyBucket, string(row.Key), value)
	d.ZeroFreePages()
}

// purgeLog leaves no second copy of the first row, beside which a change would be found as damage.
func (m members) purgeLog() {
	d := m.open("m3")
	d.Remove(d.Split(d.Snapshot)[0])
}

func (m members) saveReports() {
	for _, name := range []string{"m2", "m3"} {
		must(m.t, os.WriteFile(filepath.Join(m.dir, name+".json"), []byte(m.etcdmend("inspect --digests -w json "+name)), 0o600))
	}
}

func (m members) downgrade() { m.etcdmend("downgrade --target 3.5 --yes m1 m2 m3") }

func (m members) loseDB() { must(m.t, os.Remove(m.open("m1").DB)) }

func (m members) loseLog() { must(m.t, os.RemoveAll(filepath.Join(m.dir, "m1", "member", "wal"))) }

func TestAnotherModuleGetsTheRefusalsOfTheCommand(t *testing.T) {
	program, controller := build(t, root), buildController(t)
	flags := map[string]string{"downgrade": "--target=3.5 --yes", "undo": "--yes", "repair": "--yes", "recover": "--output=recovered.db"}
	type setUp = []func(members)
	for _, c := range []struct {
		before setUp
		job    string
		want   refusal.Code
	}{
		{nil, "downgrade m1 m2 m3", done},
		{nil, "downgrade m1 m2", refusal.MembersMissing},
		{setUp{members.purgeLog, members.diverge}, "downgrade m1 m2 m3", refusal.Diverged},
		{setUp{members.saveReports}, "downgrade m1 m2.json m3.json", done},
		{setUp{members.purgeLog, members.diverge, members.saveReports}, "downgrade m1 m2.json m3.json", refusal.Diverged},
		{setUp{members.loseLog}, "downgrade m1 m2 m3", refusal.NoWAL},
		{setUp{members.downgrade}, "undo m1 m2 m3", done},
		{setUp{members.downgrade}, "undo m1", refusal.MembersMissing},
		{setUp{members.purgeLog, members.downgrade, members.diverge}, "undo m1 m2 m3", refusal.Diverged},
		{setUp{members.loseDB}, "repair m1", done},
		{setUp{members.loseLog}, "repair m1", refusal.NoWAL},
		{setUp{members.loseDB}, "recover m1", refusal.Unproved}, // the other voters may have gone on
		{setUp{members.loseDB, members.loseLog}, "recover m1", refusal.NeedsSource},
	} {
		t.Run(c.job+" "+string(c.want), func(t *testing.T) {
			prepared := func() string {
				m := members{t, fixtures.Copy(t, "v3.6-cluster"), program}
				for _, step := range c.before {
					step(m)
				}
				return m.dir
			}
			words := strings.Fields(c.job)
			code, reason, _ := strings.Cut(strings.TrimSpace(run(t, prepared(), append([]string{controller}, words...)...)), " ")
			if refusal.Code(code) != c.want || strings.Contains(reason, "--") {
				t.Errorf("the library gives %s %s", code, reason)
			}

			args := append(words[:1:1], strings.Fields(flags[words[0]])...)
			for _, path := range words[1:] {
				if strings.HasSuffix(path, ".json") {
					path = "--peer=" + path
				}
				args = append(args, path)
			}
			exit, values := runJSON(t, prepared(), program, args...)
			got, refused := values[0].(map[string]any)["code"].(string)
			if !refused && exit == 0 {
				got = string(done)
			}
			if refusal.Code(got) != c.want {
				t.Errorf("the command exits %d with %v", exit, values)
			}
		})
	}
}
