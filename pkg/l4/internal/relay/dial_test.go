package relay

import (
	"context"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/preface"
)

// afterHeader reads a PROXY header before it asks picker.
func afterHeader(picker Picker) Picker {
	return PickerFunc(func(netip.AddrPort, []*Upstream) *Claim {
		return AfterPreface(preface.Parts{ProxyHeader: true}, func(netip.AddrPort, preface.Preface) Picker { return picker })
	})
}

// watched returns the sockets that a listener's pollers watch.
func (l *Listener) watched() (all []*peer) {
	for _, p := range l.pollers.all {
		p.mu.Lock()
		for _, s := range p.peers {
			if s != nil {
				all = append(all, s)
			}
		}
		p.mu.Unlock()
	}
	return all
}

func TestAnEventOfAnAbandonedDialDoesNotReachTheNext(t *testing.T) {
	silent, good := newSilentUpstream(t), newServer(t)
	l := start(t, Listen, Config{Picker: inOrder(silent, good.Upstream)})
	client := dial(t, l)
	eventually.True(t, patience, "the dial has begun", func() bool { return len(l.watched()) == 2 })

	// The poller takes the first socket's error, and waits for the lock while the pair dials again.
	p := l.watched()[0].pair
	p.mu.Lock()
	if len(p.choice.tried) == 0 && p.phase == dialling { // On a very slow machine the dial has timed out already.
		_ = p.backend.CloseWrite()
		time.Sleep(20 * time.Millisecond)
		p.redial(os.ErrDeadlineExceeded)
		p.step()
	}
	p.mu.Unlock()

	send(t, client, "hello")
	expect(t, good.accept(t), "hello")
}

func TestALackOfDescriptorsDelaysNoOpenConnection(t *testing.T) {
	s, refusals := newServer(t), new(Refusals)
	var reported atomic.Bool
	logging, logged := context.WithCancel(t.Context())
	defer logged()
	l := start(t, Listen, Config{Picker: afterHeader(inOrder(s.Upstream)), Refusals: refusals, OnShortage: func(error) {
		reported.Store(true)
		<-logging.Done()
	}})
	clients := map[*net.TCPConn]*net.TCPConn{}
	for range l.pollers.all {
		client := dial(t, l)
		send(t, client, "PROXY UNKNOWN\r\n")
		clients[client] = s.accept(t)
	}
	unlucky := dial(t, l)
	eventually.True(t, patience, "the last client is accepted", func() bool { return len(l.watched()) == 2*len(clients)+1 })

	var limit unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}))
	defer func() { must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }()
	send(t, unlucky, "PROXY UNKNOWN\r\n")
	eventually.True(t, patience, "the shortage is reported", reported.Load)
	for client, backend := range clients {
		send(t, client, "still here")
		expect(t, backend, "still here")
	}
	logged()
	expectReset(t, unlucky)
	if counted := refusals.NoDescriptor.Load(); counted != 1 {
		t.Errorf("counted %d refusals, want one", counted)
	}
}
