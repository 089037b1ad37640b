// Package config reads lbd.yaml.
//
// A [Config] is complete and consistent: defaults are filled in, paths are
// absolute, references are resolved, and the files that it names have been
// read. Checks that need privileges or the host's state are left to pkg/l4.
package config

import (
	"crypto/tls"
	"crypto/x509"
	"net/netip"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/certs"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// DefaultPath is where lbd looks for its file unless told otherwise.
const DefaultPath = "/etc/lbd/lbd.yaml"

// Config is a valid file. Its lists keep the file's order.
type Config struct {
	Node Node
	// Kubernetes is nil without the key. No pool then has Endpoints or a Lease,
	// and no service an Ingress.
	Kubernetes *Kubernetes
	Services   []Service
	Pools      []Pool
	// Certificates holds what its certificate, key and CA files and its kubeconfig held.
	Certificates certs.Set

	origin origin
}

// Pool returns the pool of that name, or nil. Each of [Service.Pools] has one.
func (c *Config) Pool(name string) *Pool {
	for i := range c.Pools {
		if c.Pools[i].Name == name {
			return &c.Pools[i]
		}
	}
	return nil
}

// IngressClasses returns the classes that services take routes from, each once.
func (c *Config) IngressClasses() []string {
	var classes []string
	for _, s := range c.Services {
		if class := s.IngressClass(); class != "" && !slices.Contains(classes, class) {
			classes = append(classes, class)
		}
	}
	return classes
}

// Dirs says where a running lbd keeps its state.
type Dirs struct {
	// StateDir holds the admin socket and what must outlive a reboot.
	StateDir string
	// PinDir holds the pinned links and maps.
	PinDir string
}

// Node holds the settings of the lbd process.
type Node struct {
	Dirs
	// Interfaces is empty when the L4 tier is to choose them.
	Interfaces []string
	Hook       l4.Hook
	// Metrics is where /metrics, /readyz and /livez are served. Its address
	// may be a wildcard.
	Metrics  netip.AddrPort
	MaxFlows int
	// NATPorts is empty when the L4 tier is to choose them. No two overlap.
	NATPorts []l4.PortRange
	// ShutdownTimeout is how long SIGTERM waits for proxied connections.
	ShutdownTimeout time.Duration
	// HandoverTimeout is how long a process that has handed over keeps its streams.
	HandoverTimeout time.Duration
	// ClientMemoryBytes bounds what the L7 tier holds for its clients.
	ClientMemoryBytes int
	// Sync is nil when flows are not copied.
	Sync *Sync
}

// Sync says with which nodes flows are shared.
type Sync struct {
	// Listen may be a wildcard.
	Listen netip.AddrPort
	// Peers may include this node.
	Peers []netip.AddrPort
	// Key is the secret that KeyFile held.
	Key     []byte
	KeyFile string
}

// Kubernetes says how lbd reaches the API.
type Kubernetes struct {
	// Kubeconfig is a path. It is empty for the pod's service account.
	Kubeconfig string
	// Pool names the pool whose backends are the API's servers, and which has a
	// static one. It is empty when lbd uses the kubeconfig's own address.
	Pool string
}

// Service is a set of listen addresses in front of a pool.
type Service struct {
	Name     string
	Listen   []netip.AddrPort
	Protocol l4.Protocol
	// Pool is the name of one of [Config.Pools]. It may be empty if every flow is
	// L7's and there are routes or an Ingress class.
	Pool        string
	Forward     l4.Forward
	Balance     l4.Balance
	Sources     []netip.Addr
	VIP         l4.VIP
	IdleTimeout time.Duration
	// Allow, unless empty, holds the only clients that may connect.
	Allow []netip.Prefix
	// AllowAny is set by "allow: any", which admits the same clients as no allow does.
	AllowAny bool
	// L7 is nil when no flow goes to the L7 tier.
	L7 *L7
}

// StatesAllow reports whether the file says which clients may connect.
func (s Service) StatesAllow() bool { return s.AllowAny || len(s.Allow) > 0 }

// Pools names each pool behind the service once: its own, and then its routes'.
// Only a service with an Ingress class may have none.
func (s Service) Pools() []string {
	var names []string
	add := func(name string) {
		if name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	add(s.Pool)
	if s.L7 != nil {
		for _, route := range s.L7.Routes {
			add(route.Pool)
			if route.Canary != nil {
				add(route.Canary.Pool)
			}
		}
	}
	return names
}

// L4Pool names the pool that the L4 tier holds for the service. It holds one even
// for [Service.OnlyL7], to pin its states and to keep flows from before a reload.
// It is empty if the file gives the service no pool at all.
func (s Service) L4Pool() string {
	if pools := s.Pools(); len(pools) > 0 {
		return pools[0]
	}
	return ""
}

// IngressClass is empty for a service that takes no routes from the cluster.
func (s Service) IngressClass() string {
	if s.L7 == nil || s.L7.Ingress == nil {
		return ""
	}
	return s.L7.Ingress.Class
}

// OnlyL7 reports whether the L4 tier never forwards a new flow, even while lbd is stopped.
func (s Service) OnlyL7() bool {
	return s.L7 != nil && s.L7.Select.all() && s.L7.Fallback != FallbackPassthrough
}

// Direct reports whether the service has flows whose replies bypass this node.
func (s Service) Direct() bool { return direct(s.Forward) && !s.OnlyL7() }

func direct(forward l4.Forward) bool { return forward == l4.DSR || forward == l4.IPIP }

// L7 says which of a service's flows are proxied as HTTP, and how.
type L7 struct {
	Select   Select
	Fallback Fallback
	// TrustedProxies holds the clients whose forwarding headers are believed.
	TrustedProxies []netip.Prefix
	// TLS is nil for cleartext.
	TLS         *ServerTLS
	Balance     l7.Balance
	MoveWatches bool
	GoAway      l7.GoAway
	Limits      l7.Limits
	AccessLog   bool
	// Routes each have a name and a pool.
	Routes []l7.Route
	// Ingress is nil when the file holds all the routes.
	Ingress *Ingress
}

// Ingress says which of the cluster's Ingresses add routes to a service.
type Ingress struct {
	// Class is never empty. Several services may have the same.
	Class string
	// WriteStatus is false if the service's addresses are not to be written to the Ingresses.
	WriteStatus bool
}

// Select picks flows that meet both of its conditions.
type Select struct {
	// Sources is empty for any client.
	Sources []netip.Prefix
	Percent int
}

// ServerTLS is how a service ends its clients' TLS.
type ServerTLS struct {
	// Certificates may be empty only if the service has an Ingress class.
	Certificates []KeyPair
	// ClientCAs is nil when clients are asked for no certificate.
	ClientCAs *x509.CertPool
	// ClientAuth is never empty.
	ClientAuth ClientAuth
}

// ClientAuth says whether a client may do without a certificate.
type ClientAuth string

// The choices.
const (
	ClientAuthOptional ClientAuth = "optional"
	ClientAuthRequire  ClientAuth = "require"
)

// Pool is a set of backends and the way that their health is judged.
type Pool struct {
	Name string
	// Backends is empty only if there are Endpoints. Names and addresses are
	// unique in it.
	Backends []Backend
	// Endpoints is nil when no backends are discovered.
	Endpoints *Endpoints
	// Lease is nil when no Lease concerns the pool.
	Lease        *Lease
	Health       Health
	DrainTimeout time.Duration
	// SlowStart is zero when a returning backend gets its full weight at once.
	SlowStart time.Duration

	// The rest concerns the L7 tier alone.
	Protocol l7.Protocol
	// TLS is nil for cleartext. It is as [Health.TLS], but with the pool's client
	// certificate in place of the probes'.
	TLS         *tls.Config
	RetryBudget l7.RetryBudget
	// Identity is never empty. Under [l7.FrontProxy], TLS has a certificate, and
	// the L7 services that use the pool all have the same ClientCAs.
	Identity l7.Identity
}

// Endpoints names the Service whose EndpointSlices add backends to a [Pool].
type Endpoints struct {
	Namespace, Service string
	// Port is a name or a decimal number. It is empty for a Service's only port.
	Port string
}

// Lease says which Leases take a [Pool]'s backends out.
type Lease struct {
	Namespace string
	// Selector is a label selector for heartbeats. It is empty when only drain
	// requests count.
	Selector   string
	StaleAfter time.Duration
}

// Backend is one server of a [Pool].
type Backend struct {
	// Name is the address as text, unless the file gives another.
	Name    string
	Address netip.AddrPort
	// Weight is from 0, which drains the backend, to 1000.
	Weight uint32
}

// ProbeType says how backends are probed.
type ProbeType string

// The probe types.
const (
	// ProbeNone means that no probes are sent. A pool gets it when it has no
	// health key and only UDP services use it; a file cannot ask for it.
	ProbeNone ProbeType = "none"
	ProbeTCP  ProbeType = "tcp"
	ProbeHTTP ProbeType = "http"
	ProbeGRPC ProbeType = "grpc"
)

// Health describes a pool's probes. The timings are filled in for every type.
type Health struct {
	Type ProbeType
	// Path is the request target for ProbeHTTP, which starts with a slash and
	// may have a query, and the service name for ProbeGRPC.
	Path string
	// Port is zero when each backend is probed on its own port.
	Port     uint16
	Interval time.Duration
	Timeout  time.Duration
	// Rise is how many passes in a row make a backend ready again.
	Rise      int
	DownAfter time.Duration
	// TLS is nil for cleartext probes. Otherwise it holds the pool's roots and
	// server name, and the probes' client certificate. It has no NextProtos,
	// and ServerName is empty unless the file gives one. Clone it to change it.
	TLS *tls.Config
	// TokenFile is empty when probes carry no bearer token. See [ReadToken].
	TokenFile string
}
