package rig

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

// These are shorter than lbd's defaults, to keep the tests short.
const (
	ProbeInterval = 500 * time.Millisecond
	DownAfter     = 3 * time.Second
)

// Config is an lbd.yaml with one service, "service", and its pool, "pool".
type Config struct {
	Mode             Mode
	StateDir, PinDir string
	Metrics          string
	MaxFlows         int
	ShutdownTimeout  time.Duration
	VIP, Port        string
	Members          []Member
	// canaries are the members of a second pool, "canary".
	canaries []Member
	// Pool holds the pools' other keys, a line each.
	Pool []string
	// L7 holds the keys of the service's L7 tier, if it has one.
	L7 []string
	// Kubernetes holds the keys of the top-level section, if there is one.
	Kubernetes []string
	// Node and Service hold further keys of the node section and of the service.
	Node, Service []string
	// VIP6 is a second listen address, if there is one.
	VIP6 string
	// Web holds the keys of a second service, "web", if there is one. It has the
	// members' web servers as its pool.
	Web []string
	// Body replaces the services and pools, if it is set.
	Body string
}

// Member is a backend in a [Config].
type Member struct {
	Name, IP string
	Weight   int
}

// DefaultConfig returns a config with no backends, which keeps its state and its pins in dir.
func DefaultConfig(m Mode, dir string) Config {
	return Config{
		Mode:     m,
		StateDir: filepath.Join(dir, "state"),
		PinDir:   filepath.Join(dir, "pins"),
		Metrics:  "127.0.0.1:9180",
		MaxFlows: 65536,

		ShutdownTimeout: 2 * Patience,

		VIP:  VIP,
		Port: EchoPort,
		Pool: []string{fmt.Sprintf("health: {type: http, path: /readyz, port: %s, interval: %v, downAfter: %v}",
			HealthPort, ProbeInterval, DownAfter)},
	}
}

// WithPoolKey is an edit for [Serving] that adds a duration to the pools' keys.
func WithPoolKey(key string, value time.Duration) func(*Config) {
	return WithPoolLine(fmt.Sprintf("%s: %v", key, value))
}

// WithL7 is an edit for [Serving] that adds an L7 tier, and points the pool at the backends' web servers.
func WithL7(keys ...string) func(*Config) {
	return func(c *Config) { c.Port, c.L7 = WebPort, keys }
}

// WithPoolLine is an edit for [Serving] that adds a line to the pools' keys.
func WithPoolLine(line string) func(*Config) {
	return func(c *Config) { c.Pool = append(c.Pool, line) }
}

// SetPoolKey replaces a key of the pools, or adds it. value is YAML on one line.
func (c *Config) SetPoolKey(key, value string) {
	c.Pool = slices.DeleteFunc(c.Pool, func(line string) bool { return strings.HasPrefix(line, key+":") })
	c.Pool = append(c.Pool, key+": "+value)
}

// Clone returns a config that shares nothing with c.
func (c Config) Clone() Config {
	c.Members, c.canaries = slices.Clone(c.Members), slices.Clone(c.canaries)
	c.Pool, c.L7, c.Kubernetes = slices.Clone(c.Pool), slices.Clone(c.L7), slices.Clone(c.Kubernetes)
	c.Node, c.Service, c.Web = slices.Clone(c.Node), slices.Clone(c.Service), slices.Clone(c.Web)
	return c
}

// WithCanary is an edit for [Serving] that moves b3 to the pool "canary".
func WithCanary(c *Config) { c.Members, c.canaries = c.Members[:2], c.Members[2:] }

// YAML returns the whole file.
func (c Config) YAML() []byte {
	var kubernetes string
	if len(c.Kubernetes) > 0 {
		kubernetes = "kubernetes: {" + strings.Join(c.Kubernetes, ", ") + "}\n"
	}
	return fmt.Appendf(nil, `version: 1
node: {hook: %s, stateDir: %q, pinDir: %q, metrics: %q, maxFlows: %d, shutdownTimeout: %v%s}
%s%s`,
		c.Mode.Hook, c.StateDir, c.PinDir, c.Metrics, c.MaxFlows, c.ShutdownTimeout, MoreKeys(c.Node),
		cmp.Or(c.Body, c.ServicesAndPools()), kubernetes)
}

// ServicesAndPools returns the sections that Body would replace.
func (c Config) ServicesAndPools() string {
	var l7 string
	if len(c.L7) > 0 {
		l7 = ", l7: {" + strings.Join(c.L7, ", ") + "}"
	}
	pools := c.PoolYAML("pool", c.Members)
	if len(c.canaries) > 0 {
		pools += c.PoolYAML("canary", c.canaries)
	}
	listen := strconv.Quote(net.JoinHostPort(c.VIP, c.Port))
	if c.VIP6 != "" {
		listen = fmt.Sprintf("[%s, %q]", listen, net.JoinHostPort(c.VIP6, c.Port))
	}
	var web string
	if len(c.Web) > 0 {
		web = fmt.Sprintf("  - {name: web, pool: web, listen: %q%s}\n", net.JoinHostPort(c.VIP, WebPort), MoreKeys(c.Web))
		pools += Config{Port: WebPort, Pool: c.Pool}.PoolYAML("web", c.Members)
	}
	return fmt.Sprintf(`services:
  - {name: service, pool: pool, listen: %s, forward: %s, balance: %s%s%s}
%spools:
%s`,
		listen, c.Mode.Forward, c.Mode.Balance, l7, MoreKeys(c.Service), web, pools)
}

// MoreKeys returns the keys with a comma before each, to append to a YAML mapping on one line.
func MoreKeys(keys []string) string { return strings.Join(append([]string{""}, keys...), ", ") }

// PoolYAML returns one item of the list of pools.
func (c Config) PoolYAML(name string, members []Member) string {
	backends := make([]string, len(members))
	for i, m := range members {
		backends[i] = fmt.Sprintf("{name: %s, address: %q, weight: %d}", m.Name, net.JoinHostPort(m.IP, c.Port), m.Weight)
	}
	return fmt.Sprintf("  - name: %s\n    backends: [%s]\n    %s\n", name, strings.Join(backends, ", "), strings.Join(c.Pool, "\n    "))
}

// YAMLWithTwoMistakes returns the file with a misspelt key and a bad duration in its last pool.
func (c Config) YAMLWithTwoMistakes() []byte {
	return append(c.YAML(), "    drainTimout: 10s\n    slowStart: soon\n"...)
}

// RetryRoute is a route that retries the backends' /fail once.
const RetryRoute = "{name: retry, path: /fail, retry: {attempts: 1, codes: [500], backoff: 1ms}}"

// shortProbeTimeout has a node notice silent backends sooner than the default does.
const shortProbeTimeout = time.Second

// ShortProbes is a value for the pool key "health" with a short timeout.
var ShortProbes = fmt.Sprintf("{type: http, port: %s, interval: %v, timeout: %v, downAfter: %v}", HealthPort, ProbeInterval, shortProbeTimeout, DownAfter)
