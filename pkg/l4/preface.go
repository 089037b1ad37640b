package l4

import (
	"cmp"
	"crypto/tls"
	"errors"
	stdmaps "maps"
	"net/netip"
	"slices"

	"github.com/lbd/lbd/internal/leastload"
	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/internal/preface"
	"github.com/lbd/lbd/pkg/l4/internal/relay"
	"github.com/lbd/lbd/pkg/maps"
)

// ProxyProtocol says whether a connection to a backend begins with a PROXY header, which names the client.
type ProxyProtocol string

// The choices. The empty value means NoProxyProtocol.
const (
	NoProxyProtocol ProxyProtocol = "none"
	ProxyProtocolV1 ProxyProtocol = "v1"
	ProxyProtocolV2 ProxyProtocol = "v2"
)

func (p ProxyProtocol) check() error {
	return oneOf("PROXY protocol", cmp.Or(p, NoProxyProtocol), NoProxyProtocol, ProxyProtocolV1, ProxyProtocolV2)
}

// These are the reasons for which the proxy ends a connection at its preface.
const (
	resetBadProxyHeader ResetReason = "bad_proxy_header"
	resetBadClientHello ResetReason = "bad_client_hello"
	resetPrefaceTimeout ResetReason = "preface_timeout"
	resetPrefaceMemory  ResetReason = "preface_memory"
	resetNoSNIRoute     ResetReason = "no_sni_route"
	resetBadHandshake   ResetReason = "bad_tls_handshake"
	resetBadBackendTLS  ResetReason = "bad_backend_tls"
)

func (r *refusals) countPrefaces(resets map[ResetReason]uint64) {
	resets[resetBadProxyHeader], resets[resetBadClientHello] = r.BadProxyHeader.Load(), r.BadClientHello.Load()
	resets[resetPrefaceTimeout], resets[resetPrefaceMemory] = r.PrefaceTimeout.Load(), r.PrefaceMemory.Load()
	resets[resetNoSNIRoute], resets[resetBadHandshake] = r.UnknownName.Load(), r.BadHandshake.Load()
	resets[resetBadBackendTLS] = r.BadBackendTLS.Load()
}

// proxiesAll reports whether every connection needs the proxy, to read or to write a preface.
func (s Service) proxiesAll() bool { return len(s.SNI) > 0 || preface.Version(s.ProxyProtocol).Sends() }

// prefaceOf returns what a connection from peer must begin with.
func (s Service) prefaceOf(peer netip.Addr) preface.Parts {
	return preface.Parts{ProxyHeader: len(s.AcceptProxy) > 0 && allows(s.AcceptProxy, peer), ClientHello: len(s.SNI) > 0}
}

// selection returns the rule that tells the data path which connections to pass to the proxy's socket: those that are
// diverted, and those with a preface.
func (s Service) selection() *maps.Divert {
	switch {
	case s.proxiesAll():
		return &maps.Divert{Percent: 100}
	case len(s.AcceptProxy) == 0:
		return s.Divert.selection()
	}
	selection := cmp.Or(s.Divert.selection(), new(maps.Divert))
	selection.Always = s.AcceptProxy
	return selection
}

func (s Service) checkPreface() error {
	switch {
	case !s.proxiesAll() && len(s.AcceptProxy) == 0 && len(s.Pools) == 0:
	case s.Protocol != TCP:
		return errors.New("only tcp connections can have a PROXY header or a server name")
	case s.Divert != nil && s.Divert.Passthrough && (s.proxiesAll() || len(s.AcceptProxy) > 0):
		return errors.New("the kernel neither reads nor writes PROXY headers and server names; turn passthrough off")
	case slices.ContainsFunc(s.AcceptProxy, func(p netip.Prefix) bool { return !p.IsValid() }):
		return errors.New("a prefix in AcceptProxy is not valid")
	case len(s.AcceptProxy) > 0 && !s.proxiesAll() && len(s.AcceptProxy)+len(s.selection().Sources) > limit.PrefaceSources:
		return errors.New("AcceptProxy and Divert.Sources have more than 1,000 prefixes together")
	}
	return cmp.Or(s.ProxyProtocol.check(), s.checkSNI())
}

