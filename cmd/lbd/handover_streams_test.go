package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/lbd/lbd/internal/eventually"
)

func (n *node) statusText() string { return expectExit(n.t, 0, n.args("status")) }

func (n *node) awaitMetric(line string) {
	n.t.Helper()
	eventually.Contains(n.t, patience, line+"\n", func() string { return n.get("/metrics") })
}

// holding returns a node whose first process has a stream from each of a and b, and has handed over.
func holding(t *testing.T, edit func(*node)) (n *node, fromA, fromB *stream, next *generation) {
	t.Helper()
	n, _ = upgradable(t)
	edit(n)
	n.setL7("")
	n.start()
	s := n.connect(nil)
	fromA, fromB = s.streamFrom(n.backends[0]), s.streamFrom(n.backends[1])
	return n, fromA, fromB, n.handOver()
}

func echoMessages(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	both := websocket.NetConn(context.Background(), conn, websocket.MessageText)
	defer both.Close()
	_, _ = io.Copy(both, both)
}

func TestStreamsRunToTheirEndThroughSeveralHandovers(t *testing.T) {
	t.Parallel()
	echo := httptest.NewServer(http.HandlerFunc(echoMessages))
	t.Cleanup(echo.Close)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server, service := grpc.NewServer(), health.NewServer()
	healthpb.RegisterHealthServer(server, service)
	go func() { _ = server.Serve(listener) }() // It ends with Stop.
	t.Cleanup(server.Stop)

	n, _ := upgradable(t)
	n.shutdownTimeout = "300ms"
	n.extra += fmt.Sprintf("  - {name: echo, backends: [{name: e, address: %q}]}\n  - {name: grpc, protocol: h2, backends: [{name: g, address: %q}]}\n",
		echo.Listener.Addr(), listener.Addr())
	n.setL7("routes: [{path: /echo, pool: echo}, {pathPrefix: /grpc.health.v1.Health, pool: grpc}]")
	n.start()
	ctx, cancel := context.WithTimeout(t.Context(), 4*patience)
	defer cancel()

	// Each process gets a stream of another kind.
	socket, _, err := websocket.Dial(ctx, "ws://"+n.listen+"/echo", nil) //nolint:bodyclose // The socket owns it.
	must(t, err)
	second := n.handOver()
	channel, err := grpc.NewClient(n.listen, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer channel.Close()
	call, err := healthpb.NewHealthClient(channel).Watch(ctx, &healthpb.HealthCheckRequest{})
	must(t, err)
	_, err = call.Recv()
	must(t, err)
	n.handOver()
	n.handOver()

	expectPhrases(t, n.get("/metrics"),
		`lbd_backend_connections{backend="e",pool="echo",service="web",tier="l7"} 1`,
		`lbd_backend_connections{backend="g",pool="grpc",service="web",tier="l7"} 1`)
	n.awaitMetric("lbd_old_processes 2")
	expectPhrases(t, n.statusText(), fmt.Sprintf("old process %d  handed over", second.pid), "has 1 connection and 1 request open; it resets them in 2")
	time.Sleep(time.Second) // longer than shutdownTimeout

	must(t, socket.Write(ctx, websocket.MessageText, []byte("hello")))
	if _, got, err := socket.Read(ctx); string(got) != "hello" {
		t.Errorf("the WebSocket gives %q, %v", got, err)
	}
	service.Shutdown()
	if update, err := call.Recv(); update.GetStatus() != healthpb.HealthCheckResponse_NOT_SERVING {
		t.Errorf("the gRPC stream gives %v, %v", update, err)
	}

	must(t, socket.Close(websocket.StatusNormalClosure, ""))
	n.expectCleanExit()
	n.awaitMetric("lbd_old_processes 1")
	channel.Close()
	second.awaitExit()
	n.awaitMetric("lbd_old_processes 0")
}

func TestDrainWaitsForAnOldProcess(t *testing.T) {
	t.Parallel()
	n, fromA, fromB, _ := holding(t, func(*node) {})
	outcome := n.inBackground("drain", "p/a", "--wait")
	n.await("a=draining b=ready c=ready")
	expectExit(t, 0, n.args("drain", "p/a"), "1 connection, 1 request left")
	time.Sleep(time.Second) // the command looks four times a second
	fromA.expectAlive()
	fromA.Close()
	expectPhrases(t, outcome(), "exit 0", "1 request left", "p/a is drained")
	fromB.expectAlive()
}

func TestTheServingProcessDecidesOnAnOldOnesStreams(t *testing.T) {
	t.Parallel()
	for name, takeOutA := range map[string]func(*node){
		"a drain request": func(n *node) { expectExit(n.t, 0, n.args("drain", "p/a")) },
		"a reload":        func(n *node) { n.backends = n.backends[1:]; n.reload() },
		"a handover":      func(n *node) { n.backends = n.backends[1:]; n.write(); n.handOver() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, fromA, fromB, _ := holding(t, func(*node) {})
			n.drainTimeout = "5s" // the first process has an hour
			n.reload()
			takeOutA(n)
			fromA.expectReset()
			fromB.expectAlive()
		})
	}
}

func TestAnOldProcessThatNoLongerProbesHearsOfABackendThatIsDown(t *testing.T) {
	t.Parallel()
	n, _ := upgradable(t)
	n.setL7("")
	n.start()
	s := n.connect(nil)
	s.timeout = 4 * patience
	fromA, fromB := s.streamFrom(n.backends[0]), s.streamFrom(n.backends[1])
	n.handOver()
	eventually.Contains(t, patience, "no longer probing", n.log)
	n.backends[0].set(hung)
	fromA.expectReset()
	fromB.expectAlive()
}

