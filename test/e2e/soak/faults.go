package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/rig"
)

// injectFaults applies faults to one backend at a time, each kind at least once, for about that long.
// Meanwhile lbd is reloaded at independent intervals. With replace it is also handed over, and its restart
// is one of the faults.
func (s *soak) injectFaults(length time.Duration, replace bool) {
	s.T.Helper()
	random, lbdsRandom := s.newRandom(), s.newRandom()
	ctx, stop := context.WithCancel(s.T.Context())
	var changing sync.WaitGroup
	defer changing.Wait()
	defer stop()
	changing.Go(func() {
		if err := s.keepChanging(ctx, lbdsRandom, replace); err != nil {
			s.T.Error(err)
		}
	})

	faults := []func(string, *rand.Rand){s.restart, s.freeze, s.pause, s.flap}
	if replace {
		faults = append(faults, func(string, *rand.Rand) { s.restartLBD() })
	}
	for i, began := 0, time.Now(); (i < len(faults) || time.Since(began) < length) && !s.T.Failed(); i++ {
		if i%len(faults) == 0 {
			random.Shuffle(len(faults), func(a, b int) { faults[a], faults[b] = faults[b], faults[a] })
		}
		// By then a process that has handed over has seen the last faulty backend return too.
		time.Sleep(rig.ProbeInterval + soakUpTo(random, rig.ProbeInterval))
		victim := faultTargets[random.IntN(len(faultTargets))]
		faults[i%len(faults)](victim, random)
		s.awaitEverywhere(victim, rig.Ready)
	}
}

// restart is graceful: the backend fails its probes, and serves until it is unused.
func (s *soak) restart(name string, _ *rand.Rand) {
	s.note("restart %s", name)
	process := s.processes[name]
	s.setProbes(name, false)
	s.awaitEverywhere(name, rig.Draining)
	rig.Check(s.T, process.Signal(syscall.SIGTERM))
	select {
	case <-process.Done():
		rig.Check(s.T, process.Wait())
	case <-time.After(2 * rig.Patience):
		s.T.Fatalf("%s is draining, yet it is still in use", name)
	}
	s.note("%s has exited", name)
	s.startBackend(name)
}

// soakLongestStop leaves time for the longest stream, and is well short of shutdownTimeout.
const soakLongestStop = rig.Patience * 3 / 2

// restartLBD starts the next process as soon as the last has gone, as systemd does.
func (s *soak) restartLBD() {
	s.restarting.Lock()
	defer s.restarting.Unlock()
	s.note("restart lbd")
	signalled := time.Now()
	if n := len(s.successors); n == 0 {
		rig.Check(s.T, s.LBD.Signal(syscall.SIGTERM))
		select {
		case <-s.LBD.Done():
		case <-time.After(soakLongestStop - rig.Patience):
		}
		s.AwaitCleanExit()
	} else {
		rig.Check(s.T, s.successors[n-1].Signal(syscall.SIGTERM))
		eventually.Succeeds(s.T, soakLongestStop, s.successors[n-1].HasExited)
	}
	closed := s.lastClosedListeners()
	rig.Check(s.T, s.follow(s.launchLBD().Pid))
	eventually.Succeeds(s.T, rig.Patience, func() error {
		_, err := s.Get("/readyz")
		return err
	})
	s.restarts = append(s.restarts, soakRestart{signalled, closed, time.Now()})
	s.replacements = append(s.replacements, soakReplacement{closed, time.Now()})
	s.note("lbd closed its listeners after %v, and the next was ready %v later", rig.Round(closed.Sub(signalled)), rig.Round(time.Since(closed)))
}

const soakClosingListeners = `msg="closing the listeners"`

// lastClosedListeners reads the time from lbd's log.
func (s *soak) lastClosedListeners() time.Time {
	s.T.Helper()
	text, err := os.ReadFile(s.log)
	rig.Check(s.T, err)
	found := regexp.MustCompile(`time=(\S+) level=INFO `+soakClosingListeners).FindAllSubmatch(text, -1)
	if len(found) <= len(s.restarts) {
		s.T.Fatal("lbd exited without closing its listeners in good order")
	}
	at, err := time.Parse(time.RFC3339, string(found[len(found)-1][1]))
	rig.Check(s.T, err)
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

// awaitDown waits until a backend is down. Shortly before the resets it holds back new L4 connections,
// because one that is reset before its first byte leaves no record of its backend.
func (s *soak) awaitDown(name string) {
	s.T.Helper()
	time.Sleep(rig.DownAfter / 3)
	s.dialling.Lock()
	defer s.dialling.Unlock()
	s.awaitEverywhere(name, rig.Down)
}

// pause freezes a backend too briefly to fail a request, unless a busy machine prolongs it.
func (s *soak) pause(name string, random *rand.Rand) {
	s.note("pause %s", name)
	stop := s.stopDuring(name, func() { time.Sleep(soakUpTo(random, time.Second)) })
	if length := stop.until.Sub(stop.from); length > rig.DownAfter-2*rig.ProbeInterval {
		s.note("that took %v, and counts as a freeze", rig.Round(length))
		s.freezes = append(s.freezes, stop)
	}
}

func (s *soak) stopDuring(name string, wait func()) soakFreeze {
	from := time.Now()
	rig.Check(s.T, s.processes[name].Signal(syscall.SIGSTOP))
	wait()
	rig.Check(s.T, s.processes[name].Signal(syscall.SIGCONT))
	return soakFreeze{name, from, time.Now()}
}

func (s *soak) flap(name string, random *rand.Rand) {
	s.note("flap %s", name)
	for range 3 {
		s.setProbes(name, false)
		s.awaitEverywhere(name, rig.Draining)
		s.setProbes(name, true)
		time.Sleep(soakUpTo(random, 3*rig.ProbeInterval))
	}
}

// setProbes makes a backend pass or fail its probes. It waits for the effect, because signals can arrive
// out of order.
func (s *soak) setProbes(name string, pass bool) {
	s.T.Helper()
	signal := soakFailProbes
	if pass {
		signal = soakPassProbes
	}
	rig.Check(s.T, s.processes[name].Signal(signal))
	eventually.Succeeds(s.T, rig.Patience, func() error {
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
	c := s.Config
	c.Body = settings.yaml(c.Members)
	return os.WriteFile(filepath.Join(s.Dir, rig.ConfigName), c.YAML(), 0o644)
}

func (s *soak) reloadWith(settings soakSettings) error {
	s.note("reload with %+v", settings)
	if err := s.save(settings); err != nil {
		return err
	}
	_, err := s.admin.Reload(s.T.Context())
	return err
}

func (s *soak) handOverWith(settings soakSettings) error {
	s.note("hand over with %+v", settings)
	if err := s.save(settings); err != nil {
		return err
	}
	began := time.Now()
	done, err := s.admin.Handover(s.T.Context(), admin.HandoverRequest{})
	if err != nil {
		return err
	}
	s.replacements = append(s.replacements, soakReplacement{began, time.Now()})
	s.note("process %d has taken over", done.To)
	return s.follow(done.To)
}

// follow takes note of the process that serves from now on.
func (s *soak) follow(pid int) error {
	next, err := rig.FindSuccessor(pid)
	if err == nil {
		s.successors = append(s.successors, next)
	}
	return err
}
