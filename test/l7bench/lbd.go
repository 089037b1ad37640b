package main

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
)

func (s *site) configureLBD(px *proxy, backend netip.AddrPort) (args []string, err error) {
	if px.metrics, err = freeAddress(); err != nil {
		return nil, err
	}
	path, err := s.write("lbd.yaml", fmt.Appendf(nil, `version: 1
node: {hook: userspace, stateDir: state, metrics: %q}
services:
  - {name: bench, listen: %q, pool: bench, l7: {balance: request}}
pools:
  - {name: bench, protocol: h2, backends: [{address: %q}]}
`, px.metrics, px.address, backend))
	return []string{s.lbd, "run", "-c", path}, err
}

// account checks that lbd's L7 tier has served so many more requests. Relaying
// their bytes at L4 would satisfy the client too, and cost far less.
func (px *proxy) account(requests int) error {
	if px.subject != lbd {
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
