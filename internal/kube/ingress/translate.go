package ingress

import (
	"maps"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	gatewayx "sigs.k8s.io/gateway-api/apisx/v1alpha1"
)

// Translator remembers what it has read, so that an object is parsed once for each
// version. The zero value is ready. It is not safe for concurrent use.
type Translator struct {
	// Each holds only what the last call used.
	entries     map[*networkingv1.Ingress]*entry
	constraints map[*gatewayx.XBackendTrafficPolicy]*constraint
	pairs       map[key]*keyPair
	pools       map[poolKey]builtPool
	last        *Result
}

// Classes holds, by the name of each class, the families that its clients can have.
type Classes map[string]Families

// Translate returns what the objects mean for the given classes. That depends on
// neither their order nor any earlier call.
func (t *Translator) Translate(objects Objects, classes Classes) *Result {
	var found problems
	pools := newPools(objects, t.pools, &found)
	secrets := &secrets{all: byKey(objects.Secrets), before: t.pairs, used: make(map[key]*keyPair, len(t.pairs))}

	next := &Result{Classes: map[string]*Class{}}
	for name, entries := range t.readIngresses(objects.Ingresses, classes) {
		next.Classes[name] = newClass(entries, pools, secrets, &found)
	}
	next.Pools = pools.finish(t.readPolicies(objects.Policies))
	next.Problems = found.tidy()
	t.pools, t.pairs, t.last = pools.used, secrets.used, next.reusing(t.last)
	return t.last
}

// readIngresses returns those of each class.
func (t *Translator) readIngresses(all []*networkingv1.Ingress, classes Classes) map[string][]*entry {
	byClass, before := map[string][]*entry{}, t.entries
	for name := range classes {
		byClass[name] = nil
	}
	t.entries = make(map[*networkingv1.Ingress]*entry, len(before))
	for _, ing := range all {
		class := ClassOf(ing)
		if entries, wanted := byClass[class]; wanted {
			e := before[ing]
			if e == nil || e.clients != classes[class] {
				e = newEntry(ing, classes[class])
			}
			t.entries[ing], byClass[class] = e, append(entries, e)
		}
	}
	return byClass
}

func (t *Translator) readPolicies(all []*gatewayx.XBackendTrafficPolicy) []*constraint {
	before := t.constraints
	t.constraints = make(map[*gatewayx.XBackendTrafficPolicy]*constraint, len(all))
	for _, p := range all {
		if t.constraints[p] = before[p]; before[p] == nil {
			t.constraints[p] = newConstraint(p)
		}
	}
	return slices.Collect(maps.Values(t.constraints))
}

// reusing returns r with the classes of last that have not changed, or last if nothing has.
func (r *Result) reusing(last *Result) *Result {
	if last == nil {
		return r
	}
	for name, c := range r.Classes {
		if old := last.Classes[name]; old != nil && slices.EqualFunc(c.Routes, old.Routes, sameRoute) &&
			maps.Equal(c.Certificates, old.Certificates) && slices.Equal(c.Ingresses, old.Ingresses) && slices.Equal(c.Unserved, old.Unserved) {
			r.Classes[name] = old
		}
	}
	if maps.Equal(r.Classes, last.Classes) && slices.Equal(r.Pools, last.Pools) && slices.Equal(r.Problems, last.Problems) {
		return last
	}
	return r
}

func sameRoute(a, b Route) bool {
	return a.Ingress == b.Ingress && a.CanaryIngress == b.CanaryIngress && a.Equal(b.Route)
}
