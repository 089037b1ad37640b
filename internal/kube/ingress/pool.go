package ingress

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/lbd/lbd/internal/endpoint"
)

// backend is a Service's port, by either its name or its number.
type backend struct {
	service    key
	portName   string
	portNumber int32
}

func (b backend) port() string {
	if b.portName != "" {
		return b.portName
	}
	return strconv.Itoa(int(b.portNumber))
}

// poolKey has its port by number if the Service has that port.
type poolKey struct {
	backend
	protocol Protocol
}

// builtPool is a pool, and what its endpoints came from.
type builtPool struct {
	pool *Pool
	// portName is what the slices call its port.
	portName string
	slices   []*discoveryv1.EndpointSlice
}

// pools gathers those of one translation.
type pools struct {
	services     map[key]*corev1.Service
	slices       map[key][]*discoveryv1.EndpointSlice
	before, used map[poolKey]builtPool
	problems     *problems
	// The rest is filled in on need, since a Service may have thousands of ports.
	ports      map[key]map[backend]*corev1.ServicePort
	offered    map[key]string
	slicePorts map[*discoveryv1.EndpointSlice]map[string][]discoveryv1.EndpointPort
}

func newPools(objects Objects, before map[poolKey]builtPool, found *problems) *pools {
	p := &pools{
		services: byKey(objects.Services), slices: make(map[key][]*discoveryv1.EndpointSlice, len(objects.Services)),
		before: before, used: make(map[poolKey]builtPool, len(before)), problems: found,
		ports: map[key]map[backend]*corev1.ServicePort{}, offered: map[key]string{},
		slicePorts: map[*discoveryv1.EndpointSlice]map[string][]discoveryv1.EndpointPort{},
	}
	for _, s := range objects.EndpointSlices {
		if s.AddressType != discoveryv1.AddressTypeFQDN {
			service := key{s.Namespace, s.Labels[discoveryv1.LabelServiceName]}
			p.slices[service] = append(p.slices[service], s)
		}
	}
	for _, all := range p.slices {
		slices.SortFunc(all, func(a, b *discoveryv1.EndpointSlice) int { return strings.Compare(a.Name, b.Name) })
	}
	return p
}

// resolve returns the Service's port, if it has one that can be used, and then the backend by number.
func (p *pools) resolve(b backend) (backend, *corev1.ServicePort) {
	s := p.services[b.service]
	if s == nil || s.Spec.Type == corev1.ServiceTypeExternalName {
		return b, nil
	}
	port := p.findPort(s, b)
	if port != nil && b.portName != "" {
		return p.resolve(backend{service: b.service, portNumber: port.Port}) // a number has one pool
	}
	return b, port
}

// findPort returns the Service's first TCP port that b names, or nil.
func (p *pools) findPort(s *corev1.Service, b backend) *corev1.ServicePort {
	// Most Services have a port or two, and the first is the one in use: those need no index.
	if ports := s.Spec.Ports; len(ports) > 0 && isTCP(ports[0].Protocol) && slices.Contains(spellings(b.service, &ports[0]), b) {
		return &ports[0]
	}
	index, ok := p.ports[b.service]
	if !ok {
		index = make(map[backend]*corev1.ServicePort, 2*len(s.Spec.Ports))
		for i := range slices.Backward(s.Spec.Ports) {
			if port := &s.Spec.Ports[i]; isTCP(port.Protocol) {
				for _, spelling := range spellings(b.service, port) {
					index[spelling] = port
				}
			}
		}
		p.ports[b.service] = index
	}
	return index[b]
}

// spellings returns the backends that name a port.
func spellings(service key, port *corev1.ServicePort) []backend {
	return []backend{{service: service, portNumber: port.Port}, {service: service, portName: port.Name}}
}

func isTCP(p corev1.Protocol) bool { return p == "" || p == corev1.ProtocolTCP }

// same reports whether two backends are one port.
func (p *pools) same(a, b backend) bool {
	a, _ = p.resolve(a)
	b, _ = p.resolve(b)
	return a == b
}

