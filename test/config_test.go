package test

import (
	"cmp"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Shorter than lbd's defaults, to keep the tests short.
const (
	probeInterval = 500 * time.Millisecond
	downAfter     = 3 * time.Second
)

// config is an lbd.yaml with one service, "service", and its pool, "pool".
type config struct {
	mode             mode
	stateDir, pinDir string
	metrics          string
	maxFlows         int
	shutdownTimeout  time.Duration
	vip, port        string
	members          []member
	// canaries are the members of a second pool, "canary".
	canaries []member
	// pool holds the pools' other keys, a line each.
	pool []string
	// l7 holds the keys of the service's L7 tier, if it has one.
	l7 []string
	// kubernetes holds the keys of the top-level section, if there is one.
	kubernetes []string
	// node and service hold the other keys of those two.
	node, service []string
	// vip6 is a second listen address, if there is one.
	vip6 string
	// web holds the keys of a second service, "web", if there is one. It has the
	// members' web servers as its pool.
	web []string
	// body replaces the services and pools, if it is set.
	body string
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

		shutdownTimeout: 2 * patience,

		vip:  vip,
		port: echoPort,
		pool: []string{fmt.Sprintf("health: {type: http, path: /readyz, port: %s, interval: %v, downAfter: %v}",
			healthPort, probeInterval, downAfter)},
	}
}

// withPoolKey is an edit for [serving].
func withPoolKey(key string, value time.Duration) func(*config) {
	return withPoolLine(fmt.Sprintf("%s: %v", key, value))
}

// withL7 is an edit for [serving] that turns to the backends' web servers.
func withL7(keys ...string) func(*config) {
	return func(c *config) { c.port, c.l7 = webPort, keys }
}

// withPoolLine is an edit for [serving].
func withPoolLine(line string) func(*config) {
	return func(c *config) { c.pool = append(c.pool, line) }
}

// setPoolKey replaces a key of the pools, or adds it. value is YAML on one line.
func (c *config) setPoolKey(key, value string) {
	c.pool = slices.DeleteFunc(c.pool, func(line string) bool { return strings.HasPrefix(line, key+":") })
	c.pool = append(c.pool, key+": "+value)
}

// clone returns a config that shares nothing with c.
func (c config) clone() config {
	c.members, c.canaries = slices.Clone(c.members), slices.Clone(c.canaries)
	c.pool, c.l7, c.kubernetes = slices.Clone(c.pool), slices.Clone(c.l7), slices.Clone(c.kubernetes)
	c.node, c.service, c.web = slices.Clone(c.node), slices.Clone(c.service), slices.Clone(c.web)
	return c
}

// withCanary is an edit for [serving] that moves b3 to the pool "canary".
func withCanary(c *config) { c.members, c.canaries = c.members[:2], c.members[2:] }

func (c config) yaml() []byte {
	var kubernetes string
	if len(c.kubernetes) > 0 {
		kubernetes = "kubernetes: {" + strings.Join(c.kubernetes, ", ") + "}\n"
	}
	return fmt.Appendf(nil, `version: 1
node: {hook: %s, stateDir: %q, pinDir: %q, metrics: %q, maxFlows: %d, shutdownTimeout: %v%s}
%s%s`,
		c.mode.hook, c.stateDir, c.pinDir, c.metrics, c.maxFlows, c.shutdownTimeout, moreKeys(c.node),
		cmp.Or(c.body, c.servicesAndPools()), kubernetes)
}

func (c config) servicesAndPools() string {
	var l7 string
	if len(c.l7) > 0 {
		l7 = ", l7: {" + strings.Join(c.l7, ", ") + "}"
	}
	pools := c.poolYAML("pool", c.members)
	if len(c.canaries) > 0 {
		pools += c.poolYAML("canary", c.canaries)
	}
	listen := strconv.Quote(net.JoinHostPort(c.vip, c.port))
	if c.vip6 != "" {
		listen = fmt.Sprintf("[%s, %q]", listen, net.JoinHostPort(c.vip6, c.port))
	}
	var web string
	if len(c.web) > 0 {
		web = fmt.Sprintf("  - {name: web, pool: web, listen: %q%s}\n", net.JoinHostPort(c.vip, webPort), moreKeys(c.web))
		pools += config{port: webPort, pool: c.pool}.poolYAML("web", c.members)
	}
	return fmt.Sprintf(`services:
  - {name: service, pool: pool, listen: %s, forward: %s, balance: %s%s%s}
%spools:
%s`,
		listen, c.mode.forward, c.mode.balance, l7, moreKeys(c.service), web, pools)
}

// moreKeys continues a mapping on one line.
func moreKeys(keys []string) string { return strings.Join(append([]string{""}, keys...), ", ") }

func (c config) poolYAML(name string, members []member) string {
	backends := make([]string, len(members))
	for i, m := range members {
		backends[i] = fmt.Sprintf("{name: %s, address: %q, weight: %d}", m.name, net.JoinHostPort(m.ip, c.port), m.weight)
	}
	return fmt.Sprintf("  - name: %s\n    backends: [%s]\n    %s\n", name, strings.Join(backends, ", "), strings.Join(c.pool, "\n    "))
}
