package main

import (
	"bytes"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"

	"github.com/lbd/lbd/test/internal/gauge"
)

// cipher is the TLS cipher that Go prefers. Every proxy must use it.
const cipher = "TLS_AES_128_GCM_SHA256"

// startBackend runs nghttpd, or for HTTP/1.1 an HAProxy that answers by itself.
func (s *site) startBackend(p protocol, replies ...reply) (backend server, err error) {
	for _, r := range replies {
		if _, err := s.write(r.name, bytes.Repeat([]byte("x"), r.bytes)); err != nil {
			return backend, err
		}
	}
	if backend.address, err = s.freeAddress(); err != nil {
		return backend, err
	}
	args := []string{"nghttpd", "--htdocs", s.dir, "--address", backend.address.Addr().String(), fmt.Sprint(backend.address.Port())}
	switch p {
	case h2c:
		args = append(args, "--no-tls")
	case h2:
		args = append(args, s.certificate.KeyFile, s.certificate.CertFile)
	default:
		bind, err := s.haproxyBind(backend.address, p)
		if err != nil {
			return backend, err
		}
		args, err = s.haproxyCommand("backend.cfg", 1, fmt.Sprint("maxconn ", minClients), bind,
			fmt.Sprintf("http-request return content-type text/plain file %q", filepath.Join(s.dir, small.name)))
		if err != nil {
			return backend, err
		}
	}
	backend.Process, err = s.start(s.otherCPUs.Command(args...), func() error { return accepts(backend.address) })
	return backend, err
}

// send runs h2load and returns its requests a second. It fails unless every request got the whole reply.
func (s *site) send(w workload, requests int, to netip.AddrPort) (rate float64, err error) {
	args := w.load.Command(requests, fmt.Sprintf("%s://%s/%s", w.front.scheme(), to, w.reply.name))
	if w.front.tls {
		args = append(args, "--tls13-ciphers", cipher)
	}
	if !w.front.http2 {
		args = append(args, "--h1")
	}
	if w.clientPattern == reconnects {
		args = append(args, "--header", "Connection: close")
	}
	spoken := "Application protocol: " + w.front.id() + "\n"
	raw, err := s.otherCPUs.Command(args...).CombinedOutput()
	output := string(raw)
	switch {
	case err != nil:
		return 0, fmt.Errorf("h2load: %w:\n%s", err, output)
	case !strings.Contains(output, spoken):
		return 0, fmt.Errorf("h2load did not say %q:\n%s", spoken, output)
	}
	if err := gauge.CheckReplies(output, requests, w.reply.bytes); err != nil {
		return 0, err
	}
	_, summary, _ := strings.Cut(output, "finished in ")
	var elapsed string
	if _, err := fmt.Sscanf(summary, "%s %f req/s", &elapsed, &rate); err != nil {
		return 0, fmt.Errorf("h2load gave no rate: %w:\n%s", err, output)
	}
	return rate, nil
}
