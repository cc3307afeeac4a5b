package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/verify"
)

// outcome is what comparing two members in one respect shows. Its zero value means that they agree.
type outcome struct {
	difference string
	index      uint64
	// unknown says why they could not be compared, and remedy how they can be.
	unknown, remedy string
	// partly is set with unknown if they agree in all that sound members must have alike, as far as both show it.
	partly bool
	// isSuspect is set with unknown for a mismatch that may be a fault. No third member can explain it.
	isSuspect bool
}

var needsDigests = outcome{
	unknown: "a report was saved without digests",
	remedy:  "To compare them, save it again with `etcdmend inspect --digests -w json`.",
}

func (o outcome) agrees() bool { return o.difference == "" && (o.unknown == "" || o.partly) }

// weight orders outcomes by how much they matter.
func (o outcome) weight() int {
	switch {
	case o.difference != "":
		return 3
	case !o.agrees():
		return 2
	case o.partly:
		return 1
	}
	return 0
}

type pair struct{ a, b *View }

// pairOutcome is an outcome with the members that it is about.
type pairOutcome struct {
	pair
	outcome
}

// aspect is one respect in which members must agree.
type aspect struct {
	id      verify.ID
	noun    string
	views   []*View
	compare func(pair) (outcome, error)
}

// gap is a comparison that could not be made, in one or more respects.
type gap struct {
	pairOutcome
	nouns []string
	pairs int
	// isOpen is set unless comparisons with other members make up for it.
	isOpen bool
}

func (j *judge) compareAll(ctx context.Context) error {
	if err := addDigests(j.all); err != nil {
		return err
	}
	// A damaged db may differ for that reason alone, but a changed key is damage of its own.
	changedData := []verify.ID{verify.DBBadHistory, verify.DBOrphanLease, verify.DBValueDiffers, verify.DBRowDiffers, verify.DBWriteMissing, verify.DBWriteUnlogged}
	isOtherDamage := func(f verify.Finding) bool { return !slices.Contains(changedData, f.ID) }
	views := slices.Concat(j.sound, where(j.repeats, (*View).sound), where(j.own, func(v *View) bool { return !v.sound() && !slices.ContainsFunc(v.damage(), isOtherDamage) }))
	onDisk := where(views, func(v *View) bool { return v.Live == nil })
	for _, a := range []aspect{
		{LogsDiverge, "committed entries", views, compareLogs},
		{AuthDiverges, "users and roles", onDisk, func(p pair) (outcome, error) { return compareAuth(p, onDisk), nil }},
		{LeasesDiverge, "leases", onDisk, compareLeases},
		{AlarmsDiverge, "alarms", onDisk, compareAlarms},
		listed(LeasesDiverge, "leases", views, func(s *Status) *Listing { return s.Leases }),
		listed(AuthDiverges, "users and roles", views, func(s *Status) *Listing { return s.Accounts }),
		{KeysDiverge, "coming writes", onDisk, j.compareCatchUp},
		{KeysDiverge, "histories", onDisk, compareCompactions},
		{KeysDiverge, "keys", views, func(p pair) (outcome, error) { return compareKeys(ctx, p) }},
	} {
		if err := j.compare(a); err != nil {
			return err
		}
	}
	j.reportGaps()
	return ctx.Err()
}

// compare holds every pair of members against each other in one respect.
func (j *judge) compare(a aspect) error {
	var differing, uncompared []pairOutcome
	var agreeing []pair
	for i, first := range a.views {
		for _, second := range a.views[i+1:] {
			p := pair{first, second}
			o, err := a.compare(p)
			if err != nil {
				return err
			}
			switch {
			case o.difference != "":
				differing = append(differing, pairOutcome{p, o})
			case o.agrees():
				agreeing = append(agreeing, p)
			}
			if o.unknown != "" {
				uncompared = append(uncompared, pairOutcome{p, o})
			}
		}
	}
	if len(differing) > 0 {
		j.reportDifference(a, differing, len(agreeing) > 0)
	}
	if len(uncompared) == 0 {
		return nil
	}
	g := gap{pairOutcome: uncompared[len(uncompared)-1], nouns: []string{a.noun}, pairs: len(uncompared)}
	// A log matters only for the data that it leads to, and that is compared on its own.
	open := slices.IndexFunc(uncompared, func(u pairOutcome) bool { return u.isSuspect || !isLinked(u.pair, agreeing) })
	if open >= 0 && a.id != LogsDiverge {
		g.pairOutcome, g.isOpen = uncompared[open], true
	}
	j.addGap(g)
	return nil
}

// isLinked reports whether a chain of agreeing pairs joins two members.
func isLinked(p pair, agreeing []pair) bool {
	reached := map[*View]bool{p.a: true}
	for range agreeing {
		for _, link := range agreeing {
			if reached[link.a] || reached[link.b] {
				reached[link.a], reached[link.b] = true, true
			}
		}
	}
	return reached[p.b]
}

// reportDifference reports the first. If A differs from both B and C, and those two agree, it
// names A as the odd one out. That is only a majority: B and C may be the wrong ones.
func (j *judge) reportDifference(a aspect, differing []pairOutcome, othersAgree bool) {
	first := differing[0]
	verdict := "With no majority either way, the files do not say which is right."
	remedy := "Run `etcdmend verify` on each. Keep one, and replace the other."
	for _, v := range []*View{first.a, first.b} {
		isInEach := !slices.ContainsFunc(differing, func(d pairOutcome) bool { return d.a != v && d.b != v })
		if len(differing) > 1 && isInEach && othersAgree {
			j.odd = append(j.odd, v)
			verdict = fmt.Sprintf("The odd one out is %s.", v.label())
			remedy = fmt.Sprintf("Stop it, and replace member %s with `etcdmend member replace`.", v.id())
		}
	}
	if first.a.id() == first.b.id() {
		verdict = "They are two histories of one member, as when hosts with the same flags have each begun a cluster."
		remedy = "Decide which to keep, and do not start the other."
	}
	if len(j.odd) == 0 {
		j.odd = []*View{first.a, first.b}
	}
	j.diverge(a.id, remedy, "The %s of %s and %s differ: %s. %s", a.noun, first.a.label(), first.b.label(), first.difference, verdict)
	j.findings[len(j.findings)-1].Index = first.index
}

// addGap joins gaps of one cause, so that it is said once.
func (j *judge) addGap(g gap) {
	i := slices.IndexFunc(j.gaps, func(other gap) bool { return other.outcome == g.outcome })
	if i < 0 {
		j.gaps = append(j.gaps, g)
		return
	}
	j.gaps[i].nouns = append(j.gaps[i].nouns, g.nouns...)
	j.gaps[i].isOpen = j.gaps[i].isOpen || g.isOpen
}

func (j *judge) reportGaps() {
	for _, g := range j.gaps {
		severity, remedy := verify.Info, nothingToDo
		if g.isOpen {
			severity, remedy = verify.Warning, cmp.Or(g.remedy, letItRun)
			j.lower(Unproved)
		}
		j.add(severity, NotCompared, remedy, "Could not compare the %s of %s and %s: %s.", strings.Join(g.nouns, ", "), g.a.label(), g.b.label(), g.unknown)
		if g.pairs > 1 {
			j.findings[len(j.findings)-1].Count = g.pairs
		}
	}
}
