package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// measureHAProxy has HAProxy check the same backends with the same request, and stops it again.
func (s *site) measureHAProxy(ctx context.Context, dir string) (probeCost, error) {
	file := filepath.Join(dir, "haproxy.cfg")
	if err := os.WriteFile(file, []byte(s.haproxyConfig()), 0o600); err != nil {
		return probeCost{}, err
	}
	cmd := exec.Command(s.haproxy, "-db", "-q", "-f", file)
	cmd.Stderr = os.Stderr
	haproxy, err := s.node.Start(cmd)
	if err != nil {
		return probeCost{}, fmt.Errorf("%w; install haproxy", err)
	}
	defer func() { _ = haproxy.Stop(syscall.SIGKILL) }() // The error only names the signal.

	ctx, cancel := context.WithTimeout(ctx, s.interval+patience)
	defer cancel()
	for s.probeServer.probes.Load() < int64(s.services*poolSize) {
		select {
		case <-haproxy.Done():
			return probeCost{}, fmt.Errorf("HAProxy has ended: %w", haproxy.Wait())
		case <-ctx.Done():
			return probeCost{}, fmt.Errorf("await HAProxy's first checks: %w", ctx.Err())
		case <-time.After(10 * time.Millisecond):
		}
	}
	return s.watchIdle(haproxy.Pid)
}

// haproxyConfig has one thread, which is HAProxy's cheapest case, and no frontend but the one that it needs to start.
func (p plan) haproxyConfig() string {
	var text strings.Builder
	fmt.Fprintf(&text, `global
  nbthread 1
  maxconn 100
defaults
  mode tcp
  timeout connect 10s
  timeout client 10s
  timeout server 10s
  timeout check 10s
  option httpchk GET /readyz
  default-server check inter %dms
frontend unused
  bind 127.0.0.1:80
`, p.interval.Milliseconds())
	for i := range p.services {
		fmt.Fprintf(&text, "backend %s\n", backend{service: i}.pool())
		for j := range poolSize {
			fmt.Fprintf(&text, "  server member-%d %v\n", j, backend{i, j}.address())
		}
	}
	return text.String()
}
