package config

import (
	"net/netip"
	"time"

	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/pkg/l4"
)

const (
	defaultTCPIdleTimeout = 24 * time.Hour
	defaultUDPIdleTimeout = time.Minute
)

// serviceReader reads services against the node, the pools and each other.
type serviceReader struct {
	hook      l4.Hook
	pools     poolSet
	names     unique[string]
	frontends frontendSet
	// targets counts the pairs of a listen address and a backend.
	targets int
}

func readServices(v value, node Node, pools poolSet) []Service {
	v.needItems("service")
	r := serviceReader{hook: node.Hook, pools: pools, names: unique[string]{}, frontends: frontendSet{}}
	var services []Service
	for _, item := range v.list() {
		services = append(services, r.read(item))
	}

	r.frontends.checkWildcards()
	r.frontends.checkMetrics(node.Metrics)
	r.frontends.checkBackends(pools)
	if len(r.frontends) > limit.Frontends {
		v.errorf("there are %d listen addresses; use at most %d in all", len(r.frontends), limit.Frontends)
	}
	if r.targets > limit.Targets {
		v.errorf("there are %d pairs of a listen address and a backend; use at most %d in all", r.targets, limit.Targets)
	}
	return services
}

func (r *serviceReader) read(v value) Service {
	m := v.mapping()
	defer m.close()

	s := Service{Name: m.require("name", "web").name(r.names)}
	s.Protocol = enum(m.get("protocol"), []l4.Protocol{l4.TCP, l4.UDP})
	s.Listen = r.readListen(m.require("listen", "10.0.0.100:80"), s.Protocol)
	pool := m.get("pool")
	s.Pool = r.pools.use(pool, s.Protocol)
	forward := m.get("forward")
	s.Forward = enum(forward, []l4.Forward{l4.NAT, l4.DSR}, "ipip")
	s.Balance = enum(m.get("balance"), []l4.Balance{l4.Maglev, l4.LeastConn})
	s.Sources = r.readSources(m.get("source"), s.Forward)
	enum(m.get("vip"), []string{"local"}, "external", "routed")
	s.IdleTimeout = readIdleTimeout(m.get("idleTimeout"), s.Protocol)
	proxy := m.get("l7")
	s.L7 = readL7(proxy, routeReader{pools: r.pools, servicePool: s.Pool, poolless: !pool.present()})

	if s.L7 != nil && s.Protocol == l4.UDP {
		proxy.errorf("the L7 tier speaks HTTP over TCP; remove l7, or use protocol: tcp")
	}
	switch {
	case s.L7 == nil:
		m.need("pool", `add it, as in "pool: web"`)
	case !s.OnlyL7():
		m.need("pool", "add it for the flows that l7.select leaves out")
	case len(s.L7.Routes) == 0:
		m.need("pool", `add it, as in "pool: web", or add l7.routes`)
	}
	if s.Forward == l4.DSR && r.hook == l4.HookUserspace {
		forward.errorf("dsr needs the kernel's data path; use nat, or a node.hook other than userspace")
	}
	r.checkForwarding(s, forward)
	return s
}

// checkForwarding checks the pool that the L4 tier holds for s.
func (r *serviceReader) checkForwarding(s Service, forward value) {
	if len(s.Pools()) == 0 || r.pools.byName[s.L4Pool()] == nil {
		return
	}
	pool := r.pools.byName[s.L4Pool()]
	r.targets += len(s.Listen) * len(pool.Backends)
	// The L7 tier makes connections of its own, to any address and port.
	if s.Forward == l4.DSR && s.Pool != "" && !s.OnlyL7() {
		checkDSR(forward, s.Listen, pool)
	}
}

func (r *serviceReader) readListen(v value, protocol l4.Protocol) []netip.AddrPort {
	v.needItems("address")
	var addresses []netip.AddrPort
	for _, item := range v.oneOrMore() {
		switch address, ok := parsed(item, parseAddrPort); {
		case !ok:
		case address.Addr().IsUnspecified() && r.hook != l4.HookUserspace && r.hook != "":
			item.errorf("%v is a wildcard; write the virtual address itself, or set node.hook: userspace", address)
		case r.frontends.add(frontend{protocol, address}, item):
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func (r *serviceReader) readSources(v value, forward l4.Forward) []netip.Addr {
	var sources []netip.Addr
	taken := unique[netip.Addr]{}
	perFamily := map[int]int{}
	for _, item := range v.oneOrMore() {
		switch addr, ok := parsed(item, parseAddr); {
		case !ok:
		case addr.IsUnspecified(), addr.IsLoopback():
			item.errorf("backends cannot reply to %v; use an address on their network", addr)
		case taken.add(addr, item, addr.String()):
			sources = append(sources, addr)
			perFamily[addr.BitLen()]++
		}
	}
	switch most := max(perFamily[32], perFamily[128]); {
	case most == 0:
	case forward == l4.DSR:
		v.errorf("dsr keeps the client's address; remove source, or use forward: nat")
	case r.hook == l4.HookUserspace:
		v.errorf("hook userspace connects from the node's own address; remove source, or use another node.hook")
	case most > limit.Sources:
		v.errorf("has %d addresses of one family; list at most %d", most, limit.Sources)
	}
	return sources
}

func readIdleTimeout(v value, protocol l4.Protocol) time.Duration {
	fallback := defaultTCPIdleTimeout
	if protocol == l4.UDP {
		fallback = defaultUDPIdleTimeout
	}
	return v.duration(fallback, limit.MinIdleTimeout, limit.MaxIdleTimeout)
}

// checkDSR reports the backends that rewriting a MAC address cannot reach.
func checkDSR(forward value, listen []netip.AddrPort, pool *draftPool) {
	for _, backend := range pool.Backends {
		address := backend.Address
		if address.Addr().IsLoopback() {
			forward.errorf("dsr cannot reach this node itself, and %s is %v; use forward: nat", pool.addresses[address].where(), address)
			continue
		}
		for _, vip := range listen {
			if vip.Port() != address.Port() {
				forward.errorf("dsr cannot change the port from %d to the %d of %s; make them equal, or use forward: nat",
					vip.Port(), address.Port(), pool.addresses[address].where())
				break
			}
		}
	}
}
