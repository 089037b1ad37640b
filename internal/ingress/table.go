package ingress

import (
	"slices"
	"strings"
)

// acmePath stays in cleartext, where a CA looks for it before there is a certificate.
const acmePath = "/.well-known/acme-challenge"

// table gathers the routes of one class.
type table struct {
	slots map[match]*slot
	order []*slot
	hosts hosts
	// guards holds, by host, an Ingress that wants client certificates for all of it.
	guards   map[string]*entry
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
		hosts: hosts{sites: make(map[string]site, len(entries)), denied: map[key]bool{}, secrets: secrets, problems: found},
	}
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
		if e.isCanary && !e.unserved {
			t.join(e)
		}
	}

	slices.SortFunc(t.order, func(a, b *slot) int { return a.rule.compare(b.rule.match) })
	class.Routes, class.Certificates = make([]Route, len(t.order)), t.hosts.certificates()
	for i, s := range t.order {
		class.Routes[i] = t.route(s)
	}
	return class
}

// claim must get the main Ingresses by age.
func (t *table) claim(e *entry) {
	for i := range e.rules {
		r := &e.rules[i]
		switch held := t.slots[r.match]; {
		case held == nil:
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

// guard closes e's hosts, but not those that another namespace named first.
func (t *table) guard(e *entry) {
	for _, host := range e.hosts {
		if e.guardsHosts && t.guards[host] == nil && t.hosts.sites[host].owner.ref.Namespace == e.ref.Namespace {
			t.guards[host] = e
		}
	}
}

func (t *table) route(s *slot) Route {
	e := s.entry
	r := Route{Route: s.rule.route(), Ingress: e.ref}
	r.Name, r.PathPattern = s.rule.name, s.rule.expression
	guard := t.guards[r.Host]
	if guard != nil && !e.unserved {
		t.problems.add(e.ref, Conflict, "the Ingress %s asks for client certificates on all of %s, which lbd cannot, so the paths there answer 503; use another class for that host", guard.ref, r.Host)
	}
	if e.unserved || guard != nil {
		r.Pool = t.pools.use(backend{}, HTTP, e.ref)
		return r
	}
	r.Pool, r.Retry = t.pools.use(s.rule.backend, e.protocol, e.ref), e.retry
	r.RequireTLS = e.redirects && t.hosts.secured(r.Host, e.ref.Namespace) && !strings.HasPrefix(s.rule.path, acmePath)
	if s.canary != nil {
		r.Canary, r.CanaryIngress = new(s.canary.canary), s.canary.ref
		r.Canary.Pool = t.pools.use(s.canaryRule.backend, e.protocol, s.canary.ref)
	}
	return r
}
