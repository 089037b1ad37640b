package h1

import (
	"bytes"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/socket"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// dismissAfter is how long a dismissed connection stays open for one more
// request. Closing an idle one can cross a request, and an answer cannot.
const dismissAfter = time.Second

var errClosed = errors.New("the proxy closed the connection")

// headCost is the most memory that net/http and the core take for a part of a head. They copy each
// byte a few times, and each line has an entry in a map, which leaves as much garbage as it grows.
func headCost(text []byte) int { return 3*len(text) + 400*bytes.Count(text, []byte("\n")) }

// Server is the side of a connection that faces a client. It implements
// [stream.Downstream].
type Server struct {
	loop     *loop.Loop
	conn     *serverConn
	handler  stream.Handler
	limits   stream.Limits
	errorLog *log.Logger

	current            *response
	active             bool // a request is being read or answered
	leaving, dismissed bool
	dismissal          *loop.Timer
}

// NewServer takes a connection that has no request under way. net/http's own
// complaints go to errorLog.
func NewServer(l *loop.Loop, s *socket.Conn, handler stream.Handler, limits stream.Limits, errorLog *log.Logger) *Server {
	conn := &serverConn{Conn: s, closed: make(chan struct{}), meter: limits.Account.NewMeter(headCost)}
	return &Server{loop: l, conn: conn, handler: handler, limits: limits, errorLog: errorLog}
}

// Serve implements [stream.Downstream].
func (s *Server) Serve() {
	server := &http.Server{
		Handler: http.HandlerFunc(s.serveRequest), ConnState: s.noteState, ErrorLog: s.errorLog, Protocols: new(http.Protocols),
		MaxHeaderBytes: s.limits.HeaderBytes, ReadHeaderTimeout: stream.GreetingTimeout, DisableGeneralOptionsHandler: true,
	}
	server.Protocols.SetHTTP1(true)
	_ = server.Serve(&oneConn{conn: s.conn}) // It returns at its second Accept.
	<-s.conn.closed
	s.loop.Do(func() {
		s.active = true
		s.dismissal.Stop()
	})
	s.conn.Linger()
}

func (s *Server) noteState(_ net.Conn, state http.ConnState) {
	s.loop.Do(func() {
		if state == http.StateIdle {
			s.conn.meter.Restart()
		}
		s.active = state != http.StateIdle && state != http.StateNew
		s.armDismissal()
	})
}

// GoAway puts "Connection: close" on the next response.
func (s *Server) GoAway() { s.leaving = true }

// Dismiss implements [stream.Downstream].
func (s *Server) Dismiss() {
	s.leaving, s.dismissed = true, true
	s.armDismissal()
}

func (s *Server) armDismissal() {
	s.dismissal.Stop()
	if s.dismissed && !s.active {
		s.dismissal = s.loop.After(dismissAfter, s.conn.stopReading)
	}
}

// Close implements [stream.Downstream].
func (s *Server) Close() {
	if s.current != nil && !s.current.request.ProtoAtLeast(1, 1) {
		s.conn.Abort() // a plain close would end the body
	}
	s.conn.Sever()
	if s.current != nil {
		s.current.Fail(gone(errClosed))
	}
}

// serverConn is the connection as net/http sees it.
type serverConn struct {
	*socket.Conn
	// meter charges for a head from its first byte until the end of its response.
	meter     *loop.Meter
	deaf      atomic.Bool
	closeOnce sync.Once
	closed    chan struct{}
}

// stopReading makes net/http close the connection after the response under way.
func (c *serverConn) stopReading() {
	c.deaf.Store(true)
	c.Interrupt()
}

func (c *serverConn) Read(p []byte) (int, error) {
	if c.deaf.Load() {
		return 0, io.EOF
	}
	n, err := c.Conn.Read(p)
	c.meter.Count(p[:n])
	return n, err
}

// Close leaves the closing to [Server.Serve].
func (c *serverConn) Close() error {
	c.closeOnce.Do(func() { close(c.closed) })
	return nil
}

// oneConn is a listener that has one connection to give.
type oneConn struct {
	conn  net.Conn
	given bool
}

func (l *oneConn) Accept() (net.Conn, error) {
	if l.given {
		return nil, net.ErrClosed
	}
	l.given = true
	return l.conn, nil
}

func (l *oneConn) Addr() net.Addr { return l.conn.LocalAddr() }
func (l *oneConn) Close() error   { return nil }
