package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/cluster/live"
	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/listing"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/undelete"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

func (a *app) undeleteCommand() *cli.Command {
	return &cli.Command{
		Name:      "undelete",
		Usage:     "put deleted plain keys back into a running cluster",
		UsageText: "etcdmend undelete --prefix P --endpoint URL [flags] PATH",
		Description: "It puts back the keys of the last deletion, or those of a moment. It never overwrites a key.\n\n" +
			"Example:\n  etcdmend undelete --live --prefix /apisix --endpoint http://127.0.0.1:2379 /var/lib/etcd",
		Flags: momentFlags(append([]cli.Flag{
			&cli.StringFlag{Name: "prefix", Usage: "the keys under `P`"},
			&cli.StringFlag{Name: "endpoint", Usage: "the client `URL` of a running member"},
			boolFlag("without-leases", "also put back, for good, the keys whose lease has ended"),
			boolFlag("other-cluster", "write though the endpoint's cluster has another ID than the files"),
			boolFlag("accept-unproved", "take values that cannot be proved"),
			yesFlag(), dryRunFlag(),
		}, clientFlags()...)...),
		Action: a.withRefusalJSON(a.undelete),
	}
}

type undeleteOutput struct {
	Revision int64          `json:"revision"`
	Keys     []undeletedKey `json:"keys"`
	// Earlier counts the deletions that are left out.
	Earlier int  `json:"earlier_deletions"`
	Applied bool `json:"applied"`
}

type undeletedKey struct {
	Key  listing.String `json:"key"`
	Fate undelete.Fate  `json:"fate"`
}

// undeletion is one run.
type undeletion struct {
	*app
	c       *cli.Context
	cluster *live.Peer
	// existing are the cluster's keys under the prefix.
	existing []string
	// deletion is nil if a moment was given.
	deletion *undelete.Deletion
	// survivors are the keys that it left.
	survivors map[string]bool
}

func (a *app) undelete(c *cli.Context) error {
	if !c.IsSet("prefix") || c.String("endpoint") == "" {
		return usageError(c, "give --prefix and --endpoint")
	}
	path, files, err := a.onePath(c)
	if err != nil {
		return err
	}
	access, err := a.accessOf(c, []string{c.String("endpoint")})
	if err != nil {
		return err
	}
	u, names := &undeletion{app: a, c: c}, usualMoment
	if u.cluster, err = live.Dial(c.Context, c.String("endpoint"), access); err != nil {
		return err
	}
	defer u.cluster.Close()
	names.readsHistory = !names.isSet(c)
	return a.withInput(c, path, files, names, u.run)
}

func (u *undeletion) run(in *state.Input) error {
	view, err := u.cluster.View(u.c.Context)
	if err != nil {
		return err
	}
	if why := whyOfOtherCluster(in.Member, view); why != "" && !u.c.Bool("other-cluster") {
		return refusal.New(refusal.OtherCluster, "%s. If that is meant, as after a restore, pass --other-cluster", why)
	}
	if u.existing, err = u.cluster.Keys(u.c.Context, u.c.String("prefix")); err != nil {
		return err
	}
	if !usualMoment.isSet(u.c) {
		if err := u.findDeletion(in); err != nil {
			return err
		}
	}
	return u.withProvedKeys(in, u.putBack)
}

// whyOfOtherCluster goes by the members for a backup, which has no cluster ID.
func whyOfOtherCluster(m *datadir.Member, endpoint *cluster.View) string {
	own, roster := m.ClusterID(), m.Current().Backend.Roster
	isShared := func(member snapdb.Member) bool { return roster.Has(member.ID) }
	switch {
	case own != 0 && own != *endpoint.ClusterID:
		return fmt.Sprintf("the files are of cluster %s, and the endpoint is of cluster %s", own, *endpoint.ClusterID)
	case own == 0 && !slices.ContainsFunc(endpoint.Members, isShared):
		return "the files have no member in common with the endpoint's cluster"
	}
	return ""
}

// findDeletion takes its keys from the states around it, as a history may not name all that a range had.
func (u *undeletion) findDeletion(in *state.Input) error {
	deletion, gaps, err := undelete.LastDeletion(in, u.c.String("prefix"))
	if err != nil {
		return err
	}
	lastKeys := fmt.Sprintf(". To put back the keys that they end with, pass --rev %d", gaps.Reached)
	if damage := u.reportHistoryGaps(in.Member, gaps); deletion == nil {
		return errors.Join(damage, problem("the files show no deletion under that prefix"+lastKeys))
	}
	u.deletion, u.survivors, in.Moment = deletion, map[string]bool{}, deletion.After
	defer func() { in.Moment = deletion.Before }()
	return u.withProvedKeys(in, func(_ *inspect.Store, _ int64, keys []*inspect.Key) error {
		for _, key := range keys {
			u.survivors[key.Name] = true
		}
		if count := deletion.Unseen(keys, u.existing); count > 0 {
			return problem("the files end before the last deletion, as the cluster lacks " + text.Count(count, "key") + " of theirs" + lastKeys)
		}
		return nil
	})
}

