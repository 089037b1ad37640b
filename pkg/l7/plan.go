package l7

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"strings"
	"unique"

	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/pkg/l7/internal/policy"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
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
	router    *policy.Router
	// routes ends with one for the requests that match none.
	routes []route
	// unrouted counts those that were refused before they could.
	unrouted leg
	// identifies is set if it leads to a pool that is told who its clients are.
	identifies bool
}

type route struct {
	stable, canary leg
	rules          *policy.Canary
	retry          policy.Retry
	timeouts       Timeouts
	requireTLS     bool
	// unavailable is nil unless it answers every request.
	unavailable *refusal
}

// leg is where a request is sent. It is a handle so that counting by it is cheap.
type leg = unique.Handle[legNames]

type legNames struct {
	service, route, pool string
	canary               bool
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
		for _, r := range s.routes {
			next.connect(s, r.stable)
			next.connect(s, r.canary)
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

	var matches []policy.Match
	for _, r := range spec.Routes {
		matches = append(matches, policy.Match{Host: r.Host, Path: r.Path, PathPrefix: r.PathPrefix, PathStart: r.PathStart, PathPattern: r.PathPattern})
		s.routes = append(s.routes, newRoute(spec, r))
	}
	s.router = policy.NewRouter(matches)
	s.routes = append(s.routes, newRoute(spec, Route{}))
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

func newRoute(service Service, spec Route) route {
	if spec.Unavailable != "" {
		nowhere := unique.Make(legNames{service: service.Name, route: spec.Name})
		return route{stable: nowhere, canary: nowhere, unavailable: unavailable(spec.Unavailable)}
	}
	stable := unique.Make(legNames{service: service.Name, route: spec.Name, pool: cmp.Or(spec.Pool, service.Pool)})
	r := route{stable: stable, canary: stable, timeouts: spec.Timeouts, requireTLS: spec.RequireTLS}
	if c := spec.Canary; c != nil {
		r.canary = unique.Make(legNames{service: service.Name, route: spec.Name, pool: c.Pool, canary: true})
		r.rules = &policy.Canary{
			Header: strings.ToLower(c.Header), HeaderValue: c.HeaderValue, HeaderPattern: c.HeaderPattern,
			Cookie: c.Cookie, Weight: c.Weight, WeightTotal: cmp.Or(c.WeightTotal, limit.DefaultWeightTotal),
		}
	}
	if retry := spec.Retry; retry != nil {
		r.retry = policy.Retry{
			Attempts: retry.Attempts, Backoff: retry.Backoff, SkipResets: retry.SkipResets, SkipTimeouts: retry.SkipTimeouts,
			Methods: slices.Clone(retry.Methods), Codes: slices.Clone(retry.Codes), GRPCCodes: slices.Clone(retry.GRPCCodes),
		}
	}
	return r
}

// route returns a request's route, and the side of it that the request takes.
func (p *plan) route(s *service, head *stream.Head, draw func(n int) int) (*route, leg) {
	r := &s.routes[s.router.Find(head.Authority, head.Target)]
	if r.rules != nil && p.pools[r.canary.Value().pool].takesWork() && r.rules.Takes(head, draw) {
		return r, r.canary
	}
	return r, r.stable
}
