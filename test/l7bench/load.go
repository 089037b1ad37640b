package main

import (
	"bytes"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

const (
	replyName  = "reply"
	replyBytes = 1024
	// minRequests gives each stream of each load a request.
	minRequests = 256
)

// load is how many HTTP/2 connections h2load opens, and how many requests it
// keeps open on each.
type load struct {
	connections, streams int
}

var (
	multiplexed = load{16, 16}
	loads       = []load{multiplexed, {64, 1}}
)

func (l load) String() string { return fmt.Sprintf("%d × %d", l.connections, l.streams) }

func (s *site) startNghttpd() (backend server, err error) {
	if _, err := s.write(replyName, bytes.Repeat([]byte("x"), replyBytes)); err != nil {
		return backend, err
	}
	if backend.address, err = freeAddress(); err != nil {
		return backend, err
	}
	cmd := s.otherCPUs.command("nghttpd", "--no-tls", "--htdocs", s.dir,
		"--address", backend.address.Addr().String(), fmt.Sprint(backend.address.Port()))
	backend.Process, err = s.start(cmd, func() error { return accepts(backend.address) })
	return backend, err
}

// send runs h2load, and fails unless every request got the whole reply.
func (s *site) send(l load, requests int, to netip.AddrPort) error {
	output, err := s.otherCPUs.command("h2load",
		"--requests", strconv.Itoa(requests),
		"--clients", strconv.Itoa(l.connections),
		"--max-concurrent-streams", strconv.Itoa(l.streams),
		"--connection-inactivity-timeout", fmt.Sprint(patience.Seconds()),
		fmt.Sprintf("http://%s/%s", to, replyName)).CombinedOutput()
	if err != nil {
		return fmt.Errorf("h2load: %w:\n%s", err, output)
	}
	// h2load exits with 0 whatever becomes of its requests.
	for _, want := range []string{
		fmt.Sprintf(" %d succeeded, 0 failed,", requests),
		fmt.Sprintf("status codes: %d 2xx,", requests),
		fmt.Sprintf("(%d) data", requests*replyBytes),
	} {
		if !strings.Contains(string(output), want) {
			return fmt.Errorf("not every request succeeded: h2load did not say %q:\n%s", want, output)
		}
	}
	return nil
}
