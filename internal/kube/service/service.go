// Package service translates Services of type LoadBalancer into a model and their statuses. It does no I/O and reads no clock.
package service

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/lbd/lbd/internal/kube/endpoint"
	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
)

// Translator turns objects into a model. The zero value is ready to use. It is not safe for concurrent use.
type Translator struct {
	index endpoint.Index
	// These hold the results of the last translation.
	last   resource.Translation
	parsed map[*corev1.Service]*loadBalancer
	pools  map[string]*model.Pool
}

// Translate returns the translation of the Services that the settings select. The model, each pool and each status is the
// same pointer as in the last call unless its content differs.
func (t *Translator) Translate(objects resource.Set, settings model.LoadBalancers, addresses *model.Addresses) *resource.Translation {
	t.index.Update(objects)
	b := builder{
		index: &t.index, addresses: ptr.Deref(addresses, model.Addresses{}), lastPools: t.pools,
		model: &model.Model{}, pools: map[string]*model.Pool{},
	}
	if settings.NodePorts {
		b.nodes = readNodes(objects.Nodes)
	}
	result := resource.Translation{Referenced: map[model.Origin]bool{}}
	statuses, parsed := map[model.Origin]*corev1.ServiceStatus{}, map[*corev1.Service]*loadBalancer{}
	var own []*corev1.Service
	for _, s := range objects.Services {
		if s.Spec.Type == corev1.ServiceTypeLoadBalancer && ptr.Deref(s.Spec.LoadBalancerClass, "") == settings.Class {
			own = append(own, s)
		}
	}
	slices.SortFunc(own, func(a, b *corev1.Service) int { return resource.CompareAge(a, b) })
	for _, s := range own {
		lb := t.parsed[s]
		if lb == nil {
			lb = parse(s)
		}
		if lb.request != nil {
			result.Requests = append(result.Requests, *lb.request)
		}
		parsed[s], statuses[lb.origin] = lb, b.serve(lb)
		result.Referenced[model.Origin{Kind: model.KindService, Namespace: s.Namespace, Name: s.Name}] = true
	}
	for origin, status := range statuses {
		if last := t.last.Statuses.Services[origin]; reflect.DeepEqual(status, last) {
			statuses[origin] = last
		}
	}
	b.model.Problems = b.problems.Normalize()
	result.Model, result.Statuses.Services = resource.Reuse(b.model, t.last.Model), statuses
	t.last, t.parsed, t.pools = result, parsed, b.pools
	return &result
}

// builder holds the state of one translation.
type builder struct {
	index     *endpoint.Index
	addresses model.Addresses
	// nodes is nil unless the Services are reached by their node ports.
	nodes            nodes
	pools, lastPools map[string]*model.Pool
	model            *model.Model
	problems         resource.Problems
}

// serve adds a Service's ports to the model, and returns its status.
func (b *builder) serve(lb *loadBalancer) *corev1.ServiceStatus {
	assigned := b.addresses.Assigned[lb.origin]
	if lb.request == nil {
		assigned = model.Assignment{}
	}
	faults := slices.Clone(lb.faults)
	if assigned.Failure != "" {
		faults = slices.Insert(faults, 0, fault{model.Reason(assigned.Failure), assigned.Cause, assigned.Fix})
	}
	ports := make([]corev1.PortStatus, len(lb.Spec.Ports))
	for i := range lb.Spec.Ports {
		port := &lb.Spec.Ports[i]
		ports[i] = corev1.PortStatus{Port: port.Port, Protocol: endpoint.ProtocolOf(port)}
		f := b.checkPort(port, i)
		if f.reason != "" {
			ports[i].Error, faults = new("lbd/"+string(f.reason)), append(faults, f)
		}
		// A port without a node port still has a listener, which refuses its clients.
		if len(assigned.Addresses) > 0 && (f.reason == "" || f.reason == NoNodePort) {
			b.addPort(lb, port, assigned.Addresses)
		}
	}
	for _, f := range faults {
		b.problems.Add(lb.origin, f.reason, f.cause, f.fix)
	}
	status := lb.status(assigned, ports, faults)
	if f := lb.checkClientAddress(); f.reason != "" {
		b.problems.Add(lb.origin, f.reason, f.cause, f.fix)
		status.Conditions = append(status.Conditions, lb.falseCondition(ClientAddressPreserved, f))
	}
	return status
}

