package pool_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/lbd/lbd/internal/pool"
)

// newLeaseRig has healthy members a, b and so on, each with a Lease of its name.
func newLeaseRig(members int, staleAfter time.Duration) *rig {
	r := newRig(members)
	r.policy, r.listed = pool.Policy{DrainTimeout: 5 * time.Second, StaleAfter: staleAfter}, true
	for i := range r.members {
		r.members[i].Name = string(rune('a' + i))
		r.leases = append(r.leases, pool.Lease{Name: r.members[i].Name})
	}
	r.decide()
	return r
}

// renew creates the Lease if need be. The holder's clock runs backwards.
func (r *rig) renew(name string) {
	i := slices.IndexFunc(r.leases, func(l pool.Lease) bool { return l.Name == name })
	if i < 0 {
		i, r.leases = len(r.leases), append(r.leases, pool.Lease{Name: name})
	}
	r.leases[i].RenewTime = epoch.Add(epoch.Sub(r.now))
}

// beat runs rounds such as "abc*3 .*9 -a". Each lets a second pass, and then renews
// the Leases that it names, or after "-" deletes one. A round of "pause" or "restart"
// misses a minute, and "nap" just over a second. "unlisted" and "listed" say whether
// lbd has a list.
func (r *rig) beat(rounds string) {
	for round := range strings.FieldsSeq(rounds) {
		names, count, _ := strings.Cut(round, "*")
		times := 1
		_, _ = fmt.Sscan(count, &times)
		for range times {
			switch gone, deleted := strings.CutPrefix(names, "-"); {
			case interruptions[names] != nil:
				interruptions[names](r, time.Minute)
			case names == "nap":
				r.pause(1200 * time.Millisecond)
			case strings.HasSuffix(names, "listed"):
				r.listed = names == "listed"
			case deleted:
				r.leases = slices.DeleteFunc(r.leases, func(l pool.Lease) bool { return l.Name == gone })
			default:
				r.wait(time.Second)
				for _, name := range strings.Trim(names, ".") {
					r.renew(string(name))
				}
			}
			r.decide()
		}
	}
}

// verdicts spells each member's Lease: f is fresh, s is stale and a dot is no opinion.
func (r *rig) verdicts() (letters string) {
	for _, b := range r.snapshot.Backends {
		letters += (string(b.Lease) + ".")[:1]
	}
	return letters
}

func TestLeaseVerdicts(t *testing.T) {
	second := func(r *rig) { r.leases = append(r.leases, pool.Lease{Name: "x", Hostname: "a"}) }
	for name, tc := range map[string]struct {
		edit func(*rig)
		// script is rounds, each set followed by "=" and the verdicts that it must leave.
		script string
	}{
		"stale on time, and back on renewal": {nil, "abc*3 bc*5=fff bc=sff bc*60=sff abc=fff"},
		"one witness is enough":              {nil, "abc*3 c*6=ssf"},
		"never renewed":                      {nil, "bc*5=fff bc=sff"},
		"nobody renews":                      {nil, ".*60=fff"},
		"outage begins":                      {nil, "abc*3 bc*5 .=fff .*60=fff"},
		"outage ends one by one":             {nil, "abc*3 .*12 c=fff c*3 bc*2=fff abc=fff"},
		"outage gives a whole staleAfter":    {nil, "abc*3 bc*5 .*12 bc*6=fff bc=sff"},
		"short outage":                       {nil, "abc*3 .*4 bc*6=fff bc=sff"},
		"late witness":                       {nil, "abc*3 bc*4 . bc=fff bc=sff"},
		"outage ends a verdict":              {nil, "abc*3 bc*20=sff .*6=sff .=fff bc*6=fff bc=sff"},
		"relist repeats old objects":         {nil, "abc*3 bc*6=sff unlisted . listed=sff bc=sff"},
		"relist is no witness":               {nil, "abc*3 unlisted .*20 listed .*20=fff"},
		"paused":                             {nil, "abc*3 bc*5 pause bc*6=fff bc=sff"},
		"paused briefly":                     {nil, "abc*3 bc*4 nap bc*5=fff bc=sff"},
		"outage before the period is known":  {nil, "a bc .*4 bc=fff"},
		"paused while stale":                 {nil, "abc*3 bc*6 pause=sff . bc*20=sff"},
		"deleted":                            {nil, "abc -a=sff bc*60=sff abc=fff"},
		"deleted before any renewal":         {nil, "-a=sff"},
		"deleted, and then an outage":        {nil, "abc*3 -a .*7=.ff bc*6=.ff bc=sff"},
		"all deleted":                        {nil, "abc -a -b -c=sss .*7=..."},
		"freshest of two counts":             {second, "bcx*20=fff bc*6=sff abc=fff"},
		"one of two deleted":                 {second, "abcx*3 -a=fff bcx*20=fff -x=sff"},
		"the live one of two deleted":        {second, "abc*20 -a=sff"},
		"its own second Lease is no witness": {second, "ax*20 x*20=fss .*7 a*20=fss"},
		"a stranger is no witness":           {nil, "abc z*20=fff"},
		"restart keeps stale":                {nil, "abc*3 bc*6 unlisted restart=s.. . listed=sff bc*60=sff abc=fff"},
		"restart keeps deleted":              {nil, "abc -a restart bc*60=sff abc=fff"},
		"restart into an outage":             {nil, "abc*3 bc*6 unlisted restart .*6=s.. .=..."},
		"restart gives a whole staleAfter":   {nil, "abc*3 bc*5 restart bc*5=fff bc=sff"},
		"shorter duration":                   {func(r *rig) { r.leases[0].Duration = 3 * time.Second }, "abc*3 bc*2=fff bc=sff"},
		"longer duration":                    {func(r *rig) { r.leases[0].Duration = time.Hour }, "abc*3 bc*6=sff"},
		"by holder":                          {func(r *rig) { r.leases[0] = pool.Lease{Name: "x", Holder: "a"} }, "bcx*9=fff bc*6=sff"},
		"by alias":                           {func(r *rig) { r.members[0].Name, r.members[0].Alias = "a@6", "a" }, "abc bc*6=sff"},
		"no Lease":                           {func(r *rig) { r.members[0].Name = "other" }, "bc*60=.ff"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newLeaseRig(3, 6*time.Second)
			if tc.edit != nil {
				r.snapshot = pool.Snapshot{}
				tc.edit(r)
				r.decide()
			}
			for i, step := range strings.Fields(tc.script) {
				round, want, _ := strings.Cut(step, "=")
				r.beat(round)
				got := r.verdicts()
				if want != "" && got != want {
					t.Fatalf("after step %d, %s: %s", i, step, got)
				}
				if count := (pool.LeaseCount{Fresh: strings.Count(got, "f"), Stale: strings.Count(got, "s")}); r.snapshot.Leases != count {
					t.Fatalf("%s is counted as %+v", got, r.snapshot.Leases)
				}
				for j, b := range r.snapshot.Backends {
					if (b.State == pool.Ready) == (got[j] == 's') {
						t.Fatalf("after step %d: %+v", i, b)
					}
				}
			}
		})
	}
}

