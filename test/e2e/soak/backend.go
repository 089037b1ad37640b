package soak

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/pires/go-proxyproto"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/test/internal/rig"
)

// soakID names a request of the soak.
type soakID int

// An id's braces make it longer in Huffman's code than as it is, so it can be read
// on the wire under HTTP/2 too.
const (
	soakIDHeader = "Request-Id"
	soakIDMark   = "{{{{"
	soakIDFormat = soakIDMark + "%09d}}}}"
	soakIDLength = 17
)

func (id soakID) String() string { return fmt.Sprintf(soakIDFormat, int(id)) }

func parseSoakID(text string) (id soakID, err error) {
	_, err = fmt.Sscanf(text, soakIDFormat, &id)
	return id, err
}

const (
	soakTLSPort = "7443"
	// soakProxyPort takes connections that begin with a PROXY header.
	soakProxyPort   = "7444"
	soakLargestBody = 128 << 10
	// soakPieceGap is the time between the pieces of a stream.
	soakPieceGap = 200 * time.Millisecond
)

var soakLetters = sync.OnceValue(func() []byte {
	random, letters := rand.New(rand.NewPCG(0, 0)), make([]byte, 2*soakLargestBody)
	for i := range letters {
		letters[i] = 'a' + byte(random.IntN(26))
	}
	return letters
})

// text is what a body of that size must be, in either direction.
func (id soakID) text(size int) []byte { return soakLetters()[id%soakLargestBody:][:size] }

// A backend tells its client what it saw in seenHeader, and repeats the request's prefixHeader.
const (
	seenHeader   = "Soak-Seen"
	prefixHeader = "X-Forwarded-Prefix"
)

// soakSeen holds the parts of a request that lbd may have changed.
type soakSeen struct {
	path string
	// user is the auth service's [userHeader], and announced the client in a PROXY header.
	user, announced string
}

func (s soakSeen) String() string {
	return fmt.Sprintf("the path %q, the user %q and the client %q", s.path, s.user, s.announced)
}

func seenIn(r *http.Request) soakSeen {
	seen := soakSeen{path: r.URL.Path, user: r.Header.Get(userHeader)}
	if client, _, _ := net.SplitHostPort(r.RemoteAddr); client == announcedClient {
		seen.announced = client
	}
	return seen
}

// soakStage is how far a request has come in a backend.
type soakStage string

const (
	// soakArrived means that its head was in a socket, which may have been reset since.
	soakArrived soakStage = "arrived"
	soakRan     soakStage = "ran"
	// soakAnswered is noted just before a 200 begins.
	soakAnswered soakStage = "answered"
)

// The signals that a soak's backend obeys, besides SIGTERM.
const (
	soakFailProbes = syscall.SIGUSR1
	soakPassProbes = syscall.SIGUSR2
	soakCloseIdle  = syscall.SIGHUP
)

// soakServer is the server in a backend's process, or in a pod. It records each stage of each request in a file.
type soakServer struct {
	name             string
	records          *os.File
	unready, leaving atomic.Bool
	// busy holds the open connections that have carried a request, and lastBusy when
	// the latest ended, in Unix nanoseconds.
	busy, lastBusy atomic.Int64
	lastDatagram   atomic.Int64
	idle           sync.Map
}

func newSoakServer(name, records string) (*soakServer, error) {
	file, err := os.OpenFile(records, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	return &soakServer{name: name, records: file}, err
}

func (s *soakServer) httpServer() *http.Server {
	server := &http.Server{Handler: s, Protocols: new(http.Protocols), ConnState: s.noteState, ErrorLog: log.New(io.Discard, "", 0)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	return server
}

func (s *soakServer) closeIdle() {
	for conn := range s.idle.Range {
		_ = conn.(*soakSocket).raw.Close()
	}
}

// asSoakBackend is the process of a backend. Its arguments are NAME RECORDS.
var asSoakBackend = rig.Role{Name: "soak-backend", Run: func(args []string) error { return serveSoak(args[0], args[1]) }}

// serveSoak returns nil after SIGTERM, once its clients have left.
func serveSoak(name, records string) error {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, soakFailProbes, soakPassProbes, soakCloseIdle, syscall.SIGTERM)
	s, err := newSoakServer(name, records)
	if err != nil {
		return err
	}
	certificate, err := tls.LoadX509KeyPair("lbd.crt", "lbd.key")
	if err := errors.Join(err, s.serveUDP()); err != nil {
		return err
	}
	config := &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"}}
	server := s.httpServer()
	for port, wrap := range map[string]func(net.Conn) net.Conn{
		rig.WebPort: nil,
		soakTLSPort: func(conn net.Conn) net.Conn { return tls.Server(conn, config) },
		soakProxyPort: func(conn net.Conn) net.Conn {
			return proxyproto.NewConn(conn, proxyproto.WithPolicy(proxyproto.REQUIRE), proxyproto.SetReadHeaderTimeout(0))
		},
	} {
		listener, err := listenWithLargeBuffers(port)
		if err != nil {
			return err
		}
		go func() { log.Fatal(server.Serve(soakListener{listener, s, wrap})) }()
	}

	for {
		switch got := <-signals; got {
		case syscall.SIGTERM:
			s.leave()
			return nil
		case soakCloseIdle:
			s.closeIdle()
		default:
			s.unready.Store(got == soakFailProbes)
		}
	}
}

// listenWithLargeBuffers listens with receive buffers that can hold all that is sent to a frozen process.
func listenWithLargeBuffers(portText string) (net.Listener, error) {
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "listener")
	defer file.Close()
	port, err := strconv.Atoi(portText)
	if err := errors.Join(err,
		unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 16<<20),
		unix.Bind(fd, &unix.SockaddrInet6{Port: port}), unix.Listen(fd, unix.SOMAXCONN)); err != nil {
		return nil, err
	}
	return net.FileListener(file)
}

