package l7

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"unique"

	"github.com/lbd/lbd/internal/limit"
)

// plan is a [Config] in the form that requests need. It never changes, so the
// workers share it. What outlives it is behind pointers that the next one takes over.
type plan struct {
	services map[string]*service
	pools    map[string]*pool
	// targets has an entry for each backend that takes new work.
	targets map[*backend]*target
	legs    map[leg]bool
	// These say whether any service levels that kind of load.
	movesClients, movesWatches bool
}

type service struct {
	// Service has its defaults filled in, and no Routes.
	Service
	// handshake is TLS with the protocols for ALPN.
	handshake *tls.Config
	routes    routeTable
	// unrouted counts those that were refused before they could.
	unrouted leg
	// identifies is set if it leads to a pool that is told who its clients are.
	identifies bool
}

func (p *Proxy) newPlan(config Config) *plan {
	next := &plan{services: map[string]*service{}, pools: map[string]*pool{}, targets: map[*backend]*target{}, legs: map[leg]bool{}}
	for _, spec := range config.Pools {
		pool := p.newPool(spec)
		next.pools[spec.Name] = pool
		for _, t := range pool.targets {
			next.targets[t.backend] = t
		}
	}
	for _, spec := range config.Services {
		s := newService(spec, p.plan.services[spec.Name])
		next.services[spec.Name], next.legs[s.unrouted] = s, true
		for _, r := range s.routes.all {
			for _, l := range r.legs {
				next.connect(s, l)
			}
		}
	}
	return next
}

// connect lets a service and the pool of one of its legs know what they need of each other.
func (p *plan) connect(s *service, l leg) {
	p.legs[l] = true
	p.movesClients, p.movesWatches = p.movesClients || s.levels(pinnedClients), p.movesWatches || s.levels(watches)
	if pool := p.pools[l.Value().pool]; pool != nil {
		s.identifies = s.identifies || pool.frontProxy
		for _, by := range levelled {
			pool.levels[by] = pool.levels[by] || s.levels(by)
		}
	}
}

func newService(spec Service, previous *service) *service {
	s := &service{Service: spec, unrouted: unique.Make(legNames{service: spec.Name})}
	s.Routes, s.TrustedProxies = nil, slices.Clone(spec.TrustedProxies)
	s.Limits = Limits{
		HeaderBytes: cmp.Or(spec.Limits.HeaderBytes, limit.DefaultHeaderBytes),
		Streams:     cmp.Or(spec.Limits.Streams, limit.DefaultStreams),
		ReplayBytes: max(cmp.Or(spec.Limits.ReplayBytes, limit.DefaultReplayBytes), 0),
	}
	if previous != nil && previous.TLS == spec.TLS {
		s.handshake = previous.handshake // with the keys of its session tickets
	} else {
		s.handshake = withALPN(spec.TLS)
	}

	s.routes = newRouteTable(spec)
	return s
}

// clientCAs is nil if the service trusts no client's certificate.
func (s *service) clientCAs() *x509.CertPool {
	if s.TLS == nil {
		return nil
	}
	return s.TLS.ClientCAs
}

func (s *service) requiresCertificate() bool {
	return s.TLS != nil && s.TLS.ClientAuth == tls.RequireAndVerifyClientCert
}

// requiresNewHandshake reports whether the service requires a certificate that a client of
// previous may lack.
func (s *service) requiresNewHandshake(previous *service) bool {
	return s.TLS != previous.TLS && s.requiresCertificate() &&
		(previous.TLS.ClientAuth != s.TLS.ClientAuth || !previous.TLS.ClientCAs.Equal(s.TLS.ClientCAs))
}
