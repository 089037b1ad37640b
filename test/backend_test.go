package test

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

const (
	echoPort   = "7000"
	healthPort = "7001"
	webPort    = "7002"

	// goodbye is the line after which a backend closes the connection.
	goodbye = "goodbye"
	// trickle is the line after which it sends dots, until it gets the next line.
	trickle = "trickle"
)

// backend is a process that answers each line with its name and that line. It
// is also a web server: see [webHandler].
type backend struct {
	t       *testing.T
	rig     *rig
	name    string
	host    *lab.Host
	process *lab.Process
}

// addBackend starts the next of b1, b2 and so on, and puts it in the config.
func (r *rig) addBackend() *backend {
	r.t.Helper()
	host, _ := r.addServer("b")
	b := &backend{t: r.t, rig: r, name: host.String(), host: host}
	b.start()
	return b
}

func (b *backend) start() {
	b.t.Helper()
	args := []string{b.name, "tcp4"}
	if b.rig.config.vip6 != "" {
		args = append(args, "tcp6")
	}
	b.process = b.rig.start(b.host, asBackend.command(args...))
	eventually.Succeeds(b.t, patience, func() error {
		_, err := b.call(http.MethodGet, "/readyz")
		return err
	})
}

func (b *backend) call(method, path string) (string, error) {
	return fetch(b.host, method, "http://"+net.JoinHostPort("127.0.0.1", healthPort)+path)
}

// turnUnready makes /readyz fail from just after the next probe, which is the
// worst moment for lbd, and returns that moment.
func (b *backend) turnUnready() time.Time {
	b.t.Helper()
	answer, err := b.call(http.MethodDelete, "/readiness")
	check(b.t, err)
	moment, err := time.Parse(time.RFC3339Nano, answer)
	check(b.t, err)
	return moment
}

func (b *backend) turnReady() {
	b.t.Helper()
	_, err := b.call(http.MethodPut, "/readiness")
	check(b.t, err)
}

// freeze stops the process. Its kernel still accepts connections and data.
func (b *backend) freeze() {
	b.t.Helper()
	check(b.t, b.process.Signal(unix.SIGSTOP))
	check(b.t, unix.Waitid(unix.P_PID, b.process.Pid, nil, unix.WSTOPPED, nil))
}

// serveBackend is the backend's own side. It returns nil after SIGTERM.
func serveBackend(name string, networks []string) error {
	failed := make(chan error)
	for _, network := range networks {
		listener, err := net.Listen(network, ":"+echoPort)
		if err != nil {
			return err
		}
		go func() { failed <- serveEcho(name, listener) }()
	}
	web, err := net.Listen("tcp4", ":"+webPort)
	if err != nil {
		return err
	}
	go func() { failed <- serveWeb(name, web) }()
	go func() { failed <- http.ListenAndServe(":"+healthPort, healthHandler()) }()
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
	hush := func() {}
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		hush()
		fmt.Fprintln(conn, name, lines.Text())
		switch lines.Text() {
		case goodbye:
			return
		case trickle:
			hush = sendDots(conn)
		}
	}
	hush()
}

// sendDots sends none once hush has returned.
func sendDots(w io.Writer) (hush func()) {
	hushed := make(chan struct{})
	go func() {
		for {
			select {
			case <-hushed:
				return
			case <-time.After(100 * time.Millisecond):
				_, _ = io.WriteString(w, ".") // The reader meets the error too.
			}
		}
	}()
	return sync.OnceFunc(func() { hushed <- struct{}{} })
}

func healthHandler() http.Handler {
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
