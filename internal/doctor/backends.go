package doctor

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/probe"
)

const (
	// longestProbe stands in for a health.timeout that is longer.
	longestProbe = 10 * time.Second
	// dialTimeout outlasts a lost SYN, and the kernel's search for a neighbour.
	dialTimeout = 4 * time.Second
)

// backend is a member of a pool, and what one visit showed of it.
type backend struct {
	model.Backend
	pool *model.Pool
	// resting is set if it is meant to take no work, so that its faults do no harm.
	resting bool
	route   route
	// mac is that of the route's next hop, or nil if that did not answer.
	mac net.HardwareAddr
	// probe is Pending if none was made.
	probe pool.Probe
	// sources holds the probes from each NAT source that its connections leave from.
	sources []sourceProbe
	// dialErr is the result of a TCP connect to its own address.
	dialErr error
	// mtu is the largest packet that it asks for, or zero if that is not known.
	mtu int
	// late is set if time ran out before the visit was over.
	late bool
}

func (b *backend) label() string { return b.pool.Name + "/" + b.Name }

func (b *backend) nextHop() hop {
	return hop{b.route.link.Index, cmp.Or(b.route.gateway, b.Address.Addr())}
}

// answersTCP reports whether its kernel accepted or refused the connect.
func (b *backend) answersTCP() bool {
	return b.dialErr == nil || errors.Is(b.dialErr, unix.ECONNREFUSED)
}

// cutOff reports whether packets cannot reach it, which checkRoutes then explains.
func (b *backend) cutOff() bool {
	return !b.late && (b.route.link == nil || b.route.needsNeighbour() && b.mac == nil && !b.answersTCP())
}

// visitBackends calls on the file's backends, and meanwhile on those that the API lists.
func (e *exam) visitBackends(ctx context.Context) []*backend {
	sources := []func() []*backend{e.staticBackends, e.discoveredBackends}
	all := slices.Concat(each(sources, func(source func() []*backend) []*backend {
		return each(source(), func(b *backend) *backend { e.visit(ctx, b); return b })
	})...)

	macs, _ := readNeighbours() // the visits' own results stand without
	for _, b := range all {
		if b.route.needsNeighbour() {
			b.mac = macs[b.nextHop()]
		}
	}
	return all
}

func (e *exam) staticBackends() (all []*backend) {
	for i := range e.Pools {
		for _, b := range e.Pools[i].Backends {
			all = append(all, &backend{Backend: b, pool: &e.Pools[i]})
		}
	}
	return all
}

// discoveredBackends leaves out the endpoints that are not ready, or that lbd ignores.
func (e *exam) discoveredBackends() (all []*backend) {
	for i := range e.Pools {
		p := &e.Pools[i]
		if p.Endpoints == nil {
			continue
		}
		for _, found := range e.cluster().endpoints[*p.Endpoints].Endpoints {
			static := slices.ContainsFunc(p.Backends, func(b model.Backend) bool { return b.Address == found.Address })
			if !static && e.serviceAt(found.Address) == nil && found.Listing == pool.ListedReady {
				all = append(all, &backend{Backend: model.Backend{Name: found.Name, Address: found.Address, Weight: 1}, pool: p})
			}
		}
	}
	return all
}

// serviceAt returns nil if address is no listen address.
func (e *exam) serviceAt(address netip.AddrPort) *model.Service {
	if i := slices.IndexFunc(e.Services, func(s model.Service) bool { return slices.Contains(s.Listen, address) }); i >= 0 {
		return &e.Services[i]
	}
	return nil
}

func (e *exam) visit(ctx context.Context, b *backend) {
	running, _ := e.status.Pool(b.pool.Name)
	state, _ := running.Backend(b.Name)
	b.resting = b.Weight == 0 || state.DrainRequested
	b.route = e.network.routeTo(b.Address.Addr())

	var calls sync.WaitGroup
	calls.Go(func() { b.mtu, b.dialErr = measure(ctx, b.Address) })
	if health := b.pool.Health; health.Type != model.ProbeNone && !e.lacksCredentials(b.pool) {
		health.Timeout = min(health.Timeout, longestProbe)
		prober := probe.New(health)
		calls.Go(func() { b.sources = e.probeFromSources(ctx, prober, b) })
		b.probe = probeOnce(ctx, prober, b.Address)
	}
	calls.Wait()
	b.late = ctx.Err() != nil
}

// probeOnce returns a report that is Pending if there was no verdict.
func probeOnce(ctx context.Context, prober *probe.Prober, address netip.AddrPort) (verdict pool.Probe) {
	prober.Probe(ctx, address, func(report pool.Probe) {
		if report.Outcome != pool.Pending {
			verdict = report
		}
	})
	return verdict
}

// lacksCredentials reports whether a pool's probes may need a file that this user cannot read.
func (e *exam) lacksCredentials(p *model.Pool) bool {
	return len(e.denied) > 0 && (p.Health.TLS != nil || p.Health.TokenFile != "")
}

// measure connects, and returns the MTU that the peer's MSS stands for. A socket shows
// that only in repair mode, which takes CAP_NET_ADMIN.
func measure(ctx context.Context, address netip.AddrPort) (mtu int, err error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address.String())
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return 0, err
	}
	headers := ipv6HeaderLen + tcpHeaderLen
	if address.Addr().Is4() {
		headers = ipv4HeaderLen + tcpHeaderLen
	}
	err = raw.Control(func(fd uintptr) {
		if unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_ON) != nil {
			return
		}
		if mss, err := unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG); err == nil {
			mtu = mss + headers
		}
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_OFF_NO_WP) // or it closes unannounced
	})
	return mtu, err
}
