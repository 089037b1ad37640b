package test

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

// udpModes is each way in which lbd sees a UDP backend's replies and ICMP errors.
var udpModes = []mode{modes[0], modes[1], l7Modes[2]}

const (
	// askEvery is how often a [udpSession] sends, and how long it waits for each reply.
	askEvery = 100 * time.Millisecond
	// moveWithin is how soon clients must leave a backend that refuses.
	moveWithin = 2 * time.Second
)

// udpBackend answers each datagram with its name, beside a [backend] on the same host.
type udpBackend struct {
	*backend
	socket net.PacketConn
	// mute makes it read datagrams and answer none.
	mute atomic.Bool
}

// servingUDP returns a rig in which lbd balances UDP over n ready backends, with no probes
// unless edits add them.
func servingUDP(t *testing.T, m mode, n int, edits ...func(*config)) (*rig, []*udpBackend) {
	t.Helper()
	r := newRig(t, m)
	r.config.pool, r.config.service = nil, []string{"protocol: udp"}
	var backends []*udpBackend
	for range n {
		b := &udpBackend{backend: r.addBackend()}
		b.listen()
		backends = append(backends, b)
	}
	for _, edit := range edits {
		edit(&r.config)
	}
	r.startLBD()
	for _, b := range backends {
		r.awaitState(ready, b.name)
	}
	return r, backends
}

func withQuickHealth(c *config) { c.pool = defaultConfig(c.mode, "").pool }

func (b *udpBackend) listen() {
	b.t.Helper()
	ip := ""
	if b.rig.config.mode.forward == l4.DSR {
		ip = vip
	}
	b.socket = b.answerUDP("udp4", ip, func(size int, _ net.Addr) []byte {
		if size == 0 || b.mute.Load() {
			return nil
		}
		return []byte(b.name)
	})
}

// udpSession is a client that keeps its socket.
type udpSession struct {
	net.Conn
	backend string
}

// ask returns the name of the backend that answered in time.
func (s *udpSession) ask(wait time.Duration) (string, error) {
	if err := s.SetDeadline(time.Now().Add(wait)); err != nil {
		return "", err
	}
	if _, err := s.Write([]byte("who")); err != nil {
		return "", err
	}
	reply := make([]byte, 64)
	n, err := s.Read(reply)
	return string(reply[:n]), err
}

// udpSessionsOn opens sessions until each of the backends has three, and returns them by backend.
func (r *rig) udpSessionsOn(backends []*udpBackend) map[string][]*udpSession {
	r.t.Helper()
	sessions := map[string][]*udpSession{}
	for opened := 0; slices.ContainsFunc(backends, func(b *udpBackend) bool { return len(sessions[b.name]) < 3 }); opened++ {
		if opened == 200 {
			r.t.Fatalf("%d sessions went only to %v", opened, slices.Collect(maps.Keys(sessions)))
		}
		socket, err := r.client.Dial(r.t.Context(), "udp", net.JoinHostPort(vip, echoPort))
		check(r.t, err)
		r.t.Cleanup(func() { socket.Close() })
		s := &udpSession{Conn: socket}
		for range 2 { // The second makes it more than a single query.
			s.backend, err = s.ask(replyTimeout)
			check(r.t, err)
		}
		sessions[s.backend] = append(sessions[s.backend], s)
	}
	return sessions
}

// awaitMoves has the sessions ask until another backend answers each, and returns how long that took.
func awaitMoves(t *testing.T, sessions []*udpSession) time.Duration {
	t.Helper()
	began, left := time.Now(), slices.Clone(sessions)
	eventually.Succeeds(t, patience, func() error {
		left = slices.DeleteFunc(left, func(s *udpSession) bool {
			name, err := s.ask(askEvery / time.Duration(len(left)))
			moved := err == nil && name != s.backend
			if moved {
				s.backend = name
			}
			return moved
		})
		if len(left) > 0 {
			return fmt.Errorf("%d of %d sessions have not left %s", len(left), len(sessions), left[0].backend)
		}
		return nil
	})
	took := time.Since(began)
	// A reply that came too late would be taken for the next one's.
	for _, s := range sessions {
		for err := error(nil); !errors.Is(err, os.ErrDeadlineExceeded); _, err = s.Read(make([]byte, 1)) {
			check(t, s.SetDeadline(time.Now().Add(10*time.Millisecond)))
		}
	}
	return took
}

// expectToStay has the sessions ask for a time, and fails on a lost datagram or another backend.
func expectToStay(t *testing.T, sessions []*udpSession, lasting time.Duration) {
	t.Helper()
	for began := time.Now(); ; time.Sleep(askEvery) {
		for _, s := range sessions {
			if name, err := s.ask(replyTimeout); err != nil || name != s.backend {
				t.Fatalf("after %v, a session on %s got %q, %v", ms(time.Since(began)), s.backend, name, err)
			}
		}
		if time.Since(began) >= lasting {
			return
		}
	}
}

