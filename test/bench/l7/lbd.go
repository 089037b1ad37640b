package main

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
)

func (s *site) configureLBD(px *proxy) (args []string, err error) {
	if px.metrics, err = s.freeAddress(); err != nil {
		return nil, err
	}
	front, back := "", "protocol: http1"
	if px.front.tls {
		front = fmt.Sprintf(", tls: {certificates: [{certFile: %q, keyFile: %q}]}", s.certificate.CertFile, s.certificate.KeyFile)
	}
	if px.back.http2 {
		back = "protocol: h2"
	}
	if px.back.tls {
		back += fmt.Sprintf(", tls: {caFile: %q}", s.authority.CertFile)
	}
	program, name := s.lbd, "lbd"
	if px.program == oldLBD {
		program, name = s.before, "before"
	}
	name += strconv.Itoa(px.workers)
	path, err := s.write(name+".yaml", fmt.Appendf(nil, `version: 1
node: {hook: userspace, stateDir: %s, metrics: %q}
services:
  - {name: bench, listen: %q, pool: bench, l7: {balance: request%s}}
pools:
  - {name: bench, %s, backends: [{address: %q}]}
`, name, px.metrics, px.address, front, back, px.backend))
	return []string{program, "run", "-c", path}, err
}

// account checks that lbd's L7 tier has served so many more requests. Relaying
// their bytes at L4 would satisfy the client too, and cost far less.
func (px *proxy) account(requests int) error {
	if !px.metrics.IsValid() {
		return nil
	}
	px.sent += requests
	page, err := px.page("/metrics")
	if err != nil {
		return err
	}
	var served float64
	for line := range strings.Lines(page) {
		if strings.HasPrefix(line, "lbd_l7_requests_total{") {
			fields := strings.Fields(line)
			n, err := strconv.ParseFloat(fields[len(fields)-1], 64)
			if err != nil {
				return err
			}
			served += n
		}
	}
	if int(served) != px.sent {
		return fmt.Errorf("lbd's L7 tier counts %.0f requests, not %d", served, px.sent)
	}
	return nil
}

// page fetches from lbd's metrics address.
func (px *proxy) page(path string) (string, error) {
	client := http.Client{Timeout: patience}
	response, err := client.Get("http://" + px.metrics.String() + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s answers %s", path, response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}
