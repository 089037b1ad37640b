package test

import (
	"crypto/tls"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
)

var (
	soakLength = flag.Duration("soak.length", time.Minute, "how long TestSoak keeps up its load")
	soakSeed   = flag.Uint64("soak.seed", 1, "the seed of TestSoak's faults and requests; 0 draws one")
)

// The last backend is the one that reloads change.
var (
	soakBackends = []string{"b1", "b2", "b3", "b4"}
	soakVictims  = soakBackends[:3]
)

const (
	// soakAttempts is the retries that a GET may have.
	soakAttempts = 2
	soakClock    = "15:04:05.000"
)

// docs/performance.md says what this proves.
func TestSoak(t *testing.T) {
	t.Parallel()
	s := newSoak(t)
	start, descriptors := s.levels()
	stopLoad := s.startLoad()
	// What the clients saw also explains a run that ends early.
	defer func() { s.account(stopLoad()) }()

	began := time.Now()
	s.disturb(*soakLength*2/5, true)
	// A new process would hide what the old one has leaked, so the last has to live through every fault.
	s.note("no more handovers or restarts")
	s.disturb(*soakLength-time.Since(began), false)
	stopLoad()

	check(t, s.reloadWith(firstSoakSettings))
	s.awaitAllReady()
	s.expectCleanExits()
	s.awaitLevels(start, descriptors)
}

// soak is a rig with backends that keep records.
type soak struct {
	*rig
	seed, randoms uint64
	admin         *admin.Client
	log           string
	trust         *tls.Config
	processes     map[string]*lab.Process
	// successors holds each process of lbd but the first, whether a handover or a restart began it.
	successors []*successor
	freezes    []soakFreeze
	// dialling is read-locked by a client at L4 while it connects.
	dialling sync.RWMutex
	// restarting is held while lbd restarts. It holds off the changes, and the clients that would prolong the stop.
	restarting sync.RWMutex
	restarts   []soakRestart
}

func newSoak(t *testing.T) *soak {
	t.Helper()
	seed := *soakSeed
	if seed == 0 {
		seed = 1 + rand.Uint64N(1e9)
	}
	m := modes[1-seed%2]
	announce := func() {
		t.Logf("seed %d, hook %s; to replay: make soak SEED=%d LENGTH=%v", seed, m.hook, seed, *soakLength)
	}
	announce()
	t.Cleanup(announce)

	r := newRig(t, m)
	s := &soak{
		rig: r, seed: seed, admin: admin.NewClient(r.config.stateDir),
		log: filepath.Join(r.logs, "lbd"), processes: map[string]*lab.Process{},
	}
	r.client.AddAddress("eth0", l4ClientIP+"/24")
	r.client.AddAddress("eth0", twin(clientIP)+"/64")
	r.client.AddAddress("eth0", twin(l4ClientIP)+"/64")
	r.node.AddAddress("eth0", twin(nodeIP)+"/64")
	s.trust = trusting(r.writeCertificate(proxyName)).tls
	for _, name := range soakBackends {
		host, ip := r.addServer("b")
		host.AddAddress("eth0", twin(ip)+"/64")
		host.HoldVIP(secondVIP)
		host.HoldVIP(twin(secondVIP))
		s.startBackend(name)
	}
	check(t, r.lab.Err())

	check(t, s.save(firstSoakSettings))
	r.lbd = s.launchLBD()
	r.showOnFailure("lbd", s.log)
	t.Cleanup(func() {
		for _, next := range s.successors {
			_ = next.Kill()
			eventually.Succeeds(t, patience, next.hasExited)
			unix.Close(next.pidfd)
		}
	})
	r.awaitReady()
	s.awaitAllReady()
	return s
}

func (s *soak) launchLBD() *lab.Process {
	s.t.Helper()
	log, err := os.OpenFile(s.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	check(s.t, err)
	defer log.Close()
	cmd := s.command("run")
	cmd.Stderr = log
	process, err := s.node.Start(cmd)
	check(s.t, err)
	return process
}

// newRandom gives each actor a sequence of its own, so that none depends on another's pace.
func (s *soak) newRandom() *rand.Rand {
	s.randoms++
	return rand.New(rand.NewPCG(s.seed, s.randoms))
}

func (s *soak) note(format string, args ...any) {
	s.t.Helper()
	s.t.Log(time.Now().Format(soakClock), fmt.Sprintf(format, args...))
}

func (s *soak) recordsOf(name string) string { return filepath.Join(s.logs, name+".records") }

func (s *soak) hostOf(name string) *lab.Host { return s.servers[slices.Index(soakBackends, name)] }

func (s *soak) startBackend(name string) {
	s.t.Helper()
	cmd := asSoakBackend.command(name, s.recordsOf(name))
	cmd.Dir = s.dir // It shows lbd's certificate.
	s.processes[name] = s.start(s.hostOf(name), cmd)
	eventually.Succeeds(s.t, patience, func() error { return s.passesProbes(name) })
}

func (s *soak) passesProbes(name string) error {
	_, err := fetch(s.hostOf(name), http.MethodGet, "http://"+net.JoinHostPort("127.0.0.1", webPort)+"/readyz")
	return err
}

// awaitEverywhere returns once a backend has that state in each pool.
func (s *soak) awaitEverywhere(name, state string) {
	s.t.Helper()
	eventually.Succeeds(s.t, patience, func() error {
		for _, pool := range s.status().Pools {
			if b, _ := pool.Backend(name); b.State != state {
				return fmt.Errorf("%s is %q (%s) in the pool %s, want %s", name, b.State, b.Reason, pool.Name, state)
			}
		}
		return nil
	})
}

func (s *soak) awaitAllReady() {
	s.t.Helper()
	for _, name := range soakBackends {
		s.awaitEverywhere(name, ready)
	}
}

// expectCleanExits checks the processes that have handed over or were stopped. One that had
// lost track of a request or a connection would wait for it until its timeout.
func (s *soak) expectCleanExits() {
	s.t.Helper()
	if len(s.successors) == len(s.restarts) {
		s.t.Fatal("lbd was never handed over")
	}
	s.awaitCleanExit()
	for _, old := range s.successors[:len(s.successors)-1] {
		eventually.Succeeds(s.t, patience, old.hasExited)
	}
	text, err := os.ReadFile(s.log)
	check(s.t, err)
	closing := false // The ledger judges what the last step of a stop resets.
	for line := range strings.Lines(string(text)) {
		closing = strings.Contains(line, soakClosingListeners) || closing && !strings.Contains(line, "msg=started")
		if strings.Contains(line, "level=ERROR") || strings.Contains(line, "the wait is over") && !closing || strings.Contains(line, "panic") {
			s.t.Errorf("lbd logged: %s", line)
		}
	}
	if stops := strings.Count(string(text), "msg=stopped"); stops != len(s.successors) {
		s.t.Errorf("%d processes were replaced, and %d stopped in good order", len(s.successors), stops)
	}
}
