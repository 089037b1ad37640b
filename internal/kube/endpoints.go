package kube

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/lbd/lbd/internal/endpoint"
	"github.com/lbd/lbd/internal/model"
)

// Endpoint is one address behind a Service.
type Endpoint = endpoint.Endpoint

// Membership is what a Service's EndpointSlices add up to.
type Membership struct {
	// Endpoints is in the order of the addresses, and has each once.
	Endpoints []Endpoint
	// Err, unless nil, says why the slices give no answer.
	Err error
}

// Endpoints is not ok until the Service's slices have been listed.
func (c *Client) Endpoints(e model.Endpoints) (Membership, bool) {
	return c.endpoints[e].get()
}

// Awaits reports whether the first attempt to list a Service's slices is still under way.
func (c *Client) Awaits(e model.Endpoints) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return errors.Is(c.endpoints[e].contact, errConnecting) && c.outage.began.IsZero()
}

func followEndpoints(c *Client, e model.Endpoints) *feed[Membership] {
	i := &informer{resource: endpointSlices, namespace: e.Namespace, selector: discoveryv1.LabelServiceName + "=" + e.Service}
	return follow(c, i, func(found []*discoveryv1.EndpointSlice) Membership { return membershipOf(found, e) })
}

func membershipOf(found []*discoveryv1.EndpointSlice, want model.Endpoints) Membership {
	byAddress := endpoint.Set{}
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
				byAddress.Add(slice.Endpoints, port)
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
	return Membership{Endpoints: byAddress.Sorted()}
}