// leave goes on serving until no request has come for a while. It measures that time in short steps, so
// that a starved process reads its sockets before it decides.
func (s *soakServer) leave() {
	const steps = 10
	s.leaving.Store(true)
	for quiet, last := 0, s.lastBusy.Load(); quiet < steps; quiet++ {
		time.Sleep(2 * rig.ProbeInterval / steps)
		if s.busy.Load() > 0 || s.lastBusy.Load() != last || time.Since(time.Unix(0, s.lastDatagram.Load())) < udpLinger {
			quiet, last = 0, s.lastBusy.Load()
		}
	}
}

func (s *soakServer) noteState(conn net.Conn, state http.ConnState) {
	// A new one stays so if the request that lbd opened it for found room elsewhere.
	if state == http.StateIdle || state == http.StateNew {
		s.idle.Store(conn, nil)
	} else {
		s.idle.Delete(conn)
	}
}

func (s *soakServer) record(stage soakStage, id soakID) {
	if _, err := fmt.Fprintln(s.records, stage, int(id), time.Now().UnixNano()); err != nil {
		log.Fatal(err)
	}
}

// ServeHTTP does as the query says: see [soakRequest].
func (s *soakServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/readyz" {
		w.Header().Set(prefixHeader, r.Header.Get(prefixHeader))
		if s.unready.Load() || s.leaving.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
		return
	}
	id, err := parseSoakID(r.Header.Get(soakIDHeader))
	if err != nil {
		log.Fatalf("%s %s has no id: %v", r.Method, r.URL, err)
	}
	s.record(soakRan, id)
	query := r.URL.Query()
	number := func(key string) int {
		n, _ := strconv.Atoi(query.Get(key)) // The client notices a wrong one.
		return n
	}
	client := r.Header.Get("X-Forwarded-For")
	w.Header().Set(rig.BackendHeader, s.name)
	w.Header().Set(rig.ClientHeader, client)
	w.Header().Set(seenHeader, seenIn(r).String())
	// Under HTTP/2 this is a GOAWAY that crosses other requests, which lbd must resend.
	if client != "" && (number("close") == 1 || s.leaving.Load()) {
		w.Header().Set("Connection", "close")
	}
	if body, err := io.ReadAll(r.Body); err != nil || !bytes.Equal(body, id.text(number("upload"))) {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	if query.Get("refuser") == s.name {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}

	s.record(soakAnswered, id)
	text := id.text(number("download"))
	for left := number("pieces"); left > 1 && r.Context().Err() == nil; left-- {
		n, _ := w.Write(text[:len(text)/left])
		text = text[n:]
		_ = http.NewResponseController(w).Flush()
		time.Sleep(soakPieceGap)
	}
	_, _ = w.Write(text)
}

type soakListener struct {
	net.Listener
	server *soakServer
	// wrap adds TLS or the PROXY protocol. It may be nil.
	wrap func(net.Conn) net.Conn
}

func (l soakListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	socket := &soakSocket{Conn: conn, raw: conn.(*net.TCPConn), server: l.server}
	if l.wrap != nil {
		socket.Conn = l.wrap(conn)
	}
	return socket, nil
}

// soakSocket records the ids that arrive on a connection, even those that HTTP never reads.
type soakSocket struct {
	// Conn is raw, or wraps it.
	net.Conn
	raw    *net.TCPConn
	server *soakServer

	mu           sync.Mutex
	tail         []byte
	used, closed bool
}

func (c *soakSocket) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n, err := c.Conn.Read(p)
	seen := slices.Concat(c.tail, p[:n])
	for {
		at := bytes.Index(seen, []byte(soakIDMark))
		if at < 0 || len(seen)-at < soakIDLength {
			break
		}
		id, err := parseSoakID(string(seen[at:][:soakIDLength]))
		if seen = seen[at+1:]; err != nil {
			continue
		}
		c.server.record(soakArrived, id)
		if !c.used && !c.closed {
			c.used = true
			c.server.busy.Add(1)
		}
	}
	c.tail = seen[max(0, len(seen)-soakIDLength):]
	return n, err
}

// Close first reads what is left, which Linux keeps even after a reset.
func (c *soakSocket) Close() error {
	_ = c.raw.CloseRead() // Reads then never wait.
	_ = c.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, c)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.used && !c.closed {
		c.server.lastBusy.Store(time.Now().UnixNano())
		c.server.busy.Add(-1)
	}
	c.closed = true
	return c.Conn.Close()
}
