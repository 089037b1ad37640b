package l4_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

// A server greets with its name and the addresses of the connection as it sees
// them, and then echoes. Over UDP it greets in answer to hello.
const hello = "hello"

type greeting struct {
	server string
	// peer and local are the server's view.
	peer, local string
}

func (g greeting) line() []byte { return fmt.Appendln(nil, g.server, g.peer, g.local) }

// keepQuiet turns off Go's keep-alives, which would make up for a lost reset.
func keepQuiet(c net.Conn) {
	if tcp, ok := c.(*net.TCPConn); ok {
		_ = tcp.SetKeepAlive(false) // it fails only on a closed connection
	}
}

// handler serves a TCP connection, and notes how it ended.
func (r *rig) handler(name string) func(net.Conn) {
	return func(c net.Conn) {
		defer c.Close()
		keepQuiet(c)
		g := greeting{name, c.RemoteAddr().String(), c.LocalAddr().String()}
		_, err := c.Write(g.line())
		if err == nil {
			_, err = io.Copy(struct{ io.Writer }{c}, struct{ io.Reader }{c})
		}
		r.endings.Store(g, err)
	}
}

// serve runs a server on m for both protocols, until the test ends.
func (r *rig) serve(t *testing.T, m *machine, name string, addresses ...netip.AddrPort) {
	t.Helper()
	for _, address := range addresses {
		r.serveTCP(t, m, name, address.String())
		socket, err := m.ListenPacket("udp", address.String())
		must(t, err)
		t.Cleanup(func() { socket.Close() })
		go answerDatagrams(socket, name)
	}
}

func (r *rig) serveTCP(t *testing.T, m *machine, name, address string) {
	t.Helper()
	listener, err := m.Listen("tcp", address)
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			c, err := listener.Accept()
			if err != nil {
				return
			}
			go r.handler(name)(c)
		}
	}()
}

func answerDatagrams(socket net.PacketConn, name string) {
	buf := make([]byte, 1<<14)
	for {
		n, peer, err := socket.ReadFrom(buf)
		if err != nil {
			return
		}
		answer := buf[:n]
		if string(answer) == hello {
			answer = greeting{name, peer.String(), socket.LocalAddr().String()}.line()
		}
		_, _ = socket.WriteTo(answer, peer) // the client notices a loss
	}
}

// conn is a client's connection that has been greeted.
type conn struct {
	net.Conn
	greeting
}

func (m *machine) tryDial(protocol l4.Protocol, to netip.AddrPort, timeout time.Duration) (*conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	socket, err := m.Dial(ctx, string(protocol), to.String())
	if err != nil {
		return nil, err
	}
	keepQuiet(socket)
	c := &conn{Conn: socket}
	if err := c.awaitGreeting(timeout); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *conn) awaitGreeting(timeout time.Duration) error {
	err := c.SetDeadline(time.Now().Add(timeout))
	if _, udp := c.Conn.(*net.UDPConn); udp && err == nil {
		_, err = io.WriteString(c, hello)
	}
	if err == nil {
		_, err = fmt.Fscanln(bufio.NewReader(c), &c.server, &c.peer, &c.local)
	}
	return err
}

func (m *machine) dial(t *testing.T, protocol l4.Protocol, to netip.AddrPort) *conn {
	t.Helper()
	c, err := m.tryDial(protocol, to, patience)
	if err != nil {
		t.Fatalf("from %v: %v", m, err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

// dialFrom is dial for TCP from a given port, which is free again as soon as the connection is closed.
func (m *machine) dialFrom(t *testing.T, from uint16, to netip.AddrPort) *conn {
	t.Helper()
	c, network := &conn{}, "tcp6" // "tcp" would take the port in both families
	if to.Addr().Is4() {
		network = "tcp4"
	}
	must(t, m.Do(func() (err error) {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{Port: int(from)}, Timeout: patience}
		c.Conn, err = dialer.Dial(network, to.String())
		return err
	}))
	t.Cleanup(func() { c.Close() })
	must(t, c.Conn.(*net.TCPConn).SetLinger(0))
	must(t, c.awaitGreeting(patience))
	return c
}

// serverFor returns the server that a connection from the given port reaches.
func (m *machine) serverFor(t *testing.T, from uint16, to netip.AddrPort) string {
	t.Helper()
	c := m.dialFrom(t, from, to)
	defer c.Close()
	return c.server
}

// reach is dial for a connection that the named server must take and echo on.
func (m *machine) reach(t *testing.T, server string, protocol l4.Protocol, to netip.AddrPort) *conn {
	t.Helper()
	c := m.dial(t, protocol, to)
	if c.server != server {
		t.Fatalf("%v reached %s at %v, want %s", m, c.server, to, server)
	}
	expectAlive(t, c)
	return c
}

// awaitReach waits for a change of the network to be followed.
func (m *machine) awaitReach(t *testing.T, to netip.AddrPort) {
	t.Helper()
	eventually.True(t, patience, fmt.Sprint(m, " reaches ", to), func() bool {
		c, err := m.tryDial(l4.TCP, to, time.Second/4)
		return err == nil && c.Close() == nil
	})
}

func (m *machine) expectRefused(t *testing.T, to netip.AddrPort) {
	t.Helper()
	c, err := m.tryDial(l4.TCP, to, patience)
	if err == nil {
		c.Close()
	}
	// The proxy can refuse only once the handshake is over.
	if !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("%v to %v: got %v, want a reset", m, to, err)
	}
}

func (c *conn) from() netip.AddrPort { return netip.MustParseAddrPort(c.LocalAddr().String()) }

func (c *conn) seenAs() netip.AddrPort { return netip.MustParseAddrPort(c.peer) }

// echo sends size bytes, and checks what comes back.
func (c *conn) echo(size int) error {
	sent, got := make([]byte, size), make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent) // never fails
	if err := c.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	written := make(chan error, 1)
	go func() {
		_, err := c.Write(sent)
		written <- err
	}()
	_, err := io.ReadFull(c, got)
	if err = errors.Join(err, <-written); err == nil && !bytes.Equal(sent, got) {
		return errors.New("the echo differs")
	}
	return err
}

func expectAlive(t *testing.T, conns ...*conn) {
	t.Helper()
	for _, c := range conns {
		if err := c.echo(1001); err != nil {
			t.Fatalf("connection to %s: %v", c.server, err)
		}
	}
}

// expectReset sends nothing, so both ends must have been told unasked.
func (r *rig) expectReset(t *testing.T, conns ...*conn) {
	t.Helper()
	for _, c := range conns {
		must(t, c.SetDeadline(time.Now().Add(patience)))
		if _, err := c.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
			t.Fatalf("the client of %s read %v, want a reset", c.server, err)
		}
		if err := r.ending(t, c); !errors.Is(err, syscall.ECONNRESET) {
			t.Fatalf("%s read %v, want a reset", c.server, err)
		}
	}
}

// ending waits for the server's side of c to end, and returns its error.
func (r *rig) ending(t *testing.T, c *conn) (err error) {
	t.Helper()
	eventually.True(t, patience, c.server+" sees the end of "+c.peer, func() bool {
		value, ended := r.endings.LoadAndDelete(c.greeting)
		err, _ = value.(error)
		return ended
	})
	return err
}
