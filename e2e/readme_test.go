package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func TestTranscriptOfTheREADME(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Fill("/data/", 20, 10)
	want := stopped(c).state
	files := damage.Open(t, m.Dir)
	files.ZeroPage(0)
	files.ZeroPage(1)

	readme, err := os.ReadFile("../README.md")
	must(t, err)
	transcript := regexp.MustCompile("(?s)```console\n(.*?)```").FindStringSubmatch(string(readme))[1]
	var last result
	for line := range strings.Lines(strings.NewReplacer("/var/lib/etcd", m.Dir, "http://127.0.0.1:2379", m.ClientURL).Replace(transcript)) {
		switch command, isOurs := strings.CutPrefix(line, "$ etcdmend "); {
		case isOurs:
			last = run(wordsOfLine(t, command)...)
		case line == "$ systemctl start etcd\n":
			c.Start(etcdtest.V36)
		case line != "\n":
			requireSays(t, last, line)
		}
	}
	if got := m.State(); last.exit != exitFine || got.Hash != want.Hash {
		t.Errorf("it ends with %+v: %s", got, last)
	}
}