func TestAReloadIsNoDeletion(t *testing.T) {
	for name, edit := range map[string]func(*rig){
		"another selector": func(r *rig) { r.policy.LeaseSource, r.leases = "other", nil },
		"no selector":      func(r *rig) { r.policy.StaleAfter, r.listed = 0, false },
		"other names":      func(r *rig) { r.members[0].Name, r.members[1].Name, r.members[2].Name = "x", "y", "z" },
	} {
		r := newLeaseRig(3, 6*time.Second)
		r.beat("abc bc*9")
		edit(r)
		if r.decide(); r.verdicts() != "..." || r.states() != "ready ready ready" {
			t.Errorf("%s: %s, %s", name, r.verdicts(), r.states())
		}
	}
}

func TestWhatHoldsABackendOut(t *testing.T) {
	stale := func(r *rig) { r.beat("-a") }
	requested := func(r *rig) { r.members[0].DrainRequest = "asked" }
	listed := func(l pool.Listing) func(*rig) { return func(r *rig) { r.members[0].Listing = l } }
	for name, tc := range map[string]struct {
		edit           func(*rig)
		probes, states string
		leaving        bool
	}{
		"a stale Lease starts no clock":         {stale, "PPP*30", "draining ready ready", false},
		"with failing probes it runs":           {stale, "FPP*30", "expired ready ready", false},
		"and passing ones end it":               {stale, "FPP*15 PPP*2 FPP*15", "draining ready ready", false},
		"fail-open takes stale alone first":     {stale, "PFF", "open draining draining", false},
		"but not stale and failing":             {stale, "FFF", "open open open", false},
		"a request runs the clock":              {requested, "PPP*21", "expired ready ready", true},
		"fail-open never takes a request":       {requested, "PFF", "draining open open", true},
		"even if nobody is left":                {requested, "PRR", "draining draining draining", true},
		"terminating":                           {listed(pool.ListedServing), "PPP*21", "expired ready ready", true},
		"fail-open takes one that still serves": {listed(pool.ListedServing), "PRR", "open draining draining", false},
		"but not one that has stopped":          {listed(pool.ListedTerminating), "PRR", "draining draining draining", true},
		"nor one that is unready":               {listed(pool.ListedUnready), "PRR", "draining draining draining", false},
		"shutting down":                         {func(*rig) {}, "XPP BPP", "draining ready ready", true},
		"refusing":                              {func(*rig) {}, "RPP", "draining ready ready", true},
		"starting again":                        {func(*rig) {}, "RPP FPP", "draining ready ready", false},
		"removed":                               {func(r *rig) { r.members[0].Removed = true }, "PPP", "draining ready ready", true},
		"weight 0":                              {func(r *rig) { r.members[0].Weight = 0 }, "PPP", "draining ready ready", false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newLeaseRig(3, time.Hour)
			r.policy, r.policy.StaleAfter = defaults, time.Hour
			r.play("PPP")
			tc.edit(r)
			r.decide()
			r.play(tc.probes)
			if b := r.snapshot.Backends[0]; r.states() != tc.states || b.Leaving != tc.leaving {
				t.Errorf("%s, and leaving is %v; want %s, %v", r.states(), b.Leaving, tc.states, tc.leaving)
			}
		})
	}
}

