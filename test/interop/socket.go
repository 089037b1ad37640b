package interop

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"time"
)

// socket is a connection that is read all the time.
type socket struct {
	conn net.Conn
	// tcp is beneath conn if that has TLS, and else the same.
	tcp *net.TCPConn
	// done is closed when reading has ended.
	done chan struct{}

	mu       sync.Mutex
	received strings.Builder
	ended    progress
}

// newSocket signals on changed whenever something has arrived.
func newSocket(conn net.Conn, tcp *net.TCPConn, changed chan<- struct{}) *socket {
	s := &socket{conn: conn, tcp: tcp, done: make(chan struct{})}
	go func() {
		defer close(s.done)
		buffer := make([]byte, 16<<10)
		for err := error(nil); err == nil; {
			var n int
			n, err = conn.Read(buffer)
			s.mu.Lock()
			s.received.Write(buffer[:n])
			switch {
			case errors.Is(err, io.EOF):
				s.ended = whole
			case err != nil:
				s.ended = cut
			}
			s.mu.Unlock()
			select {
			case changed <- struct{}{}:
			default:
			}
		}
	}()
	return s
}

// read returns all that has arrived so far.
func (s *socket) read() *reader {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &reader{s.received.String(), s.ended}
}

func (s *socket) Write(data []byte) (int, error) {
	_ = s.conn.SetWriteDeadline(time.Now().Add(patience)) // If it fails, so does the write.
	return s.conn.Write(data)
}

func (s *socket) send(text string) error {
	_, err := s.Write([]byte(text))
	return err
}

func (s *socket) closeWrite() error {
	if secure, ok := s.conn.(*tls.Conn); ok {
		if err := secure.CloseWrite(); err != nil {
			return err
		}
	}
	return s.tcp.CloseWrite()
}

func (s *socket) reset() {
	_ = s.tcp.SetLinger(0) // It fails only if the connection is gone already.
	s.tcp.Close()
}
