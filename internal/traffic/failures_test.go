package traffic

import (
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// failureRig gives a tracker readings on a clock of its own.
type failureRig struct {
	t        *testing.T
	failures *Failures
	history  *History
	log      strings.Builder
	now      time.Time
	drops    map[l4.DropReason]uint64
	resets   map[l4.ResetReason]uint64
	// backends holds the counters of b1, b2 and so on.
	backends []l4.BackendStats
}

func newFailureRig(t *testing.T, backends int, edits ...func(*Service)) *failureRig {
	t.Helper()
	r := &failureRig{t: t, history: &History{}, now: time.Now(), drops: map[l4.DropReason]uint64{}, resets: map[l4.ResetReason]uint64{}}
	var web Service
	for port := uint16(1); int(port) <= backends; port++ {
		web.Backends = append(web.Backends, pool.Backend{Name: fmt.Sprint("b", port), Address: loopback(port), EffectiveWeight: pool.WeightScale})
		r.backends = append(r.backends, l4.BackendStats{Service: "web", Address: loopback(port)})
	}
	for _, edit := range edits {
		edit(&web)
	}
	r.failures = NewFailures(slog.New(slog.NewTextHandler(&r.log, nil)), func(name, _ string) Service { return map[string]Service{"web": web}[name] })
	return r
}

// run takes a reading on each tick, and calls the steps before each.
func (r *failureRig) run(length time.Duration, steps ...func()) {
	for range length / pool.Tick {
		for _, step := range steps {
			step()
		}
		stats := l4.Stats{Drops: maps.Clone(r.drops), Resets: maps.Clone(r.resets), Backends: slices.Clone(r.backends)}
		r.now = r.now.Add(pool.Tick)
		previous := r.history
		r.history = previous.Next(stats, l7.Stats{}, r.now)
		r.failures.Observe(previous, r.history)
	}
}

// expect takes each failure as its reason, backends, count and whether it is active.
func (r *failureRig) expect(logLines int, want ...string) {
	r.t.Helper()
	var got []string
	for _, f := range r.failures.List() {
		got = append(got, fmt.Sprintln(f.Reason, f.Backends, f.Count, f.Active))
	}
	if text := strings.TrimSpace(strings.Join(got, "")); text != strings.Join(want, "\n") {
		r.t.Errorf("the failures are:\n%s\nwant %q", text, want)
	}
	if n := strings.Count(r.log.String(), "\n"); n != logLines {
		r.t.Errorf("the log has %d lines, want %d:\n%s", n, logLines, &r.log)
	}
}

func TestAFailureIsShownWhileItLastsAndForAWhileAfter(t *testing.T) {
	r := newFailureRig(t, 1)
	r.run(time.Second)
	r.run(time.Minute, func() { r.drops["table_full"] += 2 })
	r.run(shortestQuiet - pool.Tick)
	r.expect(1, "table_full [] 600 true")
	r.run(pool.Tick)
	r.expect(2, "table_full [] 600 false")
	r.run(failureMemory - pool.Tick)
	r.expect(2, "table_full [] 600 false")
	r.run(pool.Tick)
	r.expect(2)
}

func TestInheritedAndRoutineCountsAreNoFailures(t *testing.T) {
	r := newFailureRig(t, 2)
	r.drops["no_nat_port"], r.backends[0].Refused, r.backends[1].Unanswered = 7, 8, 9
	both := r.backends
	r.backends = both[:1]
	r.run(time.Second)
	r.backends = both // A reload names a backend that has pinned counters.
	r.run(time.Second)
	r.backends[0].Refused = 0 // A reload takes one of the service's listen addresses away.
	r.run(time.Second, func() {
		for _, reason := range []l4.DropReason{"no_flow", "not_allowed", "reset", "too_big", "malformed", "fragment"} {
			r.drops[reason]++
		}
	})
	r.expect(0)
}

func TestScannersAreNoFailureOfTheService(t *testing.T) {
	for reason, wantAlarm := range map[l4.ResetReason]bool{
		"no_sni_route": false, "bad_client_hello": false, "preface_timeout": false, "bad_proxy_header": true, "preface_memory": true,
		"bad_tls_handshake": false, "bad_backend_tls": true,
	} {
		r := newFailureRig(t, 1)
		r.run(time.Second)
		r.run(time.Second, func() { r.resets[reason]++ })
		r.expect(1, string(reason)+" [] 5 true")
		status := admin.Status{Failures: r.failures.List()}.Text(r.now, false)
		if strings.Contains(status, "FAILING") != wantAlarm || strings.Contains(r.log.String(), "traffic is failing") != wantAlarm {
			t.Errorf("after %s, the status and the log say:\n%s\n%s", reason, status, &r.log)
		}
	}
}

func TestAFailureNamesTheBackendsThatStillFail(t *testing.T) {
	r := newFailureRig(t, 3)
	r.run(time.Second)
	r.run(time.Second, func() { r.backends[0].Refused++; r.backends[1].Refused++; r.backends[2].Unanswered++ })
	r.expect(2, "refused [b1 b2] 10 true", "unanswered [b3] 5 true")
	r.run(shortestQuiet, func() { r.backends[1].Refused++ })
	r.expect(3, "refused [b2] 60 true", "unanswered [b3] 5 false")
}

func TestNeitherManyBackendsNorARareClientFloodTheLog(t *testing.T) {
	r := newFailureRig(t, 100)
	r.run(time.Second)
	for range 100 {
		r.run(pool.Tick, func() {
			for i := range r.backends {
				r.backends[i].PortsExhausted++
			}
		})
		r.run(30 * time.Second)
	}
	// It passes after 10 s and after 20 s. From then on the gaps are too short.
	if n := strings.Count(r.log.String(), "\n"); n != 5 || !strings.Contains(r.log.String(), `backends="b1, b2, b3, b4, b5 and 95 more"`) {
		t.Errorf("the log has %d lines, want 5 that each name a few backends:\n%s", n, &r.log)
	}
}

// expectRedispatched checks the first failure, and how often the log says that traffic is failing.
func (r *failureRig) expectRedispatched(want bool, alarms int) {
	r.t.Helper()
	if f := r.failures.List()[0]; f.Redispatched != want {
		r.t.Errorf("redispatched is %t in %+v", !want, f)
	}
	if n := strings.Count(r.log.String(), "traffic is failing"); n != alarms {
		r.t.Errorf("the log says %d times that traffic is failing, want %d:\n%s", n, alarms, &r.log)
	}
}

func TestTrafficIsFailingOnlyWhileNoOtherBackendTakesIt(t *testing.T) {
	r := newFailureRig(t, 2)
	firstRefuses := func() { r.backends[0].Refused++ }
	r.run(time.Second)
	r.run(time.Minute, firstRefuses)
	r.expect(1, "refused [b1] 300 true")
	r.expectRedispatched(true, 0)

	r.run(time.Second, firstRefuses, func() { r.backends[1].Refused++ })
	r.expectRedispatched(false, 1)
	r.run(time.Minute, firstRefuses)
	r.expectRedispatched(true, 1)
}

func TestWhichRefusalsAreRedispatched(t *testing.T) {
	for name, tc := range map[string]struct {
		edit   func(*Service)
		alarms int
	}{
		"nat":                     {func(c *Service) { c.Forward = l4.NAT }, 0},
		"dsr":                     {func(c *Service) { c.Forward = l4.DSR }, 1},
		"ipip":                    {func(c *Service) { c.Forward = l4.IPIP }, 1},
		"udp in the kernel":       {func(c *Service) { c.Protocol = l4.UDP }, 1},
		"udp in userspace":        {func(c *Service) { c.Protocol, c.Hook = l4.UDP, l4.HookUserspace }, 0},
		"the other has no weight": {func(c *Service) { c.Backends[1].EffectiveWeight = 0 }, 1},
		"the other is IPv6":       {func(c *Service) { c.Backends[1].Address = netip.MustParseAddrPort("[::1]:2") }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFailureRig(t, 2, tc.edit)
			r.run(time.Second)
			r.run(time.Second, func() { r.backends[0].Refused++ })
			r.expectRedispatched(tc.alarms == 0, tc.alarms)
		})
	}
}

func TestOnlyAPoolWithAHealthPortIsToldOfIt(t *testing.T) {
	for _, port := range []uint16{0, 8080} {
		r := newFailureRig(t, 1, func(c *Service) { c.Health.Port = port })
		r.run(time.Second)
		r.run(time.Second, func() { r.backends[0].Refused++ })
		if fix := r.failures.List()[0].Fix; strings.Contains(fix, "health.port") != (port != 0) {
			t.Errorf("with health.port %d, the fix is %q", port, fix)
		}
	}
}
