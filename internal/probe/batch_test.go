package probe_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/probe"
)

func TestABatchSendsEachRequestWholeAndOnce(t *testing.T) {
	for _, size := range []int{1, 8 << 20} { // The larger one does not fit into a socket's buffer.
		h, l := health(model.ProbeHTTP), listen(t)
		h.Headers = http.Header{"X-Padding": {strings.Repeat("x", size)}}
		ended := make(chan [][]pool.Probe, 1)
		go func() { ended <- probe.New(h).ProbeInBatch(t.Context(), times(probe.MinBatch, addressOf(l))...) }()
		time.Sleep(30 * time.Millisecond) // The batch stops polling meanwhile.
		for range probe.MinBatch {
			conn := accept(t, l)
			input := bufio.NewReader(conn)
			if request, err := http.ReadRequest(input); err != nil || len(request.Header.Get("X-Padding")) != size {
				t.Fatalf("the request with %d bytes of padding is not whole: %v", size, err)
			}
			_, _ = io.WriteString(conn, "HTTP/1.1 204 OK\r\n\r\n")
			if more, _ := io.ReadAll(input); len(more) > 0 {
				t.Errorf("%d bytes follow the request", len(more))
			}
		}
		for _, reports := range <-ended {
			checkVerdict(t, reports, addressOf(l), pool.Passed, "")
		}
	}
}

func TestFrozenBackendsDelayNoOtherProbeOfTheirBatch(t *testing.T) {
	h := health(model.ProbeHTTP)
	h.Interval = time.Hour
	s, p, due := probe.NewScheduler(func(int) {}), probe.New(h), time.Now().Add(20*time.Millisecond)
	passed := make(chan netip.AddrPort, 1)
	for _, backend := range append(times(probe.MinBatch, addressOf(listen(t))), serveRaw(t, respond(200, ""))) {
		t.Cleanup(s.Watch(p, backend, due, 0, func(r pool.Probe) {
			if r.Outcome == pool.Passed {
				passed <- r.Address
			}
		}).Stop)
	}
	select {
	case <-passed:
	case <-time.After(h.Timeout / 2):
		t.Error("the healthy backend has no verdict")
	}
}

func accept(t *testing.T, l net.Listener) *net.TCPConn {
	t.Helper()
	conn, err := l.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
	return conn.(*net.TCPConn)
}

func TestTCPPassesIfTheBackendResetsAfterTheHandshake(t *testing.T) {
	for _, finFirst := range []bool{false, true} {
		l := listen(t)
		reports := probe.New(health(model.ProbeTCP)).PollAfter(t.Context(), addressOf(l), func() {
			conn := accept(t, l)
			if finFirst {
				_ = conn.CloseWrite()
			}
			_ = conn.SetLinger(0)
			conn.Close()
		})
		checkVerdict(t, reports, addressOf(l), pool.Passed, "")
	}
}

func TestTCPSendsNoResetToABackendThatSpeaksFirst(t *testing.T) {
	l := listen(t)
	var conn *net.TCPConn
	reports := probe.New(health(model.ProbeTCP)).PollAfter(t.Context(), addressOf(l), func() {
		conn = accept(t, l)
		_, _ = io.WriteString(conn, "220 ready\r\n")
		time.Sleep(50 * time.Millisecond) // A busy kernel may deliver the greeting after Write has returned.
	})
	checkVerdict(t, reports, addressOf(l), pool.Passed, "")
	if _, err := io.ReadAll(conn); err != nil {
		t.Errorf("the backend's read got %v", err)
	}
}

func TestABatchClosesItsSockets(t *testing.T) {
	closed, h := listen(t), health(model.ProbeHTTP)
	h.Timeout = brief
	backends := []netip.AddrPort{
		addressOf(closed), addressOf(listen(t)), serveRaw(t, respond(200, "")), serveRaw(t, say("H")), serveRaw(t, func(*net.TCPConn) {}),
	}
	closed.Close()
	before := openSockets(t)
	probe.New(h).ProbeInBatch(t.Context(), backends...)
	eventually.True(t, 30*time.Second, "both ends have closed every new socket", func() bool {
		return !slices.ContainsFunc(openSockets(t), func(socket string) bool { return !slices.Contains(before, socket) })
	})
}

func openSockets(t *testing.T) (sockets []string) {
	descriptors, err := filepath.Glob("/proc/self/fd/*")
	if err != nil {
		t.Fatal(err)
	}
	for _, descriptor := range descriptors {
		if name, _ := os.Readlink(descriptor); strings.HasPrefix(name, "socket:") {
			sockets = append(sockets, name)
		}
	}
	return sockets
}
