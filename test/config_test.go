package test

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"time"
)

// Shorter than lbd's defaults, to keep the tests short.
const (
	probeInterval = 500 * time.Millisecond
	downAfter     = 3 * time.Second
)

// config is an lbd.yaml with one service, "service", and one pool, "pool".
type config struct {
	mode             mode
	stateDir, pinDir string
	metrics          string
	maxFlows         int
	vip, port        string
	members          []member
	// pool holds the pool's other keys, a line each.
	pool []string
}

type member struct {
	name, ip string
	weight   int
}

func defaultConfig(m mode, dir string) config {
	return config{
		mode:     m,
		stateDir: filepath.Join(dir, "state"),
		pinDir:   filepath.Join(dir, "pins"),
		metrics:  "127.0.0.1:9180",
		maxFlows: 65536,
		vip:      vip,
		port:     echoPort,
		pool: []string{fmt.Sprintf("health: {type: http, path: /readyz, port: %s, interval: %v, downAfter: %v}",
			healthPort, probeInterval, downAfter)},
	}
}

// withPoolKey is an edit for [serving].
func withPoolKey(key string, value time.Duration) func(*config) {
	return func(c *config) { c.pool = append(c.pool, fmt.Sprintf("%s: %v", key, value)) }
}

func (c config) yaml() []byte {
	backends := make([]string, len(c.members))
	for i, m := range c.members {
		backends[i] = fmt.Sprintf("{name: %s, address: %q, weight: %d}", m.name, net.JoinHostPort(m.ip, c.port), m.weight)
	}
	return fmt.Appendf(nil, `version: 1
node: {hook: %s, stateDir: %q, pinDir: %q, metrics: %q, maxFlows: %d}
services:
  - {name: service, pool: pool, listen: %q, forward: %s, balance: %s}
pools:
  - name: pool
    backends: [%s]
    %s
`,
		c.mode.hook, c.stateDir, c.pinDir, c.metrics, c.maxFlows,
		net.JoinHostPort(c.vip, c.port), c.mode.forward, c.mode.balance,
		strings.Join(backends, ", "), strings.Join(c.pool, "\n    "))
}
