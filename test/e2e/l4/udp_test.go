package l4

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
	"github.com/lbd/lbd/test/internal/rig"
)

// udpModes is each way in which lbd sees a UDP backend's replies and ICMP errors.
var udpModes = []rig.Mode{rig.Modes[0], rig.Modes[1], rig.L7Modes[2]}

const (
	// askEvery is how often a [udpSession] sends, and how long it waits for each reply.
	askEvery = 100 * time.Millisecond
	// moveWithin is how soon clients must leave a backend that refuses.
	moveWithin = 2 * time.Second
)

// udpBackend answers each datagram with its name, beside a [rig.Backend] on the same host.
type udpBackend struct {
	*rig.Backend
	socket net.PacketConn
	// mute makes it read datagrams and answer none.
	mute atomic.Bool
}

// servingUDP returns a rig in which lbd balances UDP over n ready backends, with no probes
// unless edits add them.
func servingUDP(t *testing.T, m rig.Mode, n int, edits ...func(*rig.Config)) (*rig.Rig, []*udpBackend) {
	t.Helper()
	r := rig.New(t, m)
	r.Config.Pool, r.Config.Service = nil, []string{"protocol: udp"}
	var backends []*udpBackend
	for range n {
		b := &udpBackend{Backend: r.AddBackend()}
		b.listen()
		backends = append(backends, b)
	}
	for _, edit := range edits {
		edit(&r.Config)
	}
	r.StartLBD()
	for _, b := range backends {
		r.AwaitState(rig.Ready, b.Name)
	}
	return r, backends
}

func withQuickHealth(c *rig.Config) { c.Pool = rig.DefaultConfig(c.Mode, "").Pool }

func (b *udpBackend) listen() {
	b.T.Helper()
	ip := ""
	if b.Rig.Config.Mode.Forward == l4.DSR {
		ip = rig.VIP
	}
	b.socket = b.AnswerUDP("udp4", ip, func(size int, _ net.Addr) []byte {
		if size == 0 || b.mute.Load() {
			return nil
		}
		return []byte(b.Name)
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
func udpSessionsOn(r *rig.Rig, backends []*udpBackend) map[string][]*udpSession {
	r.T.Helper()
	sessions := map[string][]*udpSession{}
	for opened := 0; slices.ContainsFunc(backends, func(b *udpBackend) bool { return len(sessions[b.Name]) < 3 }); opened++ {
		if opened == 200 {
			r.T.Fatalf("%d sessions went only to %v", opened, slices.Collect(maps.Keys(sessions)))
		}
		socket, err := r.Client.Dial(r.T.Context(), "udp", net.JoinHostPort(rig.VIP, rig.EchoPort))
		rig.Check(r.T, err)
		r.T.Cleanup(func() { socket.Close() })
		s := &udpSession{Conn: socket}
		for range 2 { // The second makes it more than a single query.
			s.backend, err = s.ask(rig.ReplyTimeout)
			rig.Check(r.T, err)
		}
		sessions[s.backend] = append(sessions[s.backend], s)
	}
	return sessions
}

// awaitMoves has the sessions ask until another backend answers each, and returns how long that took.
func awaitMoves(t *testing.T, sessions []*udpSession) time.Duration {
	t.Helper()
	began, left := time.Now(), slices.Clone(sessions)
	eventually.Succeeds(t, rig.Patience, func() error {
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
			rig.Check(t, s.SetDeadline(time.Now().Add(10*time.Millisecond)))
		}
	}
	return took
}

// expectToStay has the sessions ask for a time, and fails on a lost datagram or another backend.
func expectToStay(t *testing.T, sessions []*udpSession, lasting time.Duration) {
	t.Helper()
	for began := time.Now(); ; time.Sleep(askEvery) {
		for _, s := range sessions {
			if name, err := s.ask(rig.ReplyTimeout); err != nil || name != s.backend {
				t.Fatalf("after %v, a session on %s got %q, %v", rig.Round(time.Since(began)), s.backend, name, err)
			}
		}
		if time.Since(began) >= lasting {
			return
		}
	}
}

func TestAUDPBackendThatRefusesIsHeldOutUntilItListens(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, udpModes, func(t *testing.T, m rig.Mode) {
		r, backends := servingUDP(t, m, 2)
		sessions := udpSessionsOn(r, backends)

		rig.Check(t, backends[0].socket.Close())
		took := awaitMoves(t, sessions["b1"])
		t.Logf("the clients moved in %v (limit %v)", rig.Round(took), moveWithin)
		if took > moveWithin {
			t.Error("that is too late")
		}
		awaitStateBecause(r, "b1", rig.Draining, "refuses UDP datagrams")
		// This outlasts the data path's own memory of a refusal, and the passes that would end the hold.
		expectSteady(r, func() {
			expectToStay(t, slices.Concat(sessions["b1"], sessions["b2"]), 4*time.Second)
			for range 5 {
				udpSessionsOn(r, backends[1:])
			}
		}, "b1", "b2")

		backends[0].listen()
		r.AwaitState(rig.Ready, "b1")
		udpSessionsOn(r, backends)
		expectToStay(t, sessions["b1"], 0)
	})
}

func TestAPoolsOnlyUDPBackendServesAsSoonAsItListens(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, udpModes, func(t *testing.T, m rig.Mode) {
		r, backends := servingUDP(t, m, 1)
		sessions := udpSessionsOn(r, backends)["b1"]

		rig.Check(t, backends[0].socket.Close())
		eventually.Succeeds(t, rig.Patience, func() error {
			if _, err := sessions[0].ask(askEvery); !errors.Is(err, syscall.ECONNREFUSED) {
				return fmt.Errorf("the client is not told: %w", err)
			}
			return r.HasState("b1", rig.Draining)
		})
		backends[0].listen()
		expectToStay(t, sessions[1:], 0)
		r.AwaitState(rig.Ready, "b1")
	})
}

func TestAUDPBackendThatRejectsTheSourceStaysOut(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, natHooks, func(t *testing.T, m rig.Mode) {
		r, backends := servingUDP(t, m, 2, withSource(firstSource))
		sessions := udpSessionsOn(r, backends)
		setInputRules(r, backends[0].Host, "ip saddr "+firstSource+" reject")
		awaitMoves(t, sessions["b1"])
		awaitStateBecause(r, "b1", rig.Draining, "from source "+firstSource, "not from the node's own address")
		setInputRules(r, backends[0].Host)
		r.AwaitState(rig.Ready, "b1")
	})
}

