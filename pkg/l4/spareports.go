package l4

import (
	"math"
	"net/netip"
	"slices"

	"github.com/lbd/lbd/pkg/maps"
)

// spareCount is enough for each probe of a backend to get a new port while earlier ones are in
// TIME_WAIT.
const spareCount = 256

// SparePorts holds the ports from which the host's own sockets, such as those of health
// probes, can send from one of [Service.Sources] without taking a NAT flow's place.
type SparePorts struct {
	ports []uint16
	// taken holds the spare ports that are still used by flows which opened under other NAT ports.
	taken map[natPair][]uint16
}

type natPair struct {
	source  netip.Addr
	backend netip.AddrPort
}

// Between returns the ports that are safe from source to backend. The caller must not change them.
func (s SparePorts) Between(source netip.Addr, backend netip.AddrPort) []uint16 {
	taken := s.taken[natPair{source, backend}]
	if len(taken) == 0 {
		return s.ports
	}
	return slices.DeleteFunc(slices.Clone(s.ports), func(port uint16) bool { return slices.Contains(taken, port) })
}

// SparePorts returns the ports that are spare now. It reads the whole flow table. Call it again
// after an Apply that changes a listen port or a source, and when the node takes over a source from
// a peer.
func (b *Balancer) SparePorts() (SparePorts, error) {
	b.mu.Lock()
	frontends := b.frontends
	b.mu.Unlock()
	return b.forwarder.sparePorts(frontends)
}

func (k *kernelForwarder) sparePorts(frontends []*frontend) (SparePorts, error) {
	spare := SparePorts{sparePorts(k.opts.NATPorts, k.ephemeral, frontends), map[natPair][]uint16{}}
	for entry, err := range k.maps.Entries() {
		if err != nil {
			return SparePorts{}, err
		}
		if _, found := slices.BinarySearch(spare.ports, entry.Source.Port()); found && entry.Path == maps.PathNAT {
			pair := natPair{entry.Source.Addr(), entry.Target.Backend}
			spare.taken[pair] = append(spare.taken[pair], entry.Source.Port())
		}
	}
	return spare, nil
}

// sparePorts returns unprivileged ports in ascending order, and none unless a service has
// a source. It prefers the host's ephemeral ones, and takes NAT's highest only if the others
// are too few. It leaves out listen ports, where a reply would be taken for a client's packet.
func sparePorts(configured []PortRange, ephemeral PortRange, frontends []*frontend) []uint16 {
	if !slices.ContainsFunc(frontends, func(f *frontend) bool { return len(f.service.Sources) > 0 }) {
		return nil
	}
	var used [math.MaxUint16 + 1]bool
	for _, f := range frontends {
		used[f.Address.Port()] = true
	}
	nat := offeredPorts(configured, ephemeral, frontends)
	for _, port := range nat {
		used[port] = true
	}
	var spare []uint16
	for _, r := range []PortRange{ephemeral, unprivileged} {
		for port := r.Last; port >= max(r.First, unprivileged.First) && len(spare) < spareCount; port-- {
			if !used[port] {
				spare, used[port] = append(spare, port), true
			}
		}
	}
	spare = append(spare, nat[len(nat)-(spareCount-len(spare)):]...)
	slices.Sort(spare)
	return spare
}

// natPorts lists the ports that NAT gives to flows.
func natPorts(configured []PortRange, ephemeral PortRange, frontends []*frontend) []uint16 {
	spare := sparePorts(configured, ephemeral, frontends)
	return slices.DeleteFunc(offeredPorts(configured, ephemeral, frontends), func(port uint16) bool {
		_, found := slices.BinarySearch(spare, port)
		return found
	})
}