// use returns the name of a backend's pool. If that can have no endpoints, it tells the
// user why, and returns the fault in words that any client may read.
func (p *pools) use(b backend, protocol Protocol, user Ref) (name, fault string) {
	resolved, port := p.resolve(b)
	if port == nil {
		fault = p.explain(b, user)
	}
	k := poolKey{resolved, protocol}
	built, ok := p.used[k]
	if !ok {
		built = p.build(k, port)
		p.used[k] = built
	}
	return built.pool.Name, fault
}

func (p *pools) explain(b backend, user Ref) (fault string) {
	switch s := p.services[b.service]; {
	case s == nil:
		p.problems.add(user, InvalidBackend, "there is no Service %s; create it, or correct the name", b.service)
		return "its Service does not exist"
	case s.Spec.Type == corev1.ServiceTypeExternalName:
		p.problems.add(user, InvalidBackend, "the Service %s is an ExternalName, which lbd does not follow; use one with EndpointSlices", b.service)
		return "its Service is an ExternalName, which lbd does not follow"
	default:
		if p.offered[b.service] == "" {
			p.offered[b.service] = describePorts(s)
		}
		p.problems.add(user, InvalidBackend, "the Service %s has no TCP port %s; name one that it has (%s)", b.service, b.port(), p.offered[b.service])
		return "its Service does not have the port that it names"
	}
}

func describePorts(s *corev1.Service) string {
	var offered []string
	for _, port := range s.Spec.Ports {
		if isTCP(port.Protocol) {
			offered = append(offered, strings.TrimSpace(port.Name+" "+strconv.Itoa(int(port.Port))))
		}
	}
	return shorten(cmp.Or(strings.Join(offered, ", "), "none"), maxMessageBytes/2)
}

// build reads the slices only if they have changed. The budget is left to finish.
func (p *pools) build(k poolKey, port *corev1.ServicePort) builtPool {
	var next builtPool
	if port != nil {
		next.portName, next.slices = port.Name, p.slices[k.service]
	}
	old, known := p.before[k]
	if known && old.portName == next.portName && slices.Equal(old.slices, next.slices) {
		return old
	}

	set := endpoint.Set{}
	for _, s := range next.slices {
		for _, listed := range p.portsOf(s)[next.portName] {
			set.Add(s.Endpoints, listed)
		}
	}
	next.pool = k.pool()
	if next.pool.Endpoints = set.Sorted(); known && slices.Equal(old.pool.Endpoints, next.pool.Endpoints) {
		next.pool = old.pool
	}
	return next
}

// portsOf returns a slice's TCP ports by name.
func (p *pools) portsOf(s *discoveryv1.EndpointSlice) map[string][]discoveryv1.EndpointPort {
	byName, ok := p.slicePorts[s]
	if !ok {
		byName = make(map[string][]discoveryv1.EndpointPort, len(s.Ports))
		for _, port := range s.Ports {
			if name := ptr.Deref(port.Name, ""); isTCP(ptr.Deref(port.Protocol, "")) {
				byName[name] = append(byName[name], port)
			}
		}
		p.slicePorts[s] = byName
	}
	return byName
}

func (k poolKey) pool() *Pool {
	p := &Pool{Namespace: k.service.namespace, Service: k.service.name, Port: k.port(), Protocol: k.protocol, Budget: defaultBudget}
	if p.Name = k.service.String() + ":" + p.Port; k.protocol != HTTP {
		p.Name += "+" + strings.ToLower(string(k.protocol))
	}
	return p
}

// finish gives the pools in use their budgets, and returns them in order.
func (p *pools) finish(policies []*constraint) []*Pool {
	var inForce map[key]*constraint
	if len(policies) > 0 {
		inUse := make(map[key]bool, len(p.used))
		for k := range p.used {
			inUse[k.service] = true
		}
		inForce = settle(policies, inUse, p.problems)
	}

	all := make([]*Pool, 0, len(p.used))
	for k, built := range p.used {
		budget, policy := defaultBudget, Ref{}
		if c := inForce[k.service]; c != nil {
			budget, policy = c.budget, c.ref
		}
		if built.pool.Budget != budget || built.pool.Policy != policy {
			built.pool = new(*built.pool)
			built.pool.Budget, built.pool.Policy = budget, policy
			p.used[k] = built
		}
		all = append(all, built.pool)
	}
	slices.SortFunc(all, func(a, b *Pool) int { return strings.Compare(a.Name, b.Name) })
	return all
}
