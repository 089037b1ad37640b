// Package endpoint reads the addresses in EndpointSlices.
package endpoint

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/lbd/lbd/internal/pool"
)

// Endpoint is one address behind a Service. The daemon stores it as JSON.
type Endpoint struct {
	// Name is its pod's, else its hostname, else its address. Two may share one.
	Name    string         `json:"name"`
	Address netip.AddrPort `json:"address"`
	Listing pool.Listing   `json:"listing"`
	// TCP and UDP say what its port is listed for.
	TCP bool `json:"tcp,omitempty"`
	UDP bool `json:"udp,omitempty"`
}

// Set adds up the slices of one Service.
type Set map[netip.AddrPort]Endpoint

// Sorted returns the endpoints in the order of their addresses.
func (s Set) Sorted() []Endpoint {
	return slices.SortedFunc(maps.Values(s), func(a, b Endpoint) int { return a.Address.Compare(b.Address) })
}

// listings is in order, the best first.
var listings = []pool.Listing{pool.ListedReady, pool.ListedServing, pool.ListedUnready, pool.ListedTerminating}

// Add keeps the better listing of an address that it meets twice, as it does
// while an endpoint moves between slices, or a pod takes over another's address.
func (s Set) Add(endpoints []discoveryv1.Endpoint, port discoveryv1.EndpointPort) {
	number, protocol := int(ptr.Deref(port.Port, 0)), ptr.Deref(port.Protocol, corev1.ProtocolTCP)
	for _, e := range endpoints {
		if len(e.Addresses) == 0 || validation.IsValidPortNum(number) != nil {
			continue
		}
		addr, err := netip.ParseAddr(e.Addresses[0]) // the API gives the others no meaning
		if err != nil {
			continue
		}
		address, listing := netip.AddrPortFrom(addr.Unmap(), uint16(number)), listingOf(e.Conditions)
		kept, again := s[address]
		if !again || slices.Index(listings, listing) < slices.Index(listings, kept.Listing) {
			kept.Name, kept.Address, kept.Listing = cmp.Or(nameOf(e), address.String()), address, listing
		}
		kept.TCP, kept.UDP = kept.TCP || protocol == corev1.ProtocolTCP, kept.UDP || protocol == corev1.ProtocolUDP
		s[address] = kept
	}
}

// nameOf is empty if there is none that is safe to show: the API does not check a reference.
func nameOf(e discoveryv1.Endpoint) string {
	if e.TargetRef != nil && validation.IsDNS1123Subdomain(e.TargetRef.Name) == nil {
		return e.TargetRef.Name
	}
	return ptr.Deref(e.Hostname, "")
}

func listingOf(c discoveryv1.EndpointConditions) pool.Listing {
	switch {
	case ptr.Deref(c.Ready, true):
		return pool.ListedReady
	case !ptr.Deref(c.Terminating, false):
		return pool.ListedUnready
	case ptr.Deref(c.Serving, true):
		return pool.ListedServing
	}
	return pool.ListedTerminating
}
