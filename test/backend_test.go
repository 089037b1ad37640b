package test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/lab"
)

const (
	echoPort   = "7000"
	healthPort = "7001"

	// goodbye is the line after which a backend closes the connection.
	goodbye = "goodbye"
)

// backend is a process that answers each line with its name and that line.
type backend struct {
	t       *testing.T
	name    string
	host    *lab.Host
	process *lab.Process
}

// addBackend starts the next of b1, b2 and so on, and puts it in the config.
func (r *rig) addBackend() *backend {
	r.t.Helper()
	host, _ := r.addServer("b")
	b := &backend{t: r.t, name: host.String(), host: host}
	b.process = r.start(host, asBackend.command(b.name))
	eventually(r.t, func() error {
		_, err := b.call(http.MethodGet, "/readyz")
		return err
	})
	return b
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

// serveBackend is the backend's own side.
func serveBackend(name string) error {
	listener, err := net.Listen("tcp4", ":"+echoPort)
	if err != nil {
		return err
	}
	failed := make(chan error)
	go func() { failed <- http.ListenAndServe(":"+healthPort, healthHandler()) }()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				failed <- err
				return
			}
			go echo(name, conn.(*net.TCPConn))
		}
	}()
	return <-failed
}

func echo(name string, conn *net.TCPConn) {
	defer conn.Close()
	_ = conn.SetKeepAlive(false) // An idle connection must be truly silent.
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		fmt.Fprintln(conn, name, lines.Text())
		if lines.Text() == goodbye {
			return
		}
	}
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
