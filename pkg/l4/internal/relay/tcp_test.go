package relay

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
)

// eachWay runs test on a relayed connection, once from each end.
func eachWay(t *testing.T, test func(t *testing.T, near, far *net.TCPConn)) {
	for _, end := range []string{"client", "backend"} {
		t.Run(end, func(t *testing.T) {
			s := newServer(t)
			near, far := s.through(t, start(t, Listen, Config{Picker: inOrder(s.Upstream)}))
			if end == "backend" {
				near, far = far, near
			}
			test(t, near, far)
			eventually.True(t, patience, "the connection is released", func() bool { return s.Open() == 0 })
		})
	}
}

func TestBulkDataSurvivesAHalfClose(t *testing.T) {
	eachWay(t, func(t *testing.T, near, far *net.TCPConn) {
		must(t, near.CloseWrite())
		expectEnd(t, far, io.EOF)
		want := make([]byte, 8<<20)
		rand.Read(want)
		go func() {
			_, _ = far.Write(want)
			far.Close()
		}()
		if got, err := io.ReadAll(near); err != nil || !bytes.Equal(got, want) {
			t.Errorf("read %d bytes, %v; want the %d sent", len(got), err, len(want))
		}
	})
}

func TestAResetIsPassedOn(t *testing.T) {
	eachWay(t, func(t *testing.T, near, far *net.TCPConn) {
		send(t, near, "last words")
		abort(near)
		expect(t, far, "last words")
		expectReset(t, far)
	})
}

// fill writes until nothing on the way has room for more.
func fill(t *testing.T, conn net.Conn) {
	t.Helper()
	for chunk := make([]byte, 1<<20); ; {
		must(t, conn.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
		n, err := conn.Write(chunk)
		if n == 0 && errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			must(t, err)
		}
	}
}

// Which direction meets a reset first is a race, so this takes the write's part.
func TestAResetThatAWriteMeetsIsNoCleanEnd(t *testing.T) {
	s := newServer(t)
	connect := func() (outer, inner *net.TCPConn) {
		outer, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(s.Address))
		must(t, err)
		own(t, outer)
		return outer, s.accept(t)
	}
	client, clientSide := connect()
	backend, backendSide := connect()
	abort(backend)
	eventually.True(t, patience, "a write has met the reset", func() bool {
		_, err := backendSide.Write([]byte("?"))
		return err != nil
	})
	p := start(t, Listen, Config{}).newPair(take(clientSide), netip.AddrPort{}, netip.AddrPort{})
	p.backend.Socket, p.backend.broken, p.claim = take(backendSide), true, s.Acquire()
	err := p.poller.watch(&p.backend)
	p.start(nil)
	p.mu.Unlock()
	must(t, err)
	expectReset(t, client)
}

func TestAnOpenConnectionTakesNoGoroutine(t *testing.T) {
	const connections = 50
	s := newServer(t)
	l := start(t, Listen, Config{Picker: inOrder(s.Upstream)})
	before := runtime.NumGoroutine()
	for range connections {
		s.through(t, l)
	}
	if added := runtime.NumGoroutine() - before; added >= connections/2 {
		t.Errorf("%d connections take %d goroutines", connections, added)
	}
}

func TestAPeerThatNeverReadsCannotHoldABrokenConnection(t *testing.T) {
	eachWay(t, func(t *testing.T, near, far *net.TCPConn) {
		fill(t, near)
		fill(t, far)
		abort(near)
	})
}

// newSilentUpstream returns one whose backlog is full, so that SYNs go unanswered.
func newSilentUpstream(t *testing.T) *Upstream {
	s := newServer(t)
	raw, err := s.listener.SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) { must(t, unix.Listen(int(fd), 0)) }))
	conn, err := net.Dial("tcp", s.Address.String())
	must(t, err)
	own(t, conn)
	return s.Upstream
}

func TestAFailedDialTriesAnotherUpstream(t *testing.T) {
	refusing, silent, good := newServer(t), newSilentUpstream(t), newServer(t)
	l := start(t, Listen, Config{Picker: inOrder(refusing.Upstream, silent, good.Upstream), IdleTimeout: dialTimeout / 2})
	must(t, refusing.listener.Close())
	good.through(t, l)
	expectStats(t, refusing.Upstream, Stats{Refused: 1})
	expectStats(t, silent, Stats{Unanswered: 1})
	expectStats(t, good.Upstream, Stats{Open: 1, Opened: 1, Packets: 1, Bytes: 1, Requests: 1})
}

func TestWithNoUpstreamLeftTheClientIsReset(t *testing.T) {
	refusing, asked := newServer(t), make(chan netip.AddrPort)
	l := start(t, Listen, Config{Picker: PickerFunc(func(client netip.AddrPort, tried []*Upstream) *Claim {
		if len(tried) == 0 {
			asked <- client
		}
		return inOrder(refusing.Upstream).Pick(client, tried)
	})})
	must(t, refusing.listener.Close())
	client := dial(t, l)
	if got := <-asked; got.String() != client.LocalAddr().String() {
		t.Errorf("picked for %s, want %s", got, client.LocalAddr())
	}
	expectReset(t, client)
}

func TestLeastConnHoldsInABurst(t *testing.T) {
	a, b := newServer(t), newServer(t)
	var mu sync.Mutex
	l := start(t, Listen, Config{Picker: PickerFunc(func(netip.AddrPort, []*Upstream) *Claim {
		mu.Lock()
		defer mu.Unlock()
		if a.Open() <= b.Open() {
			return a.Acquire()
		}
		return b.Acquire()
	})})
	for range 100 {
		dial(t, l)
	}
	eventually.True(t, patience, "each has 50", func() bool { return a.Stats().Opened == 50 && b.Stats().Opened == 50 })
}

func TestTrafficEitherWayPostponesTheIdleTimeout(t *testing.T) {
	const idle = 400 * time.Millisecond
	s := newServer(t)
	l := start(t, Listen, Config{Picker: inOrder(s.Upstream), IdleTimeout: idle})
	uploader, sink := s.through(t, l)
	downloader, source := s.through(t, l)
	for range 40 {
		time.Sleep(idle / 20)
		send(t, uploader, "up")
		send(t, source, "down")
		expect(t, sink, "up")
		expect(t, downloader, "down")
	}
	expectReset(t, uploader, sink, downloader, source)
}

func TestANewIdleTimeoutReachesOpenConnections(t *testing.T) {
	s := newServer(t)
	l := start(t, Listen, Config{Picker: inOrder(s.Upstream), IdleTimeout: time.Hour})
	client, backend := s.through(t, l)
	l.SetIdleTimeout(10 * time.Millisecond)
	expectReset(t, client, backend)
}

func TestAcceptSurvivesALackOfDescriptors(t *testing.T) {
	s := newServer(t)
	l := start(t, Listen, Config{Picker: inOrder(s.Upstream)})
	waiting, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	must(t, err)
	defer unix.Close(waiting)

	var limit unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}))
	err = unix.Connect(waiting, &unix.SockaddrInet4{Addr: l.Addr().Addr().As4(), Port: int(l.Addr().Port())})
	time.Sleep(5 * errorPause)
	must(t, errors.Join(err, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)))
	s.accept(t)
}
