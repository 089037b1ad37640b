// Package address decides which address of kubernetes.addresses each Gateway and Service gets, and which node holds
// them. Both are recorded in Leases, which package kube reads and writes. It does no I/O and reads no clock.
package address

import (
	"math"
	"math/big"
	"net/netip"
	"slices"

	"github.com/lbd/lbd/internal/model"
)

// KindSource is the kind of [Settings.Source]. No Kubernetes object has it.
const KindSource model.Kind = "NATSource"

// Claim is the Lease that gives an address to an object.
type Claim struct {
	Address netip.Addr
	Object  model.Origin
	// Controller names the lbd installation that made the claim, as [Settings.Controller] does.
	Controller string
	// Revision is the Lease's resource version, or zero for a claim that is still to be made. lbd never updates a claim,
	// so revisions give the order of creation.
	Revision uint64
}

// Settings is what the config file and the node contribute to the decisions.
type Settings struct {
	Ranges []model.AddressRange
	// Reserved holds, once each, the addresses in the ranges that no object may have.
	Reserved []netip.Addr
	// Gateways and LoadBalancers are nil unless lbd serves those objects.
	Gateways      *model.Gateways
	LoadBalancers *model.LoadBalancers
	// MovesFlows says that NAT flows must survive a change of the holder, and so need a source address that moves too.
	MovesFlows bool
}

// Source returns the object for which the NAT source addresses are claimed.
func (s Settings) Source() model.Origin {
	return model.Origin{Kind: KindSource, Name: "source"}
}

// Controller returns the name under which this installation claims addresses for a kind of object, if it does.
func (s Settings) Controller(kind model.Kind) (string, bool) {
	switch {
	case kind == KindSource:
		return string(s.Installation()), true
	case kind == model.KindGateway && s.Gateways != nil:
		return "controllerName=" + s.Gateways.ControllerName, true
	case kind == model.KindService && s.LoadBalancers != nil:
		return "loadBalancerClass=" + s.LoadBalancers.Class, true
	}
	return "", false
}

// owns reports whether a claim is this installation's. It never uses or frees any other.
func (s Settings) owns(c Claim) bool {
	controller, ok := s.Controller(c.Object.Kind)
	return ok && (controller == c.Controller || c.Object.Kind == KindSource && s.Installation().overlaps(Installation(c.Controller)))
}

// inRange reports whether an address is in one of the ranges.
func (s Settings) inRange(a netip.Addr) bool {
	return slices.ContainsFunc(s.Ranges, func(r model.AddressRange) bool { return r.Contains(a) })
}

// Usable reports whether an object may have an address.
func (s Settings) Usable(a netip.Addr) bool { return s.inRange(a) && !slices.Contains(s.Reserved, a) }

func (s Settings) hasFamily(family model.Family) bool {
	return slices.ContainsFunc(s.Ranges, func(r model.AddressRange) bool { return model.FamilyOf(r.First) == family })
}

// countFree returns the number of free addresses in each family that the ranges have, up to [math.MaxInt64].
func (s Settings) countFree(taken map[netip.Addr]Claim) map[model.Family]int64 {
	free := map[model.Family]int64{}
	for _, r := range s.Ranges {
		family, count := model.FamilyOf(r.First), int64(1)
		for a := range taken {
			if r.Contains(a) && !slices.Contains(s.Reserved, a) {
				count--
			}
		}
		for _, a := range s.Reserved {
			if r.Contains(a) {
				count--
			}
		}
		total := new(big.Int).SetBytes(r.Last.AsSlice())
		total.Sub(total, new(big.Int).SetBytes(r.First.AsSlice())).Add(total, big.NewInt(count)).Add(total, big.NewInt(free[family]))
		if free[family] = math.MaxInt64; total.IsInt64() {
			free[family] = total.Int64()
		}
	}
	return free
}

// Reserve keeps an address from being given to any object.
func (s *Settings) Reserve(a netip.Addr) {
	if s.Usable(a) {
		s.Reserved = append(s.Reserved, a)
	}
}

// ReserveNetwork reserves the addresses that stand for a network itself: its first address and, under IPv4, its last.
func (s *Settings) ReserveNetwork(network netip.Prefix) {
	if network.Addr().BitLen()-network.Bits() < 2 {
		return // Both addresses of a point-to-point link are hosts.
	}
	whole := model.RangeOf(network.Masked())
	if s.Reserve(whole.First); whole.Last.Is4() {
		s.Reserve(whole.Last)
	}
}