// route returns the picker for a connection whose preface has arrived. peer is the socket's remote address, not the
// client that a PROXY header names. It returns nil if no route matches, and the service has nowhere else to send the
// connection.
func (p *picker) route(peer netip.AddrPort, found preface.Preface) relay.Picker {
	p.mu.Lock()
	defer p.mu.Unlock()

	s := &p.frontend.service
	switch route, divert := p.frontend.sni.routeFor(found.ServerName), s.Divert; {
	case route.Action == SNIReset:
		p.refusals.UnknownName.Add(1)
		return relay.PickerFunc(func(netip.AddrPort, []*relay.Upstream) *relay.Claim { return nil })
	case route.Action == SNITerminate:
		return p.pools[route.Pool].terminating(s.TLS, route.BackendTLS)
	case route.Pool != "":
		return relay.PickerFunc(p.pools[route.Pool].pickBackend)
	case divert.selection().Selects(peer):
		return relay.PickerFunc(func(netip.AddrPort, []*relay.Upstream) *relay.Claim { return relay.Divert(divert.starter()) })
	case len(s.SNI) > 0 && !s.SNIFallback:
		return nil
	}
	return relay.PickerFunc(p.pickBackend)
}

// terminating returns a picker like pickBackend, for connections whose TLS is to be terminated with config. backendTLS may be nil.
func (p *picker) terminating(config, backendTLS *tls.Config) relay.PickerFunc {
	return func(client netip.AddrPort, tried []*relay.Upstream) *relay.Claim {
		claim := p.pickBackend(client, tried)
		if claim != nil {
			claim.TLS, claim.BackendTLS = config, backendTLS
		}
		return claim
	}
}

// setPools gives each of f's pools a picker, and adds the upstreams whose connections must be reset to toReset. The caller holds mu.
func (p *picker) setPools(f *frontend, toReset map[*relay.Upstream]ResetReason) {
	pickers := make(map[string]*picker, len(f.pools))
	for name, pool := range f.pools {
		pickers[name] = cmp.Or(p.pools[name], &picker{forwarder: withoutKernelFlows{p.forwarder}, refusals: p.refusals})
		stdmaps.Copy(toReset, pickers[name].set(pool))
	}
	for name, removed := range p.pools {
		if pickers[name] == nil {
			stdmaps.Copy(toReset, removed.set(new(frontend)))
		}
	}
	p.pools = pickers
}

// ofPool returns the picker of one of the service's pools, or nil. For the empty name it returns p.
func (p *picker) ofPool(name string) *picker {
	if name == "" {
		return p
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.pools[name]
}

// withoutKernelFlows wraps the forwarder for the picker of a [Pool]. The data path does not know SNI pools, so it has no flows for them.
type withoutKernelFlows struct{ proxySupport }

func (withoutKernelFlows) openFlows(maps.TargetKey) int                          { return 0 }
func (withoutKernelFlows) setProxied(maps.TargetKey, int)                        {}
func (withoutKernelFlows) setProxiedActivity(maps.TargetKey, leastload.Activity) {}

func (withoutKernelFlows) activity(maps.TargetKey) leastload.Activity { return leastload.Activity{} }

// poolStats adds up the counts of each pool's backends over the service's listen addresses. The caller holds mu.
func (b *Balancer) poolStats() (all []BackendStats) {
	type key struct {
		service, pool string
		backend       netip.AddrPort
	}
	index := map[key]int{}
	for _, f := range b.frontends {
		for _, pool := range f.service.Pools {
			picker := b.proxy.sockets[f.Listener].picker.ofPool(pool.Name)
			proxied := picker.stats()
			for _, backend := range pool.Backends {
				k := key{f.service.Name, pool.Name, backend.Address}
				if _, listed := index[k]; !listed {
					index[k], all = len(all), append(all, BackendStats{Service: k.service, Pool: k.pool, Address: k.backend})
				}
				sum, counts := &all[index[k]], proxied[backend.Address]
				sum.Connections += counts.Open
				sum.Load += picker.rate(backend.Address)
				sum.addProxied(counts)
			}
		}
	}
	return all
}
