package model

import (
	"crypto/tls"
	"crypto/x509"
	"net/netip"
	"slices"
	"time"

	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// Service is a set of listeners in front of a pool, of routes, or of both.
type Service struct {
	Name   string
	Origin Origin
	// Created is when the Origin was created. Of two objects that ask for one listener, the older gets it.
	Created  time.Time
	Listen   []netip.AddrPort
	Protocol l4.Protocol
	// Pool names a pool of the same model. It may be empty if every flow goes to
	// the L7 tier and there are routes or an Ingress class.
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

// Listener is one protocol, address and port that a service accepts traffic on. It
// identifies the service across a rename, and is stored as JSON.
type Listener struct {
	Protocol l4.Protocol    `json:"protocol"`
	Address  netip.AddrPort `json:"address"`
}

// WildcardOf returns the wildcard address of a's family, with a's port.
func WildcardOf(a netip.AddrPort) netip.AddrPort {
	if a.Addr().Is4() {
		return netip.AddrPortFrom(netip.IPv4Unspecified(), a.Port())
	}
	return netip.AddrPortFrom(netip.IPv6Unspecified(), a.Port())
}

// Overlap reports whether two sockets of one protocol cannot both be bound.
func Overlap(a, b netip.AddrPort) bool { return a == b || a == WildcardOf(b) || WildcardOf(a) == b }

// Listeners returns a listener for each of the service's listen addresses.
func (s Service) Listeners() []Listener {
	listeners := make([]Listener, len(s.Listen))
	for i, address := range s.Listen {
		listeners[i] = Listener{s.Protocol, address}
	}
	return listeners
}

// StatesAllow reports whether the service says which clients may connect.
func (s Service) StatesAllow() bool { return s.AllowAny || len(s.Allow) > 0 }

// Pools names the service's own pool and then those of its own routes, each once.
// It leaves out the pools of a [RouteTable].
func (s Service) Pools() []string {
	var names []string
	if s.Pool != "" {
		names = append(names, s.Pool)
	}
	for i := 0; s.L7 != nil && i < len(s.L7.Routes); i++ {
		for _, name := range RoutePools(&s.L7.Routes[i]) {
			if name != "" && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// L4Pool names the pool that the L4 tier holds for the service, or is empty if [Service.Pools] is.
// The L4 tier holds one even for [Service.OnlyL7], to pin the backends' states and to keep
// the flows from before a reload.
func (s Service) L4Pool() string {
	if pools := s.Pools(); len(pools) > 0 {
		return pools[0]
	}
	return ""
}

// IngressClass names the service's [RouteTable]. It is empty if it takes no routes from the cluster.
func (s Service) IngressClass() string {
	if s.L7 == nil || s.L7.Ingress == nil {
		return ""
	}
	return s.L7.Ingress.Class
}

// OnlyL7 reports whether the L4 tier never forwards a new flow, even while lbd is stopped.
func (s Service) OnlyL7() bool {
	return s.L7 != nil && s.L7.Select.All() && s.L7.Fallback != FallbackPassthrough
}

// RepliesBypass reports whether backends answer the flows that the L4 tier forwards
// directly, and not through this node.
func (s Service) RepliesBypass() bool { return s.Forward == l4.DSR || s.Forward == l4.IPIP }

// Direct reports whether the service takes new flows whose replies bypass this node.
func (s Service) Direct() bool { return s.RepliesBypass() && !s.OnlyL7() }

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
	// Routes are the service's own, and have its origin. They are tried before those of its [RouteTable].
	Routes []l7.Route
	// Ingress is nil when Routes holds all the routes.
	Ingress *Ingress
}

// Ingress says which of the cluster's Ingresses add routes to a service.
type Ingress struct {
	// Class is never empty. Several services may have the same.
	Class string
	// WriteStatus is false if the service's addresses are not to be written to the Ingresses.
	WriteStatus bool
}

// Select picks the flows that meet both of its conditions.
type Select struct {
	// Sources is empty for any client.
	Sources []netip.Prefix
	Percent int
}

// All reports whether every flow is selected.
func (s Select) All() bool { return len(s.Sources) == 0 && s.Percent == 100 }

// Fallback says what happens to new selected connections while no lbd process accepts them.
type Fallback string

// The fallbacks.
const (
	FallbackRefuse Fallback = "refuse"
	// FallbackPassthrough has the data path forward them to the service's pool.
	FallbackPassthrough Fallback = "passthrough"
)

// ServerTLS says how a service terminates its clients' TLS.
type ServerTLS struct {
	// Certificates may be empty only if the service has an Ingress class.
	Certificates []KeyPair
	// ClientCAs is nil when clients are asked for no certificate.
	ClientCAs *x509.CertPool
	// ClientAuth is never empty.
	ClientAuth ClientAuth
}

// KeyPair is a certificate with its key, and the files that they came from.
type KeyPair struct {
	CertFile, KeyFile string
	// Certificate has its Leaf set.
	Certificate *tls.Certificate
}

// ClientAuth says whether a client may connect without a certificate.
type ClientAuth string

// The choices.
const (
	ClientAuthOptional ClientAuth = "optional"
	ClientAuthRequire  ClientAuth = "require"
)
