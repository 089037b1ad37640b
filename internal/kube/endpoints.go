package kube

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/lbd/lbd/internal/config"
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

// Membership is what a Service's EndpointSlices add up to.
type Membership struct {
	// Endpoints is in the order of the addresses, and has each once.
	Endpoints []Endpoint
	// Err, unless nil, says why the slices give no answer.
	Err error
}

// Endpoints is not ok until the Service's slices have been listed.
func (c *Client) Endpoints(e config.Endpoints) (Membership, bool) {
	return c.endpoints[e].get()
}

// Awaits reports whether the first attempt to list a Service's slices is still under way.
func (c *Client) Awaits(e config.Endpoints) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return errors.Is(c.endpoints[e].contact, errConnecting) && c.outage.began.IsZero()
}

func followEndpoints(c *Client, e config.Endpoints) *feed[Membership] {
	i := &informer{
		resource: endpointSlices, namespace: e.Namespace,
		selector: discoveryv1.LabelServiceName + "=" + e.Service, example: &discoveryv1.EndpointSlice{},
	}
	return follow(c, i, func(found []*discoveryv1.EndpointSlice) Membership { return membershipOf(found, e) })
}

func membershipOf(found []*discoveryv1.EndpointSlice, want config.Endpoints) Membership {
	byAddress := map[netip.AddrPort]Endpoint{}
	offered, chosen := map[string]string{}, map[string]bool{} // by the ports' names
	for _, slice := range found {
		if slice.AddressType == discoveryv1.AddressTypeFQDN || len(slice.Endpoints) == 0 {
			continue
		}
		for _, port := range slice.Ports {
			name, number := ptr.Deref(port.Name, ""), strconv.Itoa(int(ptr.Deref(port.Port, 0)))
			offered[name] = strings.TrimSpace(name + " " + number)
			if want.Port == "" || want.Port == name || want.Port == number {
				chosen[name] = true
				addEndpoints(byAddress, slice.Endpoints, port)
			}
		}
	}

	ports := strings.Join(slices.Sorted(maps.Values(offered)), ", ")
	switch {
	case want.Port == "" && len(chosen) > 1:
		return Membership{Err: fmt.Errorf("the Service %s/%s has several ports (%s); name one in endpoints.port", want.Namespace, want.Service, ports)}
	case len(chosen) == 0 && len(offered) > 0:
		return Membership{Err: fmt.Errorf("the EndpointSlices of %s/%s have no port %s; name one of theirs (%s) in endpoints.port", want.Namespace, want.Service, want.Port, ports)}
	}
	return Membership{Endpoints: slices.SortedFunc(maps.Values(byAddress), func(a, b Endpoint) int { return a.Address.Compare(b.Address) })}
}

// listings is in order, the best first.
var listings = []pool.Listing{pool.ListedReady, pool.ListedServing, pool.ListedUnready, pool.ListedTerminating}

// addEndpoints keeps the better listing of an address that it meets twice, as it
// does while an endpoint moves between slices, or a pod takes over another's address.
func addEndpoints(to map[netip.AddrPort]Endpoint, endpoints []discoveryv1.Endpoint, port discoveryv1.EndpointPort) {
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
		kept, again := to[address]
		if !again || slices.Index(listings, listing) < slices.Index(listings, kept.Listing) {
			kept.Name, kept.Address, kept.Listing = cmp.Or(nameOf(e), address.String()), address, listing
		}
		kept.TCP, kept.UDP = kept.TCP || protocol == corev1.ProtocolTCP, kept.UDP || protocol == corev1.ProtocolUDP
		to[address] = kept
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
