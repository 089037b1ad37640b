package ingress

import (
	"cmp"
	"slices"
	"strings"
)

// table gathers the routes of one class.
type table struct {
	slots map[match]*slot
	order []*slot
	hosts hosts
	// guards holds, by host, an Ingress that guards all of it.
	guards map[string]*entry
	// firstHostless is the oldest Ingress that has a rule with no host.
	firstHostless *entry
	// patterned holds the hosts whose paths nginx reads as regular expressions.
	patterned map[string]bool
	// serving holds the Ingresses with a route that leads to a Service.
	serving  map[Ref]bool
	pools    *pools
	problems *problems
}

// slot is the rule that has won a match, and its canary if it has one.
type slot struct {
	entry, canary    *entry
	rule, canaryRule *rule
}

func newClass(entries []*entry, pools *pools, secrets *secrets, found *problems) *Class {
	t := &table{
		slots: make(map[match]*slot, len(entries)), pools: pools, problems: found, guards: map[string]*entry{},
		hosts:     hosts{sites: make(map[string]site, len(entries)), denied: map[key]bool{}, spread: map[*keyPair]bool{}, secrets: secrets, problems: found},
		patterned: patternedHosts(entries), serving: make(map[Ref]bool, len(entries)),
	}
	earlier := len(*found)
	class := &Class{Ingresses: make([]Ref, 0, len(entries))}
	slices.SortFunc(entries, func(a, b *entry) int { return a.ref.compare(b.ref) })
	for _, e := range entries {
		class.Ingresses = append(class.Ingresses, e.ref)
		*found = append(*found, e.problems...)
	}

	slices.SortFunc(entries, func(a, b *entry) int { return a.compare(&b.origin) })
	for _, e := range entries {
		if !e.isCanary {
			t.claim(e)
		}
		// A solver comes and goes, in its certificate's namespace, so it owns no host.
		if !e.isCanary && !e.isSolver() {
			t.hosts.add(e)
			t.guard(e)
		}
	}
	for _, e := range entries {
		if e.mayBeMain {
			t.claim(e)
		}
	}
	for _, e := range entries {
		if e.isCanary && e.unserved == "" {
			t.join(e)
		}
	}

	slices.SortFunc(t.order, func(a, b *slot) int { return a.rule.compare(b.rule.match) })
	class.Routes, class.Certificates = make([]Route, len(t.order)), t.hosts.certificates()
	for i, s := range t.order {
		class.Routes[i] = t.route(s)
	}
	class.Unserved = t.unserved((*found)[earlier:])
	return class
}

func patternedHosts(entries []*entry) map[string]bool {
	patterned := map[string]bool{}
	for _, e := range entries {
		if e.makesPatterns && (!e.isCanary || e.mayBeMain) {
			for i := range e.rules {
				patterned[e.rules[i].host] = true
			}
		}
	}
	return patterned
}

// unserved returns the Ingresses that a problem keeps from serving anything. One that only
// brings a certificate has no route, and needs its address before the certificate can be issued.
func (t *table) unserved(found problems) (refs []Ref) {
	for _, p := range found {
		if p.Reason != IgnoredAnnotation && p.Reason != InvalidCertificate && !t.serving[p.Object] {
			refs = append(refs, p.Object)
		}
	}
	slices.SortFunc(refs, Ref.compare)
	return slices.Compact(refs)
}

// claim must get the main Ingresses by age.
func (t *table) claim(e *entry) {
	for i := range e.rules {
		r := &e.rules[i]
		switch held := t.slots[r.match]; {
		case r.kind == pattern && !t.patterned[r.host]:
		case held == nil:
			if r.kind == pattern && r.expression == nil {
				r.expression = patternOf(r.path)
			}
			held = &slot{entry: e, rule: r}
			t.slots[r.match], t.order = held, append(t.order, held)
		case r.kind == pattern, e.mayBeMain:
		case held.entry != e:
			t.problems.add(e.ref, Conflict, "the older Ingress %s has %s, so this one is not used there; remove one of them, or mark this one as a canary", held.entry.ref, r.match)
		case !t.pools.same(held.rule.backend, r.backend):
			t.problems.add(e.ref, Conflict, "%s is listed with two backends, and the first is used; remove one", r.match)
		}
	}
}

// guard closes e's hosts, but not those that another namespace named first. Rules with no
// host count as one host. It must get the main Ingresses by age.
func (t *table) guard(e *entry) {
	if e.hostless && t.firstHostless == nil {
		t.firstHostless = e
	}
	if e.hostGuard == "" {
		return
	}
	closeHost := func(host string, owner *entry) {
		if t.guards[host] == nil && owner.ref.Namespace == e.ref.Namespace {
			t.guards[host] = e
		}
	}
	for _, host := range e.hosts {
		closeHost(host, t.hosts.sites[host].owner)
	}
	if e.hostless {
		closeHost("", t.firstHostless)
	}
}

// guardOver returns the Ingress that closes a rule's host, or nil. A challenge stays open,
// or the host's certificate could not be renewed.
func (t *table) guardOver(r *rule) *entry {
	if r.isChallenge() {
		return nil
	}
	return t.guards[r.host]
}

func (t *table) route(s *slot) Route {
	e := s.entry
	r := Route{Route: s.rule.route(), Ingress: e.ref}
	r.Name, r.PathPattern = s.rule.name, s.rule.expression
	switch guard := t.guardOver(s.rule); {
	case e.unserved != "":
		r.Unavailable = e.unserved
	case guard != nil:
		t.problems.add(e.ref, Conflict, "the Ingress %s guards all of %s with %s, which lbd does not implement, so the paths there answer 503; use another class for that host",
			guard.ref, cmp.Or(r.Host, "the rules with no host"), guard.hostGuard)
		r.Unavailable = notServed + "another one guards its host with " + guard.hostGuard + ", which lbd does not implement"
	case s.rule.backend == backend{}:
		r.Unavailable = notServed + "its backend is not a port of a Service"
	default:
		t.forward(&r, s)
	}
	return r
}

// forward gives a route its pools. If no Service is behind them, the route keeps its empty
// pool for the status and the alerts, and answers with the cause.
func (t *table) forward(r *Route, s *slot) {
	e := s.entry
	var fault string
	r.Pool, fault = t.pools.use(s.rule.backend, e.protocol, e.ref)
	r.Retry = e.retry
	r.RequireTLS = (e.alwaysRedirects || e.redirects && t.hosts.secured(r.Host, e.ref.Namespace)) && !strings.HasPrefix(s.rule.path, acmePath)
	if s.canary != nil {
		var canaryFault string
		r.Canary, r.CanaryIngress = new(s.canary.canary), s.canary.ref
		if r.Canary.Pool, canaryFault = t.pools.use(s.canaryRule.backend, e.protocol, s.canary.ref); canaryFault == "" {
			t.serving[s.canary.ref], fault = true, ""
		}
	}
	switch {
	case fault != "":
		r.Unavailable = notServed + fault
	case !s.rule.isChallenge(): // one that cert-manager adds to a closed Ingress must not give it an address
		t.serving[e.ref] = true
	}
}
