package test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

// disturb strikes one backend at a time, with each kind of fault at least once, for about
// that long. Meanwhile, on a clock of its own, lbd is reloaded. With replace it is also
// handed over on that clock, and its restart is one of the faults.
func (s *soak) disturb(length time.Duration, replace bool) {
	s.t.Helper()
	random, lbdsRandom := s.newRandom(), s.newRandom()
	ctx, stop := context.WithCancel(s.t.Context())
	var changing sync.WaitGroup
	defer changing.Wait()
	defer stop()
	changing.Go(func() {
		if err := s.keepChanging(ctx, lbdsRandom, replace); err != nil {
			s.t.Error(err)
		}
	})

	faults := []func(string, *rand.Rand){s.restart, s.freeze, s.pause, s.flap}
	if replace {
		faults = append(faults, func(string, *rand.Rand) { s.restartLBD() })
	}
	for i, began := 0, time.Now(); (i < len(faults) || time.Since(began) < length) && !s.t.Failed(); i++ {
		if i%len(faults) == 0 {
			random.Shuffle(len(faults), func(a, b int) { faults[a], faults[b] = faults[b], faults[a] })
		}
		// By then a process that has handed over has seen the last victim return too.
		time.Sleep(probeInterval + soakUpTo(random, probeInterval))
		victim := soakVictims[random.IntN(len(soakVictims))]
		faults[i%len(faults)](victim, random)
		s.awaitEverywhere(victim, ready)
	}
}

// restart is graceful: the backend fails its probes, and serves until it is unused.
func (s *soak) restart(name string, _ *rand.Rand) {
	s.note("restart %s", name)
	process := s.processes[name]
	s.setProbes(name, false)
	s.awaitEverywhere(name, draining)
	check(s.t, process.Signal(syscall.SIGTERM))
	select {
	case <-process.Done():
		check(s.t, process.Wait())
	case <-time.After(2 * patience):
		s.t.Fatalf("%s is draining, yet it is still in use", name)
	}
	s.startBackend(name)
}

// restartLBD starts the next process as soon as the last has gone, as systemd does.
func (s *soak) restartLBD() {
	s.restarting.Lock()
	defer s.restarting.Unlock()
	s.note("restart lbd")
	signalled := time.Now()
	if n := len(s.successors); n == 0 {
		check(s.t, s.lbd.Signal(syscall.SIGTERM))
		s.awaitCleanExit()
	} else {
		check(s.t, s.successors[n-1].Signal(syscall.SIGTERM))
		eventually.Succeeds(s.t, patience, s.successors[n-1].hasExited) // well before shutdownTimeout
	}
	closed := s.lastClosedListeners()
	check(s.t, s.follow(s.launchLBD().Pid))
	eventually.Succeeds(s.t, patience, func() error {
		_, err := s.get("/readyz")
		return err
	})
	s.restarts = append(s.restarts, soakRestart{signalled, closed, time.Now()})
	s.note("lbd closed its listeners after %v, and the next was ready %v later", ms(closed.Sub(signalled)), ms(time.Since(closed)))
}

const soakClosingListeners = `msg="closing the listeners"`

// lastClosedListeners reads the time from lbd's log.
func (s *soak) lastClosedListeners() time.Time {
	s.t.Helper()
	text, err := os.ReadFile(s.log)
	check(s.t, err)
	found := regexp.MustCompile(`time=(\S+) level=INFO `+soakClosingListeners).FindAllSubmatch(text, -1)
	if len(found) <= len(s.restarts) {
		s.t.Fatal("lbd exited without closing its listeners in good order")
	}
	at, err := time.Parse(time.RFC3339, string(found[len(found)-1][1]))
	check(s.t, err)
	return at
}

// freeze lasts until lbd has found the backend down.
func (s *soak) freeze(name string, random *rand.Rand) {
	s.note("freeze %s", name)
	s.freezes = append(s.freezes, s.stopDuring(name, func() {
		s.awaitDown(name)
		time.Sleep(soakUpTo(random, time.Second))
	}))
}

// awaitDown lets no connection begin at L4 as the resets draw near. One that was reset
// before its first byte would leave no record of which backend it had.
func (s *soak) awaitDown(name string) {
	s.t.Helper()
	time.Sleep(downAfter / 3)
	s.dialling.Lock()
	defer s.dialling.Unlock()
	s.awaitEverywhere(name, down)
}

// pause is a freeze too short to cost a request, unless a busy machine stretches it.
func (s *soak) pause(name string, random *rand.Rand) {
	s.note("pause %s", name)
	stop := s.stopDuring(name, func() { time.Sleep(soakUpTo(random, time.Second)) })
	if length := stop.until.Sub(stop.from); length > downAfter-2*probeInterval {
		s.note("that took %v, and counts as a freeze", ms(length))
		s.freezes = append(s.freezes, stop)
	}
}

func (s *soak) stopDuring(name string, wait func()) soakFreeze {
	from := time.Now()
	check(s.t, s.processes[name].Signal(syscall.SIGSTOP))
	wait()
	check(s.t, s.processes[name].Signal(syscall.SIGCONT))
	return soakFreeze{name, from, time.Now()}
}

