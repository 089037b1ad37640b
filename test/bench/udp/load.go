package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/lab"
)

// queryTimeout is that of glibc's resolver.
const queryTimeout = 5 * time.Second

// serve answers each query with its text and the address that it came from.
func serve(backend *lab.Host) (*net.UDPConn, error) {
	socket, err := backend.ListenPacket("udp", backendAddress.String())
	if err != nil {
		return nil, err
	}
	conn := socket.(*net.UDPConn)
	raw, err := conn.SyscallConn()
	if err == nil {
		// The backend must lose nothing itself, even while it waits for a CPU.
		controlErr := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 32<<20) })
		err = errors.Join(controlErr, err)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	go func() {
		for buf := make([]byte, 128); ; {
			n, from, err := conn.ReadFromUDPAddrPort(buf)
			if err != nil {
				return
			}
			_, _ = conn.WriteToUDPAddrPort(fmt.Append(buf[:n], " ", from), from) // The client counts a loss.
		}
	}()
	return conn, nil
}

// dial leaves the choice of a port to the kernel, as a resolver does.
func dial(from netip.Addr) (*net.UDPConn, error) {
	return net.DialUDP("udp", &net.UDPAddr{IP: from.AsSlice()}, net.UDPAddrFromAddrPort(listenAddress))
}

// ask returns the address that the backend saw.
func ask(conn net.Conn, query string) (seenAs string, err error) {
	if err := conn.SetDeadline(time.Now().Add(queryTimeout)); err != nil {
		return "", err
	}
	if _, err := conn.Write([]byte(query)); err != nil {
		return "", err
	}
	buf := make([]byte, 128)
	n, err := conn.Read(buf)
	if err != nil {
		return "", err
	}
	seenAs, ok := strings.CutPrefix(string(buf[:n]), query+" ")
	if !ok {
		return "", fmt.Errorf("the query %q got the answer %q", query, buf[:n])
	}
	return seenAs, nil
}

// sendQueries keeps to the rate whatever becomes of them, and repeats none.
func (r *report) sendQueries(ctx context.Context) error {
	var open sync.WaitGroup
	var lost atomic.Int64
	defer func() {
		open.Wait()
		r.lost = int(lost.Load())
	}()
	began, gap := time.Now(), time.Second/time.Duration(r.rate)
	for due := time.Duration(0); due < r.length && ctx.Err() == nil; due += gap {
		time.Sleep(due - time.Since(began))
		conn, err := dial(clientAddress(r.sent % r.clients))
		if err != nil {
			return fmt.Errorf("query %d, with %d lost so far: %w", r.sent, lost.Load(), err)
		}
		query := strconv.Itoa(r.sent)
		r.sent++
		open.Go(func() {
			defer conn.Close()
			if _, err := ask(conn, query); err != nil {
				lost.Add(1)
			}
		})
	}
	r.took = time.Since(began)
	return ctx.Err()
}

// sessions holds the address that the backend sees for each longer session.
type sessions map[net.Conn]string

// openSessions returns those that it has opened, also with an error.
func openSessions(count int) (sessions, error) {
	all := sessions{}
	for range count {
		conn, err := dial(clientAddress(0))
		if err != nil {
			return all, err
		}
		for _, query := range []string{"first", "second"} {
			if all[conn], err = ask(conn, query); err != nil {
				return all, fmt.Errorf("open a longer session: %w", err)
			}
		}
	}
	return all, nil
}

// survivors counts the sessions that the backend still sees at the same address.
func (all sessions) survivors() (count int) {
	for conn, before := range all {
		if after, err := ask(conn, "last"); err == nil && after == before {
			count++
		}
	}
	return count
}

func (all sessions) close() {
	for conn := range all {
		_ = conn.Close() // Nothing is left to send.
	}
}