// withProvedKeys gives use those under the prefix, at the input's moment.
func (u *undeletion) withProvedKeys(in *state.Input, use func(store *inspect.Store, revision int64, keys []*inspect.Key) error) (err error) {
	view, err := in.View()
	if err != nil {
		return withInputAdvice(err)
	}
	defer func() { err = errors.Join(err, view.Close()) }()
	doubts, err := doubtsAbout(in, view)
	if err != nil {
		return err
	}
	if len(doubts) > 0 && !u.c.Bool("accept-unproved") {
		return refusal.New(refusal.Unproved, "that moment is not proved, so nothing was written. %s To take it on your word, pass --accept-unproved", strings.Join(doubts, " "))
	}
	store, err := inspect.Open(view.Member)
	if err != nil {
		return err
	}
	revision, err := store.Resolve(view.Revision)
	if err != nil {
		return problem(err.Error())
	}
	keys, err := store.Keys([]byte(u.c.String("prefix")), revision)
	if err != nil {
		return err
	}
	return errors.Join(use(store, revision, keys), u.reportSkippedStore(view.Member, store))
}

func (u *undeletion) putBack(store *inspect.Store, revision int64, keys []*inspect.Key) error {
	c := u.c
	keys = slices.DeleteFunc(keys, func(key *inspect.Key) bool { return u.survivors[key.Name] })
	if len(keys) == 0 {
		return problem("there is no key to put back from that moment; `etcdmend history --summary` shows the --rev to give")
	}
	steps, err := undelete.Plan(c.Context, store, keys, u.existing, u.cluster, c.Bool("without-leases"))
	if errors.Is(err, undelete.ErrKubernetes) {
		return problem(err.Error())
	} else if err != nil {
		return err
	}
	output, show := undeleteOutput{Revision: revision}, func(to *app) { to.printUndeletion(revision, u.deletion, steps) }
	if c.Bool("dry-run") || countWrites(steps) == 0 {
		u.tell(c, show)
	} else if ok, err := u.confirm(c, "Put these keys back?", show); !ok {
		return cmp.Or(err, refusal.New(refusal.NotConfirmed, "not confirmed, so nothing was written"))
	} else if err := undelete.Apply(c.Context, store, steps, u.cluster); err != nil {
		return err
	} else {
		output.Applied = true
	}
	var refused error
	for _, step := range steps {
		if output.Keys = append(output.Keys, undeletedKey{listing.String(step.Name), step.Fate}); step.Refusal != nil {
			u.notef("%s is not back: %v", text.Word(step.Name), step.Refusal)
			refused = errReported
		}
	}
	if u.deletion != nil {
		output.Earlier = u.deletion.Earlier
	}
	return errors.Join(refused, u.render(c, output, func() {
		if output.Applied {
			u.printf("Put back %s.\n", text.Count(countWrites(steps), "key"))
		} else {
			u.printf("Nothing was written.\n")
		}
	}))
}

func countWrites(steps []undelete.Step) int {
	return len(slices.DeleteFunc(slices.Clone(steps), func(step undelete.Step) bool { return !step.Fate.Writes() }))
}

var fateWords = []struct {
	fate  undelete.Fate
	words string
}{
	{undelete.Put, "to put back"},
	{undelete.PutWithLease, "to put back with the same lease, which still lasts"},
	{undelete.PutWithoutLease, "to put back for good, as the lease has ended"},
	{undelete.Exists, "to leave as the cluster now has it"},
	{undelete.LeaseEnded, "to leave out, as the lease has ended; --without-leases changes that"},
}

func (a *app) printUndeletion(revision int64, deletion *undelete.Deletion, steps []undelete.Step) {
	const mostShown = 10
	if deletion == nil {
		a.printf("The keys of revision %d:\n", revision)
	} else {
		a.printf("The keys of the last deletion, as they were at revision %d:\n", revision)
	}
	for _, f := range fateWords {
		those := slices.DeleteFunc(slices.Clone(steps), func(step undelete.Step) bool { return step.Fate != f.fate })
		if len(those) > 0 {
			a.printf("  %s %s\n", text.Count(len(those), "key"), f.words)
		}
		for _, step := range those[:min(len(those), mostShown)] {
			a.printf("    %s\n", text.Word(step.Name))
		}
		if len(those) > mostShown {
			a.printf("    and %d more, which -w json lists\n", len(those)-mostShown)
		}
	}
	if deletion != nil && deletion.Earlier > 0 {
		a.printf("Left out: %s before that. `etcdmend history --summary` shows the --rev to give for more.\n", text.Count(deletion.Earlier, "deletion"))
	}
}