// maxPorts is how many ports of one Service are served, so that no Service can take all of lbd's listen addresses.
const maxPorts = 256

// protocols holds the protocols that lbd forwards.
var protocols = map[corev1.Protocol]l4.Protocol{corev1.ProtocolTCP: l4.TCP, corev1.ProtocolUDP: l4.UDP}

// checkPort returns the fault, if any, of the port at an index of its Service's list.
func (b *builder) checkPort(port *corev1.ServicePort, index int) fault {
	switch {
	case protocols[endpoint.ProtocolOf(port)] == "":
		return fault{UnsupportedProtocol, fmt.Sprintf("the port %d is for %s, and lbd forwards only TCP and UDP", port.Port, port.Protocol), "move that port to another Service"}
	case index >= maxPorts:
		return fault{TooManyPorts, fmt.Sprintf("lbd serves only the first %d ports of a Service", maxPorts), "move the others to another Service"}
	case b.nodes != nil && port.NodePort == 0:
		return fault{
			NoNodePort, fmt.Sprintf("the port %d has no node port, which kubernetes.loadBalancers.nodePorts needs", port.Port),
			"give it a nodePort, or remove allocateLoadBalancerNodePorts: false",
		}
	}
	return fault{}
}

// addPort adds the service of one port to the model, with its pool.
func (b *builder) addPort(lb *loadBalancer, port *corev1.ServicePort, addresses []netip.Addr) {
	s := model.NewService(protocols[endpoint.ProtocolOf(port)])
	s.Name = fmt.Sprintf("service/%s:%d", lb.origin, port.Port)
	if s.Protocol == l4.UDP {
		s.Name += "/udp"
	}
	s.Origin, s.Created = lb.origin, lb.CreationTimestamp.Time
	s.VIP, s.Sources = b.addresses.VIP, b.addresses.Sources
	s.Allow, s.AllowAny = lb.allow, len(lb.allow) == 0
	for _, addr := range addresses {
		s.Listen = append(s.Listen, netip.AddrPortFrom(addr, uint16(port.Port)))
	}
	if lb.Spec.SessionAffinity == corev1.ServiceAffinityClientIP {
		s.Balance = l4.SourceHash
	}
	if closed := lb.closed || lb.tcpClosed && s.Protocol == l4.TCP; !closed {
		var header l4.ProxyProtocol
		if s.Protocol == l4.TCP {
			header = lb.proxyProtocol
		}
		p := b.addPool(s.Name, lb.origin, b.endpoints(lb, port), header)
		s.Pool, s.SendsProxyHeader = p.Name, p.SendsProxyHeader()
	}
	b.model.Services = append(b.model.Services, s)
}

func (b *builder) endpoints(lb *loadBalancer, port *corev1.ServicePort) []model.Endpoint {
	if b.nodes != nil {
		return b.nodes.endpoints(lb, port, b.index.Slices(resource.KeyOf(lb)))
	}
	return b.index.Endpoints(resource.KeyOf(lb), port)
}

func (b *builder) addPool(name string, origin model.Origin, endpoints []model.Endpoint, header l4.ProxyProtocol) *model.Pool {
	p := b.lastPools[name]
	if p == nil || p.Origin != origin || p.ProxyProtocol != header || !resource.Same(p.Discovered, endpoints) && !slices.Equal(p.Discovered, endpoints) {
		p = endpoint.NewPool(name, origin, endpoints)
		p.ProxyProtocol = header
	}
	b.pools[name], b.model.Pools = p, append(b.model.Pools, p)
	return p
}
