package main

import (
	"bytes"
	"fmt"
	"net/netip"

	"github.com/lbd/lbd/test/internal/gauge"
)

const (
	replyName = "reply"
	// minRequests gives each stream of each load a request.
	minRequests = 256
)

var (
	multiplexed = gauge.Load{Connections: 16, Streams: 16}
	loads       = []gauge.Load{multiplexed, {Connections: 64, Streams: 1}}
)

func (s *site) startNghttpd() (backend server, err error) {
	if _, err := s.write(replyName, bytes.Repeat([]byte("x"), gauge.ReplyBytes)); err != nil {
		return backend, err
	}
	if backend.address, err = freeAddress(); err != nil {
		return backend, err
	}
	cmd := s.otherCPUs.Command("nghttpd", "--no-tls", "--htdocs", s.dir,
		"--address", backend.address.Addr().String(), fmt.Sprint(backend.address.Port()))
	backend.Process, err = s.start(cmd, func() error { return accepts(backend.address) })
	return backend, err
}

// send runs h2load, and fails unless every request got the whole reply.
func (s *site) send(l gauge.Load, requests int, to netip.AddrPort) error {
	output, err := s.otherCPUs.Command(l.Command(requests, fmt.Sprintf("http://%s/%s", to, replyName))...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("h2load: %w:\n%s", err, output)
	}
	return gauge.CheckLoad(string(output), requests)
}