func TestARestartKnowsThatOnlyALeaseHeldItOut(t *testing.T) {
	r := newLeaseRig(2, time.Hour)
	r.policy, r.policy.StaleAfter = defaults, time.Hour
	r.play("PP")
	r.beat("-a")
	before := r.snapshot.Backends[0].Record
	r.restart(time.Minute)
	if b := r.snapshot.Backends[0]; b.Record != before || !b.ResetAt.IsZero() {
		t.Errorf("came back as %+v, was %+v", b, before)
	}
}

const leaseStep = 50 * time.Millisecond

// holders renew their Leases at one period, each in its own phase.
type holders struct {
	*rig
	period time.Duration
	due    []time.Time
	dead   int // which has stopped; -1 for none
}

// drawHolders goes down to the least staleAfter, and up to a period just below it.
func drawHolders(t *rapid.T) *holders {
	steps := rapid.SampledFrom([]int{40, 41, 60, 120}).Draw(t, "staleAfter")
	period := rapid.OneOf(rapid.IntRange(2, steps-1), rapid.IntRange(steps-4, steps-1)).Draw(t, "period")
	h := &holders{rig: newLeaseRig(rapid.IntRange(2, 4).Draw(t, "members"), time.Duration(steps)*leaseStep), period: time.Duration(period) * leaseStep, dead: -1}
	h.rephase(t)
	return h
}

// rephase has each renew at some time within a period from now.
func (h *holders) rephase(t *rapid.T) {
	h.due = nil
	for range h.members {
		h.due = append(h.due, h.now.Add(h.draw(t, leaseStep, h.period)))
	}
}

func (h *holders) draw(t *rapid.T, least, most time.Duration) time.Duration {
	return time.Duration(rapid.Int64Range(int64(least/leaseStep), int64(most/leaseStep)).Draw(t, "steps")) * leaseStep
}

// run fails if a live holder's Lease is ever stale. Unless heard, lbd sees no renewal.
func (h *holders) run(t *rapid.T, d time.Duration, heard bool) {
	for range d / leaseStep {
		h.now = h.now.Add(leaseStep)
		for i, m := range h.members {
			if heard && i != h.dead && !h.now.Before(h.due[i]) {
				h.renew(m.Name)
				h.due[i] = h.now.Add(h.period)
			}
		}
		h.decide()
		for i, b := range h.snapshot.Backends {
			if i != h.dead && b.State != pool.Ready {
				t.Fatalf("at %v: %+v", h.now.Sub(epoch), b)
			}
		}
	}
}

func TestNoOutageDrainsAnything(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := drawHolders(t)
		staleAfter := h.policy.StaleAfter
		// The first comes before lbd need know the period. Between the others, it learns it again.
		for _, calm := range []time.Duration{h.period, 2 * h.period, 2 * h.period, 2 * h.period} {
			h.run(t, h.draw(t, calm, 3*staleAfter), true)
			// With no room for a second try, a brief outage is a missed renewal like any other.
			shortest := staleAfter + leaseStep
			if 3*h.period <= staleAfter {
				shortest = leaseStep
			}
			outage := h.draw(t, shortest, 3*staleAfter)
			switch rapid.SampledFrom([]string{"outage", "stuck watch", "pause", "restart"}).Draw(t, "kind") {
			case "outage":
				h.run(t, outage, false)
				h.rephase(t)
			case "stuck watch": // what is overdue comes all at once
				h.run(t, outage, false)
			case "pause":
				h.pause(outage)
				h.rephase(t)
			default:
				h.restart(outage)
				h.rephase(t)
			}
		}
		h.run(t, 3*staleAfter, true)
	})
}

func TestADeadHolderIsFoundWithinAPeriodOfStaleAfter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := drawHolders(t)
		h.run(t, h.draw(t, 3*h.period, 3*h.policy.StaleAfter), true)
		h.dead = 0
		staleAt := h.due[0].Add(h.policy.StaleAfter - h.period)
		if h.run(t, staleAt.Sub(h.now)-leaseStep, true); h.verdicts()[0] != 'f' {
			t.Fatal("stale too soon")
		}
		h.run(t, h.period, true)
		for range 2 * h.policy.DrainTimeout / leaseStep {
			if b := h.snapshot.Backends[0]; !b.LeaseOnly || b.EffectiveWeight > 0 || b.Expired || !b.ResetAt.IsZero() {
				t.Fatalf("at %v: %+v", h.now.Sub(staleAt), b)
			}
			h.run(t, leaseStep, true)
		}
	})
}
