package relay

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/descriptor"
	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/preface"
)

func (all *pipes) inUse() int {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.open - len(all.spares)
}

// expectBulk checks that random bytes arrive whole.
func expectBulk(t *testing.T, from, to net.Conn) {
	t.Helper()
	want, got := make([]byte, 4<<20), make([]byte, 4<<20)
	rand.Read(want)
	go func() { _, _ = from.Write(want) }()
	if _, err := io.ReadFull(to, got); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("the payload did not arrive as it was sent: %v", err)
	}
}

func TestSplicedPayloadReachesNoOtherConnection(t *testing.T) {
	s := newServer(t)
	l := start(t, Listen, Config{Picker: inOrder(s.Upstream)})
	stalled, source := s.through(t, l)
	fill(t, source)
	if n := l.pollers.pipes.inUse(); n != 1 {
		t.Fatalf("a stalled download holds %d pipes, want 1", n)
	}
	abort(stalled)
	eventually.True(t, patience, "the connection is released", func() bool { return s.Open() == 0 })

	client, backend := s.through(t, l)
	expectBulk(t, backend, client)
	eventually.True(t, patience, "an idle connection holds no pipe", func() bool { return l.pollers.pipes.inUse() == 0 })
}

func TestWithoutAPipeThePayloadIsCopied(t *testing.T) {
	s := newServer(t)
	client, backend := s.through(t, start(t, Listen, Config{Picker: inOrder(s.Upstream), Pollers: &Pollers{pipes: pipes{open: maxPipes}}}))
	expectBulk(t, backend, client)
}

// A read stops short at urgent data, so a short read does not always mean that the socket is empty.
func TestUrgentDataStallsNothing(t *testing.T) {
	s, allSent := newServer(t), make(chan struct{})
	client := dial(t, start(t, Listen, Config{Picker: inOrder(s.Upstream), StartAfter: allSent}))
	must(t, descriptor.With(client, func(fd int) error { return unix.Send(fd, []byte("before!"), unix.MSG_OOB) }))
	send(t, client, " after")
	close(allSent)
	expect(t, s.accept(t), "before after")
}

// A backend that uses Nagle's algorithm sends no second small write until its first has been acknowledged.
func TestABackendsFirstAnswerIsAcknowledgedBeforeItIsPassedOn(t *testing.T) {
	s := newServer(t)
	client := dial(t, start(t, Listen, Config{Picker: PickerFunc(func(netip.AddrPort, []*Upstream) *Claim {
		claim := s.Acquire()
		claim.ProxyHeader = preface.V1
		return claim
	})}))
	backend := s.accept(t)
	expect(t, backend, "PROXY ")
	send(t, backend, "first")
	expect(t, client, "first")
	info, err := tcpInfo(backend)
	if must(t, err); info.Unacked != 0 {
		t.Errorf("%d segments are not acknowledged", info.Unacked)
	}
}

// Under Nagle's algorithm, the second small write would wait for the backend's delayed ACK of the first.
func TestAClientsSecondWriteIsNotHeldBack(t *testing.T) {
	s, firstSent := newServer(t), make(chan struct{})
	l := start(t, Listen, Config{Picker: inOrder(s.Upstream), StartAfter: firstSent})
	client := dial(t, l)
	send(t, client, "first")
	close(firstSent)
	backend := s.accept(t)
	expect(t, backend, "first")
	send(t, client, "second")
	expect(t, backend, "second")

	var delayed []bool
	for _, socket := range l.watched() {
		socket.pair.mu.Lock()
		on, err := unix.GetsockoptInt(int(socket.Socket), unix.IPPROTO_TCP, unix.TCP_NODELAY)
		socket.pair.mu.Unlock()
		must(t, err)
		delayed = append(delayed, on == 0)
	}
	if !slices.Equal(delayed, []bool{false, false}) {
		t.Errorf("the sockets lack TCP_NODELAY: %v; want two that have it", delayed)
	}
}
