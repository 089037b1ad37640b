package admin

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// phase is what lbd answers up to some second of a wait.
type phase struct {
	until   int
	backend Backend
	lagging bool
	err     error
}

func TestWaitingForADrain(t *testing.T) {
	backend := func(state string, requested bool, connections int) Backend {
		return Backend{Name: "a", State: state, DrainRequested: requested, Traffic: Traffic{Connections: connections}}
	}
	busy, empty, back := backend("draining", true, 2), backend("draining", true, 0), backend("ready", false, 0)
	removed := backend("draining", false, 2)
	removed.Removed = true
	const left, away = "p/a is draining: 2 connections left\n", "lbd does not answer; waiting for it to come back\n"

	for name, c := range map[string]struct {
		phases    []phase
		out, fail string
	}{
		"news and reminders": {[]phase{{until: 15, backend: busy}, {backend: empty}}, left + left + "p/a is drained, after 15s\n", ""},
		"lapsed":             {[]phase{{until: 60, backend: busy}, {backend: back}}, "", "lapsed after 1m0s; p/a is ready, with nothing left"},
		"deleted":            {[]phase{{until: 5, backend: busy}, {backend: back}}, left, "the drain Lease was deleted"},
		"a restart that is slow to read its Leases": {
			[]phase{{until: 1, backend: busy}, {until: 9, err: ErrNotRunning}, {until: 11, backend: back}, {backend: empty}},
			left + away + "p/a is drained, after 11s\n", "",
		},
		"never back": {[]phase{{err: ErrNotRunning}}, "", "gave up on p/a after 2m0s without an answer: lbd is not running"},
		"removed":    {[]phase{{until: 5, backend: removed}, {}}, left + "p/a has left the pool, with nothing open\n", ""},
		"the kernel may still send it work": {
			[]phase{{until: 2, backend: empty, lagging: true}, {backend: empty}}, "the data path lags behind: no room\np/a is drained, after 2s\n", "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var out strings.Builder
				err := Printer{Out: &out}.awaitDrain(t.Context(), script(c.phases), DrainRequest{Pool: "p", Backend: "a", Cluster: true, For: time.Minute})
				if (err != nil) != (c.fail != "") || !strings.Contains(fmt.Sprint(err), c.fail) {
					t.Errorf("error %v, want %q", err, c.fail)
				}
				if c.out != "" && out.String() != c.out {
					t.Errorf("got:\n%swant:\n%s", &out, c.out)
				}
			})
		})
	}
}

func TestAWaitSaysWhenItEndedInResets(t *testing.T) {
	for resetAfter, want := range map[time.Duration]string{4 * time.Second: "after 5s: drainTimeout reset what was left\n", time.Minute: "after 5s\n"} {
		synctest.Test(t, func(t *testing.T) {
			empty := Backend{Name: "a", State: "draining", DrainRequested: true}
			busy := empty
			busy.Connections, busy.ResetAt = 2, time.Now().Add(resetAfter)
			var out strings.Builder
			err := Printer{Out: &out}.awaitDrain(t.Context(), script([]phase{{until: 5, backend: busy}, {backend: empty}}), DrainRequest{Pool: "p", Backend: "a"})
			if err != nil || !strings.HasSuffix(out.String(), want) {
				t.Errorf("got %q and %v, want it to end in %q", &out, err, want)
			}
		})
	}
}

func TestAnAliasCoversAllItsAddresses(t *testing.T) {
	status := Status{Pools: []Pool{{Name: "p", Backends: []Backend{
		{Name: "other", DrainRequested: true, Traffic: Traffic{Connections: 1}},
		{Name: "a-v4", Alias: "a", DrainRequested: true},
		{Name: "a-v6", Alias: "a", DrainRequested: true, Traffic: Traffic{Connections: 2}},
	}}}}
	if b, _ := status.find(DrainRequest{Pool: "p", Backend: "a"}); b.remaining() != "2 connections left" {
		t.Errorf("it has %s", b.remaining())
	}
}

// script stays in its last phase.
func script(phases []phase) func(context.Context) (Status, error) {
	start := time.Now()
	return func(context.Context) (Status, error) {
		for len(phases) > 1 && time.Since(start) >= time.Duration(phases[0].until)*time.Second {
			phases = phases[1:]
		}
		status := Status{Pools: []Pool{{Name: "p", Backends: []Backend{phases[0].backend}}}}
		if phases[0].lagging {
			status.Error = "no room"
		}
		return status, phases[0].err
	}
}
