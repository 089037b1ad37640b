package test

import (
	"bufio"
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
)

// replyTimeout leaves room for three retransmissions of a SYN.
const replyTimeout = 10 * time.Second

// conn is a connection through the VIP to a [backend].
type conn struct {
	net.Conn
	reader  *bufio.Reader
	backend string
	pings   int
}

// dial connects, and learns which backend answered.
func (r *rig) dial() (*conn, error) { return r.dialAt(vip) }

func (r *rig) dialAt(ip string) (*conn, error) {
	var socket net.Conn
	err := r.client.Do(func() (err error) {
		dialer := net.Dialer{Timeout: replyTimeout, KeepAlive: -1}
		socket, err = dialer.Dial("tcp", net.JoinHostPort(ip, echoPort))
		return err
	})
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: socket, reader: bufio.NewReaderSize(socket, 64)}
	if c.backend, err = c.exchange("hello"); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *conn) exchange(line string) (backend string, err error) {
	if err := c.SetDeadline(time.Now().Add(replyTimeout)); err != nil {
		return "", err
	}
	if _, err := fmt.Fprintln(c, line); err != nil {
		return "", err
	}
	answer, err := c.reader.ReadString('\n')
	if err != nil {
		return "", fmt.Errorf("from %s: %w", c.LocalAddr(), err)
	}
	backend, echoed, _ := strings.Cut(answer, " ")
	if echoed != line+"\n" {
		return "", fmt.Errorf("from %s: sent %q and read %q", c.LocalAddr(), line, answer)
	}
	return backend, nil
}

// ping checks that the connection still works in both directions.
func (c *conn) ping() error {
	c.pings++
	if _, err := c.exchange(strconv.Itoa(c.pings)); err != nil {
		return fmt.Errorf("connection to %s: %w", c.backend, err)
	}
	return nil
}

// conns is a set of open connections.
type conns []*conn

// open makes n connections, which close when the test ends.
func (r *rig) open(n int) conns {
	r.t.Helper()
	return r.openAt(n, vip)
}

// openAt is [rig.open] for addresses that take turns.
func (r *rig) openAt(n int, ips ...string) conns {
	r.t.Helper()
	all := make(conns, n)
	for i := range all {
		c, err := r.dialAt(ips[i%len(ips)])
		if err != nil {
			r.t.Fatalf("new connection %d of %d: %v", i+1, n, err)
		}
		r.t.Cleanup(func() { c.Close() })
		all[i] = c
	}
	return all
}

// sample makes n connections, closes them, and returns where they went.
func (r *rig) sample(n int) map[string]int {
	r.t.Helper()
	all := r.open(n)
	all.close()
	return all.spread()
}

func (cs conns) close() {
	for _, c := range cs {
		c.Close()
	}
}

// spread counts the connections of each backend.
func (cs conns) spread() map[string]int {
	counts := map[string]int{}
	for _, c := range cs {
		counts[c.backend]++
	}
	return counts
}

// split returns the connections of one backend, of which there must be some,
// and the others.
func (cs conns) split(t *testing.T, backend string) (its, others conns) {
	t.Helper()
	its = slices.DeleteFunc(slices.Clone(cs), func(c *conn) bool { return c.backend != backend })
	others = slices.DeleteFunc(slices.Clone(cs), func(c *conn) bool { return c.backend == backend })
	if len(its) == 0 {
		t.Fatalf("no connection went to %s: %v", backend, cs.spread())
	}
	return its, others
}

func (cs conns) expectAlive(t *testing.T, after string) {
	t.Helper()
	for i, c := range cs {
		if err := c.ping(); err != nil {
			t.Fatalf("after %s, number %d of %d: %v", after, i+1, len(cs), err)
		}
	}
}

// awaitResets only reads, until every connection is reset. It returns how long
// after since the first and the last reset came.
func (cs conns) awaitResets(t *testing.T, since time.Time) (first, last time.Duration) {
	t.Helper()
	delays, errs := make([]time.Duration, len(cs)), make([]error, len(cs))
	var readers sync.WaitGroup
	for i, c := range cs {
		check(t, c.SetDeadline(since.Add(patience)))
		readers.Go(func() {
			_, errs[i] = c.reader.ReadByte()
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

// during calls step over and over while action runs, and fails if step does.
func during(t *testing.T, action func(), step func() error) {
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
		check(t, <-failed)
	}()
	action()
}
