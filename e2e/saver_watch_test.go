package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func scrape(ctx context.Context, url string) string {
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, url+"/metrics", nil) // the URL is ours
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body) // a part of it fails the wait
	return string(page)
}

func TestMetricsFollowTheRepo(t *testing.T) {
	t.Parallel()
	m, a, url := etcdtest.Start(t, etcdtest.V36, 1).Members[0], newArchive(t), etcdtest.FreeURL(t)
	await := func(samples ...string) (page string) {
		t.Helper()
		for _, sample := range samples {
			etcdtest.Eventually(t, "the metrics have "+sample, func() bool {
				page = scrape(t.Context(), url)
				return strings.Contains(page, "\netcdmend_"+sample+"\n")
			})
		}
		return page
	}
	a.follow(m, "--metrics-listen", strings.TrimPrefix(url, "http://"))
	revision := a.mark(m).Revision
	requireSays(t, mustExit(t, exitFine, a.command("drill")...), fmt.Sprint("restored revision ", revision))
	requireSays(t, mustExit(t, exitFine, a.command("list")...), "The last drill, ")
	page := await("saver_failing 0", "repo_problems 0", fmt.Sprint("repo_revision ", revision), "drill_success 1")

	rules, err := os.ReadFile("../packaging/prometheus/alerts.yml")
	must(t, err)
	for _, name := range regexp.MustCompile(`etcdmend_\w+`).FindAllString(string(rules), -1) {
		if !strings.Contains(page, "\n"+name+" ") {
			t.Errorf("an alert needs %s, which is not in:\n%s", name, page)
		}
	}

	must(t, os.Rename(a.location, a.location+".away"))
	await("repo_reachable 0", "saver_failing 1")
	must(t, os.Rename(a.location+".away", a.location))
	await("repo_reachable 1", "saver_failing 0")
}

func TestTimeWhenNoSaverLookedIsNotProved(t *testing.T) {
	t.Parallel()
	m, a := etcdtest.Start(t, etcdtest.V36, 1).Members[0], newArchive(t)
	saver := a.follow(m)
	a.awaitFollowing()
	watched := a.mark(m)
	a.mark(m)
	saver.Kill()
	unwatched := time.Now()
	m.Fill("/unwatched/", 3, 10)
	at := moment{at: time.Now()}
	etcdtest.Eventually(t, "the interval is a wide one", func() bool { return time.Since(unwatched) > 6*time.Second })
	m.Put("/later", "value")
	a.follow(m)
	a.mark(m)

	requireSays(t, mustExit(t, exitFine, "recover", "--dry-run", watched.byTime(), a.location), "Proved whole")
	if r := run("recover", "--dry-run", at.byTime(), a.location); !contains(t, r.String(), " writes, made from ") || strings.Contains(r.String(), "Proved whole") {
		t.Error(r)
	}
}

// A follower may hang, or get every entry late, and still look well to its saver.
func TestOneFollowerProvesNoTime(t *testing.T) {
	t.Parallel()
	c, a := etcdtest.Start(t, etcdtest.V36, 3), newArchive(t)
	leader := c.Leader()
	follower := c.Members[slices.IndexFunc(c.Members, func(m *etcdtest.Member) bool { return m != leader })]
	a.follow(follower)
	a.awaitFollowing()
	early := a.mark(leader)
	a.mark(leader)
	follower.Signal(syscall.SIGSTOP)
	defer follower.Signal(syscall.SIGCONT)
	leader.Put("/unseen", "value")
	late := moment{at: time.Now()}
	etcdtest.Eventually(t, "the saver has looked since", func() bool { return a.spans()[0].To.After(late.at) })

	requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", early.byTime(), a.location), "Unproved", "cannot tell whether")
	requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", late.byTime(), a.location), "Unproved", "too few savers")
}

func TestOldMemberThatBootsDoesNotTakeTheRepoBack(t *testing.T) {
	t.Parallel()
	c, a := etcdtest.Start(t, etcdtest.V36, 3), newArchive(t)
	first := c.Members[0]
	first.Fill("/data/", 10, 10)
	saver := a.follow(first)
	a.mark(first)
	saver.Kill()
	first.Fill("/unsaved/", 3, 10)
	c.Stop()
	old := c.Clone(t)
	mustExit(t, exitFine, restoreArgs(c.Members)...)
	c.Start(etcdtest.V36)
	saver = a.follow(first)
	want := a.mark(first)
	saver.Kill()
	c.Kill()

	saved, oldMember := a.spans()[0].LastIndex, old.Members[0]
	oldMember.Launch(etcdtest.V36)
	etcdtest.Eventually(t, "it runs", func() bool { return oldMember.Said("newRaft") })
	a.follow(oldMember, "--base-every=200ms")
	etcdtest.Eventually(t, "its tail and a base are saved", func() bool {
		return slices.ContainsFunc(a.spans(), func(s repo.Span) bool { return s.Number == 1 && s.LastIndex > saved && s.Bases > 1 })
	})
	a.requireRestores(etcdtest.V36, want)

	// Once clients write to the old cluster, it is the current one after all.
	for _, m := range old.Members[1:] {
		m.Launch(etcdtest.V36)
	}
	oldMember.AwaitServing()
	a.requireRestores(etcdtest.V36, a.mark(oldMember))
}
