package soak

import (
	"crypto/tls"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/test/internal/rig"
)

var (
	soakLength = flag.Duration("soak.length", time.Minute, "how long TestSoak keeps up its load")
	soakSeed   = flag.Uint64("soak.seed", 1, "the seed of TestSoak's faults and requests; 0 draws one")
)

// The last backend is the one that reloads change.
var (
	soakBackends = []string{"b1", "b2", "b3", "b4"}
	faultTargets = soakBackends[:3]
)

const (
	// soakAttempts is how many retries a GET may have.
	soakAttempts = 2
	soakClock    = "15:04:05.000"
)

// soak is a rig with backends that keep records.
type soak struct {
	*rig.Rig
	seed, randoms uint64
	admin         *admin.Client
	log           string
	trust         *tls.Config
	processes     map[string]*lab.Process
	cluster       *soakKubernetes
	side          *sideServer
	// successors holds each process of lbd but the first, whether a handover or a restart began it.
	successors []*rig.Successor
	freezes    []soakFreeze
	// dialling is read-locked by a client at L4 while it connects.
	dialling sync.RWMutex
	// restarting is held while lbd restarts. It holds off the changes, and the clients that would prolong the stop.
	restarting sync.RWMutex
	restarts   []soakRestart
	// replacements holds both the restarts and the handovers.
	replacements []soakReplacement
}

func newSoak(t *testing.T) *soak {
	t.Helper()
	seed := *soakSeed
	if seed == 0 {
		seed = 1 + rand.Uint64N(1e9)
	}
	m := rig.Modes[1-seed%2]
	announce := func() {
		t.Logf("seed %d, hook %s; to replay: make soak SEED=%d LENGTH=%v", seed, m.Hook, seed, *soakLength)
	}
	announce()
	t.Cleanup(announce)

	r := &rig.Rig{T: t, Dir: labtest.Dir(t), Logs: t.TempDir(), Lab: labtest.New(t)}
	cluster := startCluster(t, r.Lab)
	r.Client, r.Node = cluster.Join(r.Lab.Host("client"), rig.ClientIP).Host, cluster.Join(r.Lab.Host("node"), rig.NodeIP).Host
	r.Client.AddAddress("eth0", rig.L4ClientIP+"/16")
	r.Client.AddAddress("eth0", rig.IPv6Of(rig.L4ClientIP)+"/64")
	r.Config = rig.DefaultConfig(m, r.Dir)
	r.Config.Kubernetes = cluster.configKeys()
	s := &soak{
		Rig: r, seed: seed, admin: admin.NewClient(r.Config.StateDir), cluster: cluster,
		log: filepath.Join(r.Logs, "lbd"), processes: map[string]*lab.Process{},
	}
	s.trust = rig.TrustingOnly(r.WriteCertificate(rig.ProxyName)).TLS
	r.Write(usersFile, []byte(soakUsers))
	for _, name := range soakBackends {
		s.addBackendHost(name)
		s.startBackend(name)
	}
	s.side = s.startSideServer()
	s.startApplication()
	rig.Check(t, r.Lab.Err())

	rig.Check(t, s.save(firstSoakSettings))
	r.LBD = s.launchLBD()
	r.ShowOnFailure("lbd", s.log)
	t.Cleanup(func() {
		for _, next := range s.successors {
			next.End(t)
		}
	})
	r.AwaitReady()
	s.awaitAllReady()
	rig.Check(t, s.awaitRoutes(soakHost, cluster.release.String()))
	return s
}

// addBackendHost adds a host that is set up for dsr and ipip in both families.
func (s *soak) addBackendHost(name string) {
	m := s.cluster.Join(s.Lab.Host(name), fmt.Sprint("10.0.0.", 31+len(s.Servers)))
	s.Servers, s.Config.Members = append(s.Servers, m.Host), append(s.Config.Members, rig.Member{Name: name, IP: m.IP, Weight: 1})
	for _, in := range []func(string) string{func(ip string) string { return ip }, rig.IPv6Of} {
		m.Host.HoldVIP(in(rig.SecondVIP))
		m.Host.HoldVIP(in(ipipVIP))
		m.Host.Unwrap(netip.MustParseAddr(in(rig.NodeIP)), netip.MustParseAddr(in(ipipVIP)))
	}
}

func (s *soak) launchLBD() *lab.Process {
	s.T.Helper()
	return s.StartLogged(s.Command("run"), s.log)
}

// newRandom returns a separate random sequence for each goroutine, so that a seed replays whatever their
// speeds.
func (s *soak) newRandom() *rand.Rand {
	s.randoms++
	return rand.New(rand.NewPCG(s.seed, s.randoms))
}

func (s *soak) note(format string, args ...any) {
	s.T.Helper()
	s.T.Log(time.Now().Format(soakClock), fmt.Sprintf(format, args...))
}

func (s *soak) recordsOf(name string) string { return filepath.Join(s.Logs, name+".records") }

func (s *soak) hostOf(name string) *lab.Host { return s.Servers[slices.Index(soakBackends, name)] }

func (s *soak) startBackend(name string) {
	s.T.Helper()
	cmd := asSoakBackend.Command(name, s.recordsOf(name))
	cmd.Dir = s.Dir // The backend reads lbd's certificate from there, and serves it too.
	s.processes[name] = s.Start(s.hostOf(name), cmd)
	eventually.Succeeds(s.T, rig.Patience, func() error { return s.passesProbes(name) })
}

func (s *soak) passesProbes(name string) error {
	_, err := rig.Fetch(s.hostOf(name), http.MethodGet, "http://"+net.JoinHostPort("127.0.0.1", rig.WebPort)+"/readyz")
	return err
}

// awaitEverywhere returns once a backend has that state in each of its pools.
func (s *soak) awaitEverywhere(name, state string) {
	s.T.Helper()
	eventually.Succeeds(s.T, rig.Patience, func() error {
		for _, pool := range s.Status().Pools {
			if b, _ := pool.Backend(name); slices.Contains(backendPools, pool.Name) && b.State != state {
				return fmt.Errorf("%s is %q (%s) in the pool %s, want %s", name, b.State, b.Reason, pool.Name, state)
			}
		}
		return nil
	})
}

func (s *soak) awaitAllReady() {
	s.T.Helper()
	for _, name := range soakBackends {
		s.awaitEverywhere(name, rig.Ready)
	}
}

// expectCleanExits checks the processes that have handed over or were stopped. One that had
// lost track of a request or a connection would wait for it until its timeout.
func (s *soak) expectCleanExits() {
	s.T.Helper()
	if len(s.successors) == len(s.restarts) {
		s.T.Fatal("lbd was never handed over")
	}
	s.AwaitCleanExit()
	for _, old := range s.successors[:len(s.successors)-1] {
		eventually.Succeeds(s.T, rig.Patience, old.HasExited)
	}
	text, err := os.ReadFile(s.log)
	rig.Check(s.T, err)
	closing := false // accounting.go checks what the last step of a stop resets.
	for line := range strings.Lines(string(text)) {
		closing = strings.Contains(line, soakClosingListeners) || closing && !strings.Contains(line, "msg=started")
		if strings.Contains(line, "level=ERROR") || strings.Contains(line, "the wait is over") && !closing || strings.Contains(line, "panic") {
			s.T.Errorf("lbd logged: %s", line)
		}
	}
	if stops := strings.Count(string(text), "msg=stopped"); stops != len(s.successors) {
		s.T.Errorf("%d processes were replaced, and %d stopped in good order", len(s.successors), stops)
	}
}
