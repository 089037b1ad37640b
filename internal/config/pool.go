package config

import (
	"crypto/tls"
	"net/netip"
	"time"

	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

const (
	defaultDrainTimeout = 5 * time.Minute
	minDrainTimeout     = 5 * time.Second
	maxWeight           = 1000
)

// poolSet is the file's pools, as its services need them.
type poolSet struct {
	list   []*draftPool
	byName map[string]*draftPool
	names  []string
}

// draftPool is a pool whose services are not all known yet.
type draftPool struct {
	Pool
	// addresses holds where each backend's address is written.
	addresses unique[netip.AddrPort]
	hasHealth bool
	// protocols holds those of the services that use the pool.
	protocols map[l4.Protocol]bool
}

// finish returns the pool once every service has been read.
func (p *draftPool) finish() Pool {
	// A UDP server need not answer a TCP connect.
	if !p.hasHealth && p.protocols[l4.UDP] && !p.protocols[l4.TCP] {
		p.Health.Type = ProbeNone
	}
	return p.Pool
}

func readPools(v value) poolSet {
	v.needItems("pool")
	pools := poolSet{byName: map[string]*draftPool{}}
	names := unique[string]{}
	for _, item := range v.list() {
		pool := readPool(item, names)
		pools.list = append(pools.list, pool)
		if pool.Name != "" && pools.byName[pool.Name] == nil {
			pools.byName[pool.Name] = pool
			pools.names = append(pools.names, pool.Name)
		}
	}
	return pools
}

// use returns the name in v, and notes that its pool serves that protocol.
func (s poolSet) use(v value, protocol l4.Protocol) string {
	name, ok := v.scalar()
	if !ok {
		return ""
	}
	if pool := s.byName[name]; pool != nil {
		pool.protocols[protocol] = true
		return name
	}
	// With no named pool at all, the fault lies under pools and is reported there.
	if len(s.names) > 0 {
		v.errorf("unknown pool %s%s", quote(name), hint(name, s.names))
	}
	return name
}

func readPool(v value, names unique[string]) *draftPool {
	m := v.mapping()
	defer m.close()

	m.refuse("endpoints", "lease")
	pool := &draftPool{addresses: unique[netip.AddrPort]{}, protocols: map[l4.Protocol]bool{}}
	pool.Name = m.require("name", "web").name(names)
	pool.Backends = readBackends(m.require("backends", "[{address: 10.0.0.11:80}]"), pool.addresses)

	pool.Protocol = enum(m.get("protocol"), []l7.Protocol{l7.Auto, l7.HTTP1, l7.H2})
	var probeTLS *tls.Config
	pool.TLS, probeTLS = readPoolTLS(m.get("tls"))
	enum(m.get("identity"), []string{"none"}, "front-proxy")
	health := m.get("health")
	pool.Health, pool.hasHealth = readHealth(health, probeTLS), health.present()
	pool.DrainTimeout = m.get("drainTimeout").duration(defaultDrainTimeout, minDrainTimeout, forever)
	pool.SlowStart = m.get("slowStart").duration(0, 0, forever)
	pool.RetryBudget = readRetryConstraint(m.get("retryConstraint"))
	return pool
}

func readBackends(v value, addresses unique[netip.AddrPort]) []Backend {
	v.needItems("backend")
	items := v.list()
	if len(items) > limit.Backends {
		v.errorf("has %d backends; list at most %d", len(items), limit.Backends)
		return nil
	}
	var backends []Backend
	names := unique[string]{}
	for _, item := range items {
		if backend, ok := readBackend(item, names, addresses); ok {
			backends = append(backends, backend)
		}
	}
	return backends
}

// readBackend is not ok if the backend has no address to be checked against.
func readBackend(v value, names unique[string], addresses unique[netip.AddrPort]) (b Backend, ok bool) {
	if v.single() {
		v.errorf("a backend has keys; write {address: %s}", quote(v.node.Value))
		return b, false
	}
	m := v.mapping()
	defer m.close()

	name, address := m.get("name"), m.require("address", "10.0.0.11:80")
	b.Name = name.name(names)
	b.Weight = uint32(m.get("weight").integer(1, 0, maxWeight))
	if b.Address, ok = parsed(address, parseAddrPort); !ok {
		return b, false
	}
	if b.Address.Addr().IsUnspecified() {
		address.errorf("%v is a wildcard; write the backend's own address", b.Address)
		return b, false
	}
	if !addresses.add(b.Address, address, b.Address.String()) {
		return b, false
	}
	if !name.present() {
		b.Name = b.Address.String()
		names.add(b.Name, address, "the name "+quote(b.Name))
	}
	return b, true
}
