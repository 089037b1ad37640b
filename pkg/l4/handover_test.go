package l4_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

// succeed opens a successor, which is closed when the test ends.
func succeed(t *testing.T, old *l4.Balancer, opts l4.Options) *l4.Balancer {
	t.Helper()
	var err error
	opts.Inherited, err = old.Files()
	must(t, err)
	next, err := l4.Open(opts)
	for _, f := range opts.Inherited {
		f.Close()
	}
	must(t, err)
	t.Cleanup(func() { must(t, next.Close()) })
	return next
}

// echoing returns a balancer under HookUserspace, and its one service.
func echoing(t *testing.T) (*l4.Balancer, l4.Service) {
	t.Helper()
	server, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { server.Close() })
	go func() {
		for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	b, err := l4.Open(l4.Options{Hook: l4.HookUserspace})
	must(t, err)
	t.Cleanup(func() { must(t, b.Close()) })
	s := l4.Service{Name: "echo", Listen: []netip.AddrPort{freeAddress()}, Backends: backends(addressOf(server))}
	must(t, b.Apply([]l4.Service{s}))
	return b, s
}

func dialEcho(t *testing.T, s l4.Service) *net.TCPConn {
	t.Helper()
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(s.Listen[0]))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = conn.Write([]byte{1})
	must(t, err)
	_, err = conn.Read(make([]byte, 1))
	must(t, err)
	return conn
}

func TestBusyConnectionsMoveWithEveryByte(t *testing.T) {
	b, s := echoing(t)
	var (
		stop    atomic.Bool
		clients sync.WaitGroup
	)
	const count = 8
	for i := range count {
		conn := dialEcho(t, s)
		clients.Go(func() {
			source, sent, echoed := rand.NewChaCha8([32]byte{byte(i)}), make([]byte, 100<<(i%2*10)), make([]byte, 100<<(i%2*10))
			for !stop.Load() {
				_, _ = source.Read(sent)
				_, errWrite := conn.Write(sent)
				if _, err := io.ReadFull(conn, echoed); errWrite != nil || err != nil || !bytes.Equal(sent, echoed) {
					t.Errorf("client %d did not get back what it sent: %v", i, errors.Join(errWrite, err))
					return
				}
			}
		})
	}
	defer clients.Wait()
	defer stop.Store(true)

	for range 30 {
		next := succeed(t, b, l4.Options{Hook: l4.HookUserspace})
		b.Suspend()
		must(t, errors.Join(next.Resume(), next.Apply([]l4.Service{s}), b.Leave()))
		eventually.True(t, patience, "the successor has them all", func() bool {
			stats, err := next.Stats()
			return err == nil && stats.Backends[0].Proxied == count
		})
		must(t, errors.Join(b.Shutdown(t.Context()), b.Close()))
		b = next
	}
}

func TestASuccessorAcceptsNothingUntilItsPredecessorLeaves(t *testing.T) {
	old, s := echoing(t)
	next := succeed(t, old, l4.Options{Hook: l4.HookUserspace})
	expectError(t, next.Apply([]l4.Service{s}), "being handed over")
	expectError(t, old.Leave(), "call Files and Suspend first")
	old.Suspend()
	must(t, errors.Join(next.Resume(), next.Apply([]l4.Service{s})))
	for range 20 {
		dialEcho(t, s)
	}
	stats, err := old.Stats()
	must(t, err)
	expectEqual(t, "the old one's connections", stats.Backends[0].Proxied, 20)

	more := s
	more.Listen = []netip.AddrPort{freeAddress()}
	expectError(t, old.Apply([]l4.Service{more}), "being handed over")
	must(t, errors.Join(next.Close(), old.Resume(), old.Apply([]l4.Service{more})))
	dialEcho(t, more)
}

// The names and the packets pass between releases.
func TestWhatASuccessorGetsIsAsReleased(t *testing.T) {
	old, s := echoing(t)
	twin := s
	twin.Name, twin.Protocol = "udp", l4.UDP
	must(t, old.Apply([]l4.Service{s, twin}))
	conn := dialEcho(t, s)
	files, err := old.Files()
	must(t, err)
	var names []string
	for _, f := range files {
		defer f.Close()
		names = append(names, f.Name())
	}
	handoverSocket := files[slices.Index(names, "connections")]
	slices.Sort(names)
	expectEqual(t, "the names", fmt.Sprintf("%q", names), fmt.Sprintf(`["connections" "tcp %v" "udp %[1]v"]`, s.Listen[0]))

	old.Suspend()
	must(t, errors.Join(old.Leave(), old.Shutdown(t.Context()), old.Close()))
	receive := func() (text string, peers []string) {
		payload, control := make([]byte, 256), make([]byte, 256)
		n, controlLen, _, _, err := unix.Recvmsg(int(handoverSocket.Fd()), payload, control, unix.MSG_CMSG_CLOEXEC)
		must(t, err)
		messages, _ := unix.ParseSocketControlMessage(control[:controlLen])
		for _, m := range messages {
			fds, _ := unix.ParseUnixRights(&m)
			for _, fd := range fds {
				f := os.NewFile(uintptr(fd), "")
				moved, err := net.FileConn(f)
				must(t, err)
				peers = append(peers, moved.RemoteAddr().String())
				must(t, errors.Join(f.Close(), moved.Close()))
			}
		}
		return string(payload[:n]), peers
	}
	expectEqual(t, "the first packet", fmt.Sprint(receive()), "left[]")
	expectEqual(t, "the second", fmt.Sprint(receive()), fmt.Sprintf("%v %v[%v %[2]v]", s.Listen[0], s.Backends[0].Address, conn.LocalAddr()))
}

func TestOnlyTheBalancerThatHasResumedWrites(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookTC})
	r.holdVIPs(t)
	noted := func(note string) l4.Service {
		s := service(l4.NAT, r.one)
		change(s, r.one, func(b *l4.Backend) { b.Note = note })
		return s
	}
	// pinnedNote has a successor look, and apply a note of its own.
	pinnedNote := func(meanwhile func()) (*l4.Balancer, string) {
		next := succeed(t, r.Balancer, r.opts)
		r.Suspend()
		meanwhile()
		must(t, next.Resume())
		found := next.Backends(l4.TCP, noted("").Listen[0])[0].Note
		must(t, next.Apply([]l4.Service{noted("the successor's")}))
		return next, found
	}
	r.apply(t, noted("before"))
	files, err := r.Files()
	must(t, err)
	if !slices.ContainsFunc(files, func(f *os.File) bool { return f.Name() == "lock" }) {
		t.Error("no file is named lock, as in every release")
	}
	for _, f := range files {
		f.Close()
	}

	next, found := pinnedNote(func() { r.apply(t, noted("while suspended")) })
	expectEqual(t, "the pinned note", found, "before")
	must(t, errors.Join(next.Close(), r.Resume()))
	next, found = pinnedNote(func() {})
	expectEqual(t, "the pinned note", found, "while suspended")

	// Having left, the old one no longer holds the lock.
	must(t, r.Leave())
	expectError(t, l4.Detach(r.opts.PinDir), "already running")
	must(t, errors.Join(next.Close(), l4.Detach(r.opts.PinDir)))
}