func TestARefusedProbeEndsUDPFlowsAndKeepsTCPConnections(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, append(slices.Clone(udpModes), rig.Modes[2]), func(t *testing.T, m rig.Mode) {
		r, backends := servingUDP(t, m, 3, withQuickHealth, func(c *rig.Config) {
			tcp := fmt.Sprintf("services:\n  - {name: tcp, pool: pool, listen: \"%s:%s\", forward: %s}\n", rig.VIP, rig.EchoPort, m.Forward)
			c.Body = strings.Replace(c.ServicesAndPools(), "services:\n", tcp, 1)
		})
		sessions, held := udpSessionsOn(r, backends), r.Open(30)

		setInputRules(r, backends[0].Host, "tcp dport "+rig.HealthPort+" reject with tcp reset")
		awaitStateBecause(r, "b1", rig.Draining, "connection refused")
		awaitMoves(t, sessions["b1"])
		if r.Status().Resets[string(l4.ResetRefused)] == 0 {
			t.Error("lbd counts no flow as ended for a refusal")
		}
		held.ExpectAlive(t, "a refused probe")

		// A backend that freezes refuses nothing, and its clients move once it is down.
		backends[1].mute.Store(true)
		backends[1].Freeze()
		awaitMoves(t, sessions["b2"])
		rig.Check(t, r.HasState("b2", rig.Down))
		expectToStay(t, sessions["b3"], 0)
	})
}

func TestAClosedUDPPortCountsAlthoughProbesPass(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, udpModes, func(t *testing.T, m rig.Mode) {
		r, backends := servingUDP(t, m, 2, withQuickHealth)
		sessions := udpSessionsOn(r, backends)
		rig.Check(t, backends[0].socket.Close())
		if took := awaitMoves(t, sessions["b1"]); took > moveWithin {
			t.Errorf("the clients moved in %v, want %v at most", rig.Round(took), moveWithin)
		}
		awaitStateBecause(r, "b1", rig.Draining, "refuses UDP datagrams")
	})
}

func TestARemovedUDPBackendKeepsItsClientsOnlyWhileItAnswers(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, slices.Concat(udpModes, rig.Modes[2:]), func(t *testing.T, m rig.Mode) {
		r, backends := servingUDP(t, m, 3)
		sessions := udpSessionsOn(r, backends)
		r.Config.Members = r.Config.Members[2:]
		r.Reload()
		expectToStay(t, slices.Concat(sessions["b1"], sessions["b2"]), 2500*time.Millisecond)

		if m.Forward == l4.DSR {
			rig.Check(t, backends[0].socket.Close()) // lbd sees no replies there, and so no silence
		} else {
			backends[0].mute.Store(true)
		}
		t.Logf("the clients moved in %v", rig.Round(awaitMoves(t, sessions["b1"])))
		expectToStay(t, sessions["b2"], 0)
		r.AwaitState("", "b1")
	})
}
