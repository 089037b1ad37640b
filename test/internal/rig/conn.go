package rig

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// ReplyTimeout leaves room for three retransmissions of a SYN.
const ReplyTimeout = 10 * time.Second

// Conn is a connection through the VIP to a [Backend].
type Conn struct {
	net.Conn
	Reader  *bufio.Reader
	Backend string
	pings   int
}

// Dial connects, and learns which backend answered.
func (r *Rig) Dial() (*Conn, error) { return r.DialAt(VIP) }

// DialAt is [Rig.Dial] for another listen address.
func (r *Rig) DialAt(ip string) (*Conn, error) {
	var socket net.Conn
	err := r.Client.Do(func() (err error) {
		dialer := net.Dialer{Timeout: ReplyTimeout, KeepAlive: -1}
		socket, err = dialer.Dial("tcp", net.JoinHostPort(ip, EchoPort))
		return err
	})
	if err != nil {
		return nil, err
	}
	c := &Conn{Conn: socket, Reader: bufio.NewReaderSize(socket, 64)}
	if c.Backend, err = c.Exchange("hello"); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Exchange sends a line, checks that it is echoed, and returns the name of the backend that answered.
func (c *Conn) Exchange(line string) (backend string, err error) {
	if err := c.SetDeadline(time.Now().Add(ReplyTimeout)); err != nil {
		return "", err
	}
	if _, err := fmt.Fprintln(c, line); err != nil {
		return "", err
	}
	answer, err := c.Reader.ReadString('\n')
	if err != nil {
		return "", fmt.Errorf("from %s: %w", c.LocalAddr(), err)
	}
	backend, echoed, _ := strings.Cut(answer, " ")
	if echoed != line+"\n" {
		return "", fmt.Errorf("from %s: sent %q and read %q", c.LocalAddr(), line, answer)
	}
	return backend, nil
}

// Ping checks that the connection still works in both directions.
func (c *Conn) Ping() error {
	c.pings++
	if _, err := c.Exchange(strconv.Itoa(c.pings)); err != nil {
		return fmt.Errorf("connection to %s: %w", c.Backend, err)
	}
	return nil
}

// Conns is a set of open connections.
type Conns []*Conn

// Open makes n connections, which close when the test ends.
func (r *Rig) Open(n int) Conns {
	r.T.Helper()
	return r.OpenAt(n, VIP)
}

// OpenAt is [Rig.Open] with the connections spread over the addresses in turn.
func (r *Rig) OpenAt(n int, ips ...string) Conns {
	r.T.Helper()
	all := make(Conns, n)
	for i := range all {
		c, err := r.DialAt(ips[i%len(ips)])
		if err != nil {
			r.T.Fatalf("new connection %d of %d: %v", i+1, n, err)
		}
		r.T.Cleanup(func() { c.Close() })
		all[i] = c
	}
	return all
}

// Sample makes n connections, closes them, and returns where they went.
func (r *Rig) Sample(n int) map[string]int {
	r.T.Helper()
	all := r.Open(n)
	all.Close()
	return all.Spread()
}

// Close closes every connection.
func (cs Conns) Close() {
	for _, c := range cs {
		c.Close()
	}
}

// Spread counts the connections of each backend.
func (cs Conns) Spread() map[string]int {
	counts := map[string]int{}
	for _, c := range cs {
		counts[c.Backend]++
	}
	return counts
}

// Split returns the connections of one backend, of which there must be some,
// and the others.
func (cs Conns) Split(t *testing.T, backend string) (its, others Conns) {
	t.Helper()
	its = slices.DeleteFunc(slices.Clone(cs), func(c *Conn) bool { return c.Backend != backend })
	others = slices.DeleteFunc(slices.Clone(cs), func(c *Conn) bool { return c.Backend == backend })
	if len(its) == 0 {
		t.Fatalf("no connection went to %s: %v", backend, cs.Spread())
	}
	return its, others
}

// ExpectAlive pings every connection. after names the preceding event for the error message.
func (cs Conns) ExpectAlive(t *testing.T, after string) {
	t.Helper()
	for i, c := range cs {
		if err := c.Ping(); err != nil {
			t.Fatalf("after %s, number %d of %d: %v", after, i+1, len(cs), err)
		}
	}
}

// AwaitResets only reads, until every connection is reset. It returns how long
// after since the first and the last reset came.
func (cs Conns) AwaitResets(t *testing.T, since time.Time) (first, last time.Duration) {
	t.Helper()
	delays, errs := make([]time.Duration, len(cs)), make([]error, len(cs))
	var readers sync.WaitGroup
	for i, c := range cs {
		Check(t, c.SetDeadline(since.Add(Patience)))
		readers.Go(func() {
			_, errs[i] = c.Reader.ReadByte()
			delays[i] = time.Since(since)
		})
	}
	readers.Wait()
	errs = slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, syscall.ECONNRESET) })
	if len(errs) > 0 {
		t.Fatalf("%d of %d connections were not reset; the first read gave: %v", len(errs), len(cs), errs[0])
	}
	return slices.Min(delays), slices.Max(delays)
}

// During calls step over and over while action runs, and fails if step does.
func During(t *testing.T, action func(), step func() error) {
	t.Helper()
	done, failed := make(chan struct{}), make(chan error, 1)
	go func() {
		defer close(failed)
		for {
			select {
			case <-done:
				return
			case <-time.After(2 * time.Millisecond):
			}
			if err := step(); err != nil {
				failed <- err
				return
			}
		}
	}()
	defer func() {
		close(done)
		Check(t, <-failed)
	}()
	action()
}

// TCPInfo returns the kernel's statistics of the connection.
func (c *Conn) TCPInfo() (info *unix.TCPInfo, _ error) {
	raw, err := c.Conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return nil, err
	}
	var infoErr error
	err = raw.Control(func(fd uintptr) { info, infoErr = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) })
	return info, errors.Join(err, infoErr)
}

// Redial sends nothing until c is reset, and then connects again. It returns nil at the test's end.
func (r *Rig) Redial(c *Conn) *Conn {
	defer c.Close()
	_ = c.SetDeadline(time.Time{}) // fails only if closed already
	defer context.AfterFunc(r.T.Context(), func() { c.Close() })()
	if _, err := c.Reader.ReadByte(); !errors.Is(err, syscall.ECONNRESET) {
		return nil
	}
	next, err := r.Dial()
	if err != nil {
		r.T.Error(err)
	}
	return next
}
