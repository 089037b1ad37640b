package l4

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/lbd/lbd/pkg/l4/internal/maglev"
	"github.com/lbd/lbd/pkg/maps"
)

// frontend is one listen address of a service. It never changes once made.
type frontend struct {
	maps.Listener
	service Service
	// members holds the backends that take new connections, in the service's order.
	members []maglev.Member
	// refused is the weight, beside those of the members, of the new connections that are refused.
	refused uint32
	// table is the Maglev table, of indexes into members. Frontends with equal members can share a table.
	table []uint16
	// balance is the service's method, or least-conn while a Rebalance waits for clients to reconnect.
	balance maps.Balance
	// derived is set if the address comes from expanding a wildcard listen address, such as 0.0.0.0:443.
	derived bool
	// sni holds the service's SNI routes.
	sni sniTable
	// pools holds a child frontend for each of [Service.Pools], which an SNI route can select.
	pools map[string]*frontend
	// pool is the name of the SNI pool if this is such a child frontend, and is empty otherwise.
	pool string
}

// newFrontends returns a frontend for each listen address, and reuses the Maglev tables of previous
// where it can. leastConnService names the service that is being rebalanced, if any.
func newFrontends(services []Service, previous []*frontend, leastConnService string) []*frontend {
	before, built := byListener(previous), map[string][]uint16{}
	var frontends []*frontend
	for _, s := range services {
		for _, listen := range s.Listen {
			f := &frontend{Listener: s.listener(listen), service: s}
			f.members, f.refused = s.choices(listen.Addr())
			if old := before[f.Listener]; old != nil && slices.Equal(old.members, f.members) && old.refused == f.refused {
				f.table = old.table
			} else {
				key := fmt.Sprint(f.members, f.refused)
				if built[key] == nil {
					built[key] = newTable(f.members, f.refused)
				}
				f.table = built[key]
			}
			frontends = append(frontends, f)
		}
		addPools(s, frontends[len(frontends)-len(s.Listen):], before)
	}
	for i, f := range frontends {
		frontends[i] = f.withBalance(leastConnService)
	}
	return frontends
}

func byListener(frontends []*frontend) map[maps.Listener]*frontend {
	all := make(map[maps.Listener]*frontend, len(frontends))
	for _, f := range frontends {
		all[f.Listener] = f
	}
	return all
}

// withBalance returns a copy of f with the balancing method set, also for its SNI pools. That is the service's own method, except that the
// service named leastConnService uses least-conn. Maglev can be switched only under NAT: under DSR and IPIP, a packet that has no
// entry in the flow table finds its backend by the hash, so every connection must go where the hash points.
func (f frontend) withBalance(leastConnService string) *frontend {
	switch {
	case f.service.Balance == SourceHash:
		f.balance = maps.BalanceSource
	case f.service.Balance == LeastConn, f.service.Name == leastConnService && (f.service.Forward == NAT || f.service.Balance == LeastLoad):
		f.balance = maps.BalanceLeastConn
	case f.service.Balance == LeastLoad:
		f.balance = maps.BalanceLeastLoad
	default:
		f.balance = maps.BalanceMaglev
	}
	if pools := f.pools; pools != nil {
		f.pools = make(map[string]*frontend, len(pools))
		for name, pool := range pools {
			f.pools[name] = pool.withBalance(leastConnService)
		}
	}
	return &f
}

// hashed returns the index of the member that a client hashes to, or [maps.NoTarget]. The data path picks the same. f must have members.
func (f *frontend) hashed(client netip.AddrPort) int {
	return int(f.table[f.balance.MaglevEntry(client)])
}

// membersFor returns the backends that take new connections for a listen address. It prefers backends of the
// same address family, which NAT can reach in the kernel, and falls back to the other family.
func membersFor(listen netip.Addr, backends []Backend) []maglev.Member {
	var own, other []maglev.Member
	for _, backend := range backends {
		member := maglev.Member{Address: backend.Address, Weight: backend.Weight}
		switch {
		case !backend.takesNew():
		case sameFamily(listen, backend.Address.Addr()):
			own = append(own, member)
		default:
			other = append(other, member)
		}
	}
	if len(own) > 0 {
		return own
	}
	return other
}

func (b Backend) takesNew() bool { return b.Weight > 0 && b.Reset == "" }

func sameFamily(a, b netip.Addr) bool { return a.Is4() == b.Is4() }

func (f *frontend) key(backend netip.AddrPort) maps.TargetKey {
	return maps.TargetKey{Listener: f.Listener, Backend: backend}
}

// sources returns the service's NAT addresses of this frontend's family.
func (f *frontend) sources() []netip.Addr {
	return slices.DeleteFunc(slices.Clone(f.service.Sources), func(source netip.Addr) bool {
		return !sameFamily(source, f.Address.Addr())
	})
}
