package cli

import (
	"cmp"
	"errors"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/newfile"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/kube/serve"
	"github.com/etcdmend/etcdmend/internal/kube/survey"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/verify"
)

func (a *app) serveCommand() *cli.Command {
	return &cli.Command{
		Name:      "serve",
		Usage:     "let kubectl and k9s read the Kubernetes cluster as it was at a moment",
		UsageText: "etcdmend serve --kubeconfig FILE [flags] PATH",
		Description: "It listens on loopback, and refuses every write.\n\nExample:\n" +
			"  etcdmend serve --at 14:05 --kubeconfig past.yaml /backup/etcd &\n  kubectl --kubeconfig past.yaml get pods -A",
		Flags: momentFlags(
			&cli.StringFlag{Name: "kubeconfig", Usage: "the new `FILE` for clients, which is removed at the end"},
			&cli.StringFlag{Name: "for", Usage: "end after `DURATION`", DefaultText: "when the process is ended"},
			keysFlag(), etcdPrefixFlag(),
		),
		Action: a.withRefusalJSON(a.serve),
	}
}

type serveOutput struct {
	Revision int64     `json:"revision"`
	Time     time.Time `json:"time"`
	Objects  int       `json:"objects"`
	// Doubts are why the moment is not proved.
	Doubts []string `json:"doubts"`
}

func (a *app) serve(c *cli.Context) error {
	kubeconfig := c.String("kubeconfig")
	if kubeconfig == "" {
		return usageError(c, "--kubeconfig is missing")
	}
	path, files, err := a.onePath(c)
	if err != nil {
		return err
	}
	period, err := durationOf(c, "for", time.Millisecond)
	if err != nil {
		return err
	}
	if err := requireOutsideOf(path, files, kubeconfig); err != nil {
		return err
	}
	// The file comes first, so that a client which follows at once finds it, and waits.
	server, err := serve.Listen(func(warning string) { a.notef("%s", warning) })
	if err != nil {
		return err
	}
	defer server.Close()
	if err := newfile.WriteBytes(kubeconfig, a.hook, server.Kubeconfig); err != nil {
		return err
	}
	defer disk.Unfinished(kubeconfig)()
	defer os.Remove(kubeconfig)
	limitHeapGrowth(tightGrowth)
	return a.withInput(c, path, files, usualMoment, func(in *state.Input) (err error) {
		view, err := in.View()
		if err != nil {
			return withInputAdvice(err)
		}
		defer func() { err = errors.Join(err, view.Close()) }()
		return a.readStore(view.Member, func(store *inspect.Store) error {
			defer server.Close() // before the store that it reads
			return a.serveView(c, server, in, view, store, cmp.Or(period, math.MaxInt64))
		})
	})
}

// requireOutsideOf keeps a new file out of a member's folders, before the member is opened.
func requireOutsideOf(path string, files datadir.Options, output string) error {
	if layout, err := datadir.Locate(path, files.WALDir); err == nil {
		return newfile.RequireOutside(output, layout)
	}
	return nil
}

func (a *app) serveView(c *cli.Context, server *serve.Server, in *state.Input, view *state.View, store *inspect.Store, period time.Duration) error {
	moment, err := momentToServe(c, in, view, store)
	if err != nil {
		return err
	}
	objects, err := server.Show(moment)
	if err != nil {
		return problem(err.Error())
	}
	if a.meter != nil {
		a.meter.stop()
	}
	a.notef("serving %s at revision %d, as of %s. Try: kubectl --kubeconfig %s get pods -A",
		text.Count(objects, "object"), moment.Revision, clock.Format(moment.Time), text.Shell(c.String("kubeconfig")))
	doubts, err := doubtsAbout(in, view)
	if err != nil {
		return err
	}
	verdict := "This moment is proved."
	if len(doubts) > 0 {
		verdict = text.Line("This moment is not proved. " + strings.Join(doubts, " "))
		server.Doubt("this moment is not proved; etcdmend serve has said why")
	}
	output := serveOutput{moment.Revision, moment.Time, objects, append([]string{}, doubts...)}
	err = a.renderVerdict(c, output, len(doubts) == 0, func() { a.printf("%s\n", verdict) })
	_ = a.out.Flush() // Run reports the error
	time.Sleep(period)
	return err
}

func momentToServe(c *cli.Context, in *state.Input, view *state.View, store *inspect.Store) (m *serve.Moment, err error) {
	m = &serve.Moment{Store: store, Keys: in.Keys}
	if m.Time, err = timeOf(c, "at"); err != nil {
		return nil, err
	}
	if m.Revision, err = store.Resolve(view.Revision); err != nil {
		return nil, err
	}
	if m.Live, err = store.Keys([]byte("/"), m.Revision); err != nil {
		return nil, err
	}
	prefixes := survey.PrefixesAmong(store, m.Live)
	if m.Roots = prefixes.Roots; c.IsSet("etcd-prefix") {
		m.Roots = prefixes.Only(c.String("etcd-prefix"))
	} else if having := prefixes.Having("kube-system"); len(having) > 1 {
		return nil, usageError(c, "there are several clusters, under %s; choose one with --etcd-prefix", strings.Join(having, " and "))
	}
	return m, nil
}

// doubtsAbout returns sentences on why a view is not proved. A member's own db is verified for that.
func doubtsAbout(in *state.Input, view *state.View) (doubts []string, err error) {
	if in.Undecided != nil {
		doubts = append(doubts, in.Undecided.String())
	}
	if view.IsInDoubt() {
		doubts = slices.Concat(doubts, view.Rebuilt.Unused, view.Rebuilt.Sentences())
	}
	if view.Rebuilt != nil {
		return doubts, nil
	}
	if db := view.Member.Current().Backend.DB; view.Member.Log == nil && !db.HasTrailer {
		doubts = append(doubts, "The db has neither a log nor a hash to be held against.")
	}
	report, err := verify.NewExam(view.Member).Report()
	if err == nil && report.Verdict != verify.OK {
		doubts = append(doubts, "The files do not pass: "+text.Command(append([]string{"verify"}, view.Member.Args()...)...))
	}
	return doubts, err
}