func TestAUDPBackendThatRefusesIsHeldOutUntilItListens(t *testing.T) {
	t.Parallel()
	inModes(t, udpModes, func(t *testing.T, m mode) {
		r, backends := servingUDP(t, m, 2)
		sessions := r.udpSessionsOn(backends)

		check(t, backends[0].socket.Close())
		took := awaitMoves(t, sessions["b1"])
		t.Logf("the clients moved in %v (limit %v)", ms(took), moveWithin)
		if took > moveWithin {
			t.Error("that is too late")
		}
		r.awaitStateBecause("b1", draining, "refuses UDP datagrams")
		// This outlasts the data path's own memory of a refusal, and the passes that would end the hold.
		r.expectSteady(func() {
			expectToStay(t, slices.Concat(sessions["b1"], sessions["b2"]), 4*time.Second)
			for range 5 {
				r.udpSessionsOn(backends[1:])
			}
		}, "b1", "b2")

		backends[0].listen()
		r.awaitState(ready, "b1")
		r.udpSessionsOn(backends)
		expectToStay(t, sessions["b1"], 0)
	})
}

func TestAPoolsOnlyUDPBackendServesAsSoonAsItListens(t *testing.T) {
	t.Parallel()
	inModes(t, udpModes, func(t *testing.T, m mode) {
		r, backends := servingUDP(t, m, 1)
		sessions := r.udpSessionsOn(backends)["b1"]

		check(t, backends[0].socket.Close())
		eventually.Succeeds(t, patience, func() error {
			if _, err := sessions[0].ask(askEvery); !errors.Is(err, syscall.ECONNREFUSED) {
				return fmt.Errorf("the client is not told: %w", err)
			}
			return r.hasState("b1", draining)
		})
		backends[0].listen()
		expectToStay(t, sessions[1:], 0)
		r.awaitState(ready, "b1")
	})
}

func TestAUDPBackendThatRejectsTheSourceStaysOut(t *testing.T) {
	t.Parallel()
	inModes(t, natHooks, func(t *testing.T, m mode) {
		r, backends := servingUDP(t, m, 2, withSource(firstSource))
		sessions := r.udpSessionsOn(backends)
		r.setInputRules(backends[0].host, "ip saddr "+firstSource+" reject")
		awaitMoves(t, sessions["b1"])
		r.awaitStateBecause("b1", draining, "from source "+firstSource, "not from the node's own address")
		r.setInputRules(backends[0].host)
		r.awaitState(ready, "b1")
	})
}

func TestARefusedProbeEndsUDPFlowsAndKeepsTCPConnections(t *testing.T) {
	t.Parallel()
	inModes(t, append(slices.Clone(udpModes), modes[2]), func(t *testing.T, m mode) {
		r, backends := servingUDP(t, m, 3, withQuickHealth, func(c *config) {
			tcp := fmt.Sprintf("services:\n  - {name: tcp, pool: pool, listen: \"%s:%s\", forward: %s}\n", vip, echoPort, m.forward)
			c.body = strings.Replace(c.servicesAndPools(), "services:\n", tcp, 1)
		})
		sessions, held := r.udpSessionsOn(backends), r.open(30)

		r.setInputRules(backends[0].host, "tcp dport "+healthPort+" reject with tcp reset")
		r.awaitStateBecause("b1", draining, "connection refused")
		awaitMoves(t, sessions["b1"])
		if r.status().Resets[string(l4.ResetRefused)] == 0 {
			t.Error("lbd counts no flow as ended for a refusal")
		}
		held.expectAlive(t, "a refused probe")

		// A backend that freezes refuses nothing, and its clients move once it is down.
		backends[1].mute.Store(true)
		backends[1].freeze()
		awaitMoves(t, sessions["b2"])
		check(t, r.hasState("b2", down))
		expectToStay(t, sessions["b3"], 0)
	})
}

func TestAClosedUDPPortCountsAlthoughProbesPass(t *testing.T) {
	t.Parallel()
	inModes(t, udpModes, func(t *testing.T, m mode) {
		r, backends := servingUDP(t, m, 2, withQuickHealth)
		sessions := r.udpSessionsOn(backends)
		check(t, backends[0].socket.Close())
		if took := awaitMoves(t, sessions["b1"]); took > moveWithin {
			t.Errorf("the clients moved in %v, want %v at most", ms(took), moveWithin)
		}
		r.awaitStateBecause("b1", draining, "refuses UDP datagrams")
	})
}

func TestARemovedUDPBackendKeepsItsClientsOnlyWhileItAnswers(t *testing.T) {
	t.Parallel()
	inModes(t, slices.Concat(udpModes, modes[2:]), func(t *testing.T, m mode) {
		r, backends := servingUDP(t, m, 3)
		sessions := r.udpSessionsOn(backends)
		r.config.members = r.config.members[2:]
		r.reload()
		expectToStay(t, slices.Concat(sessions["b1"], sessions["b2"]), 2500*time.Millisecond)

		if m.forward == l4.DSR {
			check(t, backends[0].socket.Close()) // lbd sees no replies there, and so no silence
		} else {
			backends[0].mute.Store(true)
		}
		t.Logf("the clients moved in %v", ms(awaitMoves(t, sessions["b1"])))
		expectToStay(t, sessions["b2"], 0)
		r.awaitState("", "b1")
	})
}