func TestABackendThatLeavesWithAHandoverStaysInTheStatusWhileItIsInUse(t *testing.T) {
	t.Parallel()
	n, c := upgradable(t)
	n.setL7(canaryAt(100))
	n.start()
	open := n.connect(nil).streamFrom(c)
	n.extra = fmt.Sprintf("  - {name: next, backends: [{name: d, address: %q}]}\n", newBackend(t, "d").address)
	n.write()
	n.handOver()
	n.handOver()
	time.Sleep(3 * time.Second) // an idle one would have left by now
	n.await("a=ready b=ready d=ready c=draining")
	open.expectAlive()
	open.Close()
	n.await("a=ready b=ready d=ready")
}

func TestAHalfClosedConnectionInAnOldProcessIsCountedAndDrained(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	// The backend keeps the connection on which it has read a request to its end. The others are probes.
	asked := make(chan net.Conn, 1)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				if request, _ := io.ReadAll(conn); len(request) > 0 {
					asked <- conn
				} else {
					conn.Close()
				}
			}()
		}
	}()
	n, _ := upgradable(t)
	n.service = "pool: raw"
	n.extra = fmt.Sprintf("  - {name: raw, drainTimeout: 5s, health: {type: tcp}, backends: [{name: r, address: %q}]}\n", listener.Addr())
	n.write()
	n.start()
	conn, err := net.Dial("tcp", n.listen)
	must(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "a request")
	must(t, conn.(*net.TCPConn).CloseWrite())
	defer (<-asked).Close()

	n.handOver()
	n.awaitMetric(`lbd_l4_proxied_connections{backend="r",service="web"} 1`)
	expectExit(t, 0, n.args("drain", "raw/r", "--force", "--wait"), "raw/r is drained")
	expectReset(t, &client{conn, "r"})
	n.expectCleanExit()
}

func TestTheOldestProcessStopsWhenThereAreTooMany(t *testing.T) {
	t.Parallel()
	const most = 8
	n, c := upgradable(t)
	n.shutdownTimeout = "300ms"
	n.setL7(canaryAt(100))
	n.start()
	var open []*stream
	for range most + 1 {
		s := n.connect(nil)
		s.timeout = 4 * patience
		open = append(open, s.streamFrom(c))
		n.handOver()
	}
	open[0].expectReset()
	n.expectCleanExit()
	n.awaitMetric(fmt.Sprint("lbd_old_processes ", most))
	n.awaitMetric(fmt.Sprint(`lbd_backend_connections{backend="c",pool="next",service="web",tier="l7"} `, most))
}

// systemd starts the next lbd only when every process has gone, so the one that accepts must go last.
func TestAStopServesUntilTheOldProcessesHaveFinished(t *testing.T) {
	t.Parallel()
	for name, signalsAll := range map[string]bool{"of the unit": true, "of the serving process": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, fromA, fromB, next := holding(t, func(*node) {})
			if next.signal(syscall.SIGTERM); signalsAll {
				n.signal(syscall.SIGTERM)
			}
			eventually.Contains(t, patience, "it resets them in 59m", n.statusText)
			time.Sleep(2 * time.Second) // longer than it would stay for its own sake
			n.amidNewClients(fromA.expectAlive)
			fromA.Close()
			fromB.Close()
			n.expectCleanExit()
			next.awaitExit()
		})
	}
}

func TestAnOldProcessDoesNotHoldUpTheRestartAfterACrash(t *testing.T) {
	t.Parallel()
	n, fromA, _, next := holding(t, func(*node) {})
	next.signal(syscall.SIGKILL)
	next.awaitExit()
	time.Sleep(time.Second) // it reports four times a second
	fromA.expectAlive()
	n.signal(syscall.SIGTERM) // as systemd does to what is left of the unit
	fromA.expectReset()
	n.expectCleanExit()
}

func TestAnOldProcessThatNobodyHearsStopsAfterShutdownTimeout(t *testing.T) {
	t.Parallel()
	n, fromA, _, next := holding(t, func(n *node) { n.shutdownTimeout = "300ms" })
	next.signal(syscall.SIGKILL)
	fromA.expectReset()
	n.expectCleanExit()
}

func TestAKilledOldProcessNoLongerCounts(t *testing.T) {
	t.Parallel()
	n, _, _, _ := holding(t, func(*node) {})
	n.awaitMetric("lbd_old_processes 1")
	n.signal(syscall.SIGKILL)
	n.wait()
	if text := n.statusText(); strings.Contains(text, "old process") {
		t.Errorf("the status is:\n%s", text)
	}
}

func TestWatchesMoveToTheNewProcessAFewAtATime(t *testing.T) {
	t.Parallel()
	n, _ := upgradable(t)
	n.withAPIServer()
	n.setL7("")
	n.start()
	s := n.connect(nil)
	var expectEnds []func()
	for range 16 {
		expectEnds = append(expectEnds, s.watch())
	}
	time.Sleep(2 * time.Second) // all are now old enough to be ended
	began := time.Now()
	n.handOver()
	for _, expectCleanEnd := range expectEnds {
		expectCleanEnd()
	}
	// Four go at once, and four more every half second.
	if took := time.Since(began); took < 1500*time.Millisecond {
		t.Errorf("all had ended after only %v", took)
	}
	n.expectCleanExit()
}
