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

// poolKey has its port by number if the Service has that port. The zero value is [UnservedPool]'s.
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
}

func newPools(objects Objects, before map[poolKey]builtPool, found *problems) *pools {
	p := &pools{
		services: byKey(objects.Services), slices: make(map[key][]*discoveryv1.EndpointSlice, len(objects.Services)),
		before: before, used: make(map[poolKey]builtPool, len(before)), problems: found,
	}
	for _, s := range objects.EndpointSlices {
		if s.AddressType != discoveryv1.AddressTypeFQDN {
			service := key{s.Namespace, s.Labels[discoveryv1.LabelServiceName]}
			p.slices[service] = append(p.slices[service], s)
		}
	}
	return p
}

// resolve returns the Service's port, if it has one that can be used, and then the backend by number.
func (p *pools) resolve(b backend) (backend, *corev1.ServicePort) {
	if s := p.services[b.service]; s != nil && s.Spec.Type != corev1.ServiceTypeExternalName {
		for i := range s.Spec.Ports {
			switch port := &s.Spec.Ports[i]; {
			case !isTCP(port.Protocol):
			case b.portName == "" && port.Port == b.portNumber:
				return b, port
			case b.portName != "" && port.Name == b.portName:
				return p.resolve(backend{service: b.service, portNumber: port.Port}) // a number has one pool
			}
		}
	}
	return b, nil
}

func isTCP(p corev1.Protocol) bool { return p == "" || p == corev1.ProtocolTCP }

// same reports whether two backends are one port.
func (p *pools) same(a, b backend) bool {
	a, _ = p.resolve(a)
	b, _ = p.resolve(b)
	return a == b
}

// use returns the name of a backend's pool. If that can have no endpoints, it tells the user why.
func (p *pools) use(b backend, protocol Protocol, user Ref) string {
	var k poolKey
	var port *corev1.ServicePort
	if b != (backend{}) {
		k.protocol = protocol
		if k.backend, port = p.resolve(b); port == nil {
			p.explain(b, user)
		}
	}
	built, ok := p.used[k]
	if !ok {
		built = p.build(k, port)
		p.used[k] = built
	}
	return built.pool.Name
}

func (p *pools) explain(b backend, user Ref) {
	switch s := p.services[b.service]; {
	case s == nil:
		p.problems.add(user, InvalidBackend, "there is no Service %s; create it, or correct the name", b.service)
	case s.Spec.Type == corev1.ServiceTypeExternalName:
		p.problems.add(user, InvalidBackend, "the Service %s is an ExternalName, which lbd does not follow; use one with EndpointSlices", b.service)
	default:
		var offered []string
		for _, port := range s.Spec.Ports {
			if isTCP(port.Protocol) {
				offered = append(offered, strings.TrimSpace(port.Name+" "+strconv.Itoa(int(port.Port))))
			}
		}
		p.problems.add(user, InvalidBackend, "the Service %s has no TCP port %s; name one that it has (%s)", b.service, b.port(), cmp.Or(strings.Join(offered, ", "), "none"))
	}
}

// build reads the slices only if they have changed. The budget is left to finish.
func (p *pools) build(k poolKey, port *corev1.ServicePort) builtPool {
	var next builtPool
	if port != nil {
		next.portName, next.slices = port.Name, p.slices[k.service]
		slices.SortFunc(next.slices, func(a, b *discoveryv1.EndpointSlice) int { return strings.Compare(a.Name, b.Name) })
	}
	old, known := p.before[k]
	if known && old.portName == next.portName && slices.Equal(old.slices, next.slices) {
		return old
	}

	set := endpoint.Set{}
	for _, s := range next.slices {
		for _, listed := range s.Ports {
			if ptr.Deref(listed.Name, "") == next.portName && isTCP(ptr.Deref(listed.Protocol, "")) {
				set.Add(s.Endpoints, listed)
			}
		}
	}
	next.pool = k.pool()
	if next.pool.Endpoints = set.Sorted(); known && slices.Equal(old.pool.Endpoints, next.pool.Endpoints) {
		next.pool = old.pool
	}
	return next
}

func (k poolKey) pool() *Pool {
	if k == (poolKey{}) {
		return &Pool{Name: UnservedPool, Protocol: HTTP, Budget: defaultBudget}
	}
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
			inUse[k.service] = k != poolKey{}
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
			built.pool = clone(built.pool)
			built.pool.Budget, built.pool.Policy = budget, policy
			p.used[k] = built
		}
		all = append(all, built.pool)
	}
	slices.SortFunc(all, func(a, b *Pool) int { return strings.Compare(a.Name, b.Name) })
	return all
}
