package rig

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
)

// The ports of a [Backend], and the lines that its echo server acts on.
const (
	EchoPort   = "7000"
	HealthPort = "7001"
	WebPort    = "7002"

	// Goodbye is the line after which a backend closes the connection.
	Goodbye = "goodbye"
	// Trickle is the line after which it sends dots, until it gets the next line.
	Trickle = "trickle"
)

// Backend is a process that answers each line with its name and that line. It
// is also a web server: see [WebHandler].
type Backend struct {
	T       *testing.T
	Rig     *Rig
	Name    string
	Host    *lab.Host
	Process *lab.Process
}

// AddBackend starts the next of b1, b2 and so on, and puts it in the config.
func (r *Rig) AddBackend() *Backend {
	r.T.Helper()
	host, _ := r.AddServer("b")
	b := &Backend{T: r.T, Rig: r, Name: host.String(), Host: host}
	b.Start()
	return b
}

// Start starts the process, and waits until it answers probes.
func (b *Backend) Start() {
	b.T.Helper()
	args := []string{b.Name, "tcp4"}
	if b.Rig.Config.VIP6 != "" {
		args = append(args, "tcp6")
	}
	b.Process = b.Rig.Start(b.Host, asBackend.Command(args...))
	eventually.Succeeds(b.T, Patience, func() error {
		_, err := b.call(http.MethodGet, "/readyz")
		return err
	})
}

func (b *Backend) call(method, path string) (string, error) {
	return Fetch(b.Host, method, "http://"+net.JoinHostPort("127.0.0.1", HealthPort)+path)
}

// TurnUnready makes /readyz fail from just after the next probe, which is the
// worst moment for lbd, and returns that moment.
func (b *Backend) TurnUnready() time.Time {
	b.T.Helper()
	answer, err := b.call(http.MethodDelete, "/readiness")
	Check(b.T, err)
	moment, err := time.Parse(time.RFC3339Nano, answer)
	Check(b.T, err)
	return moment
}

// TurnReady makes /readyz pass again.
func (b *Backend) TurnReady() {
	b.T.Helper()
	_, err := b.call(http.MethodPut, "/readiness")
	Check(b.T, err)
}

// Freeze stops the process. Its kernel still accepts connections and data.
func (b *Backend) Freeze() {
	b.T.Helper()
	Check(b.T, b.Process.Signal(unix.SIGSTOP))
	Check(b.T, unix.Waitid(unix.P_PID, b.Process.Pid, nil, unix.WSTOPPED, nil))
}

// serveBackend is the main function of a backend's process. It returns nil after SIGTERM.
func serveBackend(name string, networks []string) error {
	failed := make(chan error)
	for _, network := range networks {
		listener, err := net.Listen(network, ":"+EchoPort)
		if err != nil {
			return err
		}
		go func() { failed <- serveEcho(name, listener) }()
	}
	web, err := net.Listen("tcp4", ":"+WebPort)
	if err != nil {
		return err
	}
	go func() { failed <- serveWeb(name, web) }()
	go func() { failed <- http.ListenAndServe(":"+HealthPort, HealthHandler()) }()
	return <-failed
}

func serveEcho(name string, listener net.Listener) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go echo(name, conn.(*net.TCPConn))
	}
}

func echo(name string, conn *net.TCPConn) {
	defer conn.Close()
	_ = conn.SetKeepAlive(false) // An idle connection must be truly silent.
	stop := func() {}
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		stop()
		fmt.Fprintln(conn, name, lines.Text())
		switch lines.Text() {
		case Goodbye:
			return
		case Trickle:
			stop = sendDots(conn)
		}
	}
	stop()
}

// sendDots writes a dot every 100 ms until stop is called.
func sendDots(w io.Writer) (stop func()) {
	stopped := make(chan struct{})
	go func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(100 * time.Millisecond):
				_, _ = io.WriteString(w, ".") // The reader meets the error too.
			}
		}
	}()
	return sync.OnceFunc(func() { stopped <- struct{}{} })
}

// HealthHandler serves a backend's /readyz, and the /readiness by which a test switches it.
func HealthHandler() http.Handler {
	var unready atomic.Bool
	probed := make(chan struct{})
	mux := http.NewServeMux()
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if unready.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
		select {
		case probed <- struct{}{}:
		default:
		}
	})
	mux.HandleFunc("DELETE /readiness", func(w http.ResponseWriter, _ *http.Request) {
		<-probed
		unready.Store(true)
		_, _ = io.WriteString(w, time.Now().Format(time.RFC3339Nano))
	})
	mux.HandleFunc("PUT /readiness", func(http.ResponseWriter, *http.Request) { unready.Store(false) })
	return mux
}