func (s *soak) flap(name string, random *rand.Rand) {
	s.note("flap %s", name)
	for range 3 {
		s.setProbes(name, false)
		s.awaitEverywhere(name, draining)
		s.setProbes(name, true)
		time.Sleep(soakUpTo(random, 3*probeInterval))
	}
}

// setProbes waits for the effect, since signals keep no order.
func (s *soak) setProbes(name string, pass bool) {
	s.t.Helper()
	signal := soakFailProbes
	if pass {
		signal = soakPassProbes
	}
	check(s.t, s.processes[name].Signal(signal))
	eventually.Succeeds(s.t, patience, func() error {
		if passes := s.passesProbes(name) == nil; passes != pass {
			return fmt.Errorf("%s has not obeyed %v", name, signal)
		}
		return nil
	})
}

// keepChanging makes its first round of changes even if ctx has ended.
func (s *soak) keepChanging(ctx context.Context, random *rand.Rand, handovers bool) error {
	const round = 4
	for i := 0; i < round || ctx.Err() == nil; i++ {
		time.Sleep(soakUpTo(random, 3*time.Second))
		settings := randomSoakSettings(random)
		change := s.reloadWith
		if handovers && i%round == 1 {
			change = s.handOverWith
		}
		s.restarting.RLock()
		err := change(settings)
		s.restarting.RUnlock()
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *soak) save(settings soakSettings) error {
	c := s.config
	c.body = settings.yaml(c.members)
	return os.WriteFile(filepath.Join(s.dir, configName), c.yaml(), 0o644)
}

func (s *soak) reloadWith(settings soakSettings) error {
	s.note("reload with %+v", settings)
	if err := s.save(settings); err != nil {
		return err
	}
	return s.admin.Reload(s.t.Context())
}

func (s *soak) handOverWith(settings soakSettings) error {
	s.note("hand over with %+v", settings)
	if err := s.save(settings); err != nil {
		return err
	}
	done, err := s.admin.Handover(s.t.Context(), admin.HandoverRequest{})
	if err != nil {
		return err
	}
	s.note("process %d has taken over", done.To)
	return s.follow(done.To)
}

// follow takes note of the process that serves from now on.
func (s *soak) follow(pid int) (err error) {
	next := &successor{}
	if next.Process, err = os.FindProcess(pid); err != nil {
		return err
	}
	next.pidfd, err = unix.PidfdOpen(pid, 0)
	s.successors = append(s.successors, next)
	return err
}

// soakSettings is what reloads change.
type soakSettings struct {
	// spare is the weight of the last backend, which no fault strikes. -1 removes it.
	spare int
	// canary is the percentage of L7 requests that reach their backend by HTTP/1.1, or over TLS.
	canary        int
	leastConn     bool
	perConnection bool
}

var firstSoakSettings = soakSettings{spare: 1, canary: 50}

func randomSoakSettings(random *rand.Rand) soakSettings {
	return soakSettings{random.IntN(5) - 1, 20 + random.IntN(61), random.IntN(2) == 0, random.IntN(3) == 0}
}

func (c soakSettings) yaml(members []member) string {
	members = slices.Clone(members)
	if members[len(members)-1].weight = c.spare; c.spare < 0 {
		members = members[:len(members)-1]
	}
	balance, l7Balance := l4.Maglev, "request"
	if c.leastConn {
		balance = l4.LeastConn
	}
	if c.perConnection {
		l7Balance = "connection"
	}
	// The budget is to deny nothing: a freeze makes many retries at once.
	pool := func(name, port, key string, members []member) string {
		return config{port: port, pool: []string{
			key, "retryConstraint: {minRetryRate: {count: 1000}}",
			fmt.Sprintf("health: {path: /readyz, interval: %v, downAfter: %v}", probeInterval, downAfter),
		}}.poolYAML(name, members)
	}
	// Each family has two services and two pools.
	services := func(pool, canary string, in func(ip string) string, tls string) string {
		client := netip.MustParseAddr(in(clientIP))
		return fmt.Sprintf(`  - name: both-%[1]s
    listen: %[2]q
    pool: %[1]s
    balance: %[4]s
    l7:
      select: {sources: [%[5]q]}
      balance: %[6]s
      goaway: {chance: 0.005}
      routes:
        - {pathPrefix: /retry, canary: {pool: %[10]s, weight: %[7]d}, retry: {attempts: %[8]d}}
        - {pathPrefix: /once, canary: {pool: %[10]s, weight: %[7]d}}
      %[9]s
  - {name: dsr-%[1]s, listen: %[3]q, pool: %[1]s, forward: dsr, balance: %[4]s}
`, pool, net.JoinHostPort(in(vip), webPort), net.JoinHostPort(in(secondVIP), webPort), balance,
			netip.PrefixFrom(client, client.BitLen()), l7Balance, c.canary, soakAttempts, tls, canary)
	}
	twins := slices.Clone(members)
	for i := range twins {
		twins[i].ip = twin(twins[i].ip)
	}
	return "services:\n" + services("h2", "http1", func(ip string) string { return ip }, "") + services("ipv6", "tls", twin, proxyTLS) +
		"pools:\n" + pool("h2", webPort, "protocol: h2", members) + pool("http1", webPort, "protocol: http1", members) +
		pool("ipv6", webPort, "protocol: h2", twins) + pool("tls", soakTLSPort, "tls: {caFile: lbd.crt, serverName: "+proxyName+"}", twins)
}
