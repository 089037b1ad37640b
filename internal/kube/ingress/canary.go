package ingress

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"

	"golang.org/x/net/http/httpguts"

	"github.com/lbd/lbd/internal/limit"
)

func (e *entry) readCanary(a annotations) {
	c := &e.canary
	total, ok := a.integer("canary-weight-total", limit.DefaultWeightTotal)
	c.WeightTotal = max(total, limit.DefaultWeightTotal)
	if !ok {
		e.refuseValue(a, "canary-weight-total", "is not a whole number below 2^31", "write one, such as 1000")
	} else if c.Weight, ok = a.integer("canary-weight", 0); !ok || c.Weight < 0 || c.Weight > c.WeightTotal {
		e.refuseValue(a, "canary-weight", fmt.Sprintf("is not a whole number from 0 to %d", c.WeightTotal), "write one, or raise canary-weight-total")
	}

	c.Header, c.Cookie = a["canary-by-header"], a["canary-by-cookie"]
	for _, name := range []string{"canary-by-header", "canary-by-cookie"} {
		if a[name] != "" && !httpguts.ValidHeaderFieldName(a[name]) {
			e.refuseValue(a, name, "cannot name a header or a cookie", `write the name alone, with no space, ":" or "="`)
		}
	}

	switch value, pattern := a["canary-by-header-value"], a["canary-by-header-pattern"]; {
	case value == "" && pattern == "":
	case c.Header == "":
		e.warn(IgnoredAnnotation, "canary-by-header-value and canary-by-header-pattern have no effect alone; name the header in %scanary-by-header", annotationPrefix)
	case !httpguts.ValidHeaderFieldValue(value):
		e.refuseValue(a, "canary-by-header-value", "has a control character, which no header can", "remove it")
	case value != "":
		c.HeaderValue = value
	default:
		var err error
		c.HeaderPattern, err = regexp.Compile(pattern)
		if fault, ok := errors.AsType[*syntax.Error](err); ok {
			e.refuseValue(a, "canary-by-header-pattern", fmt.Sprintf("is not a regular expression (%s)", fault.Code), "use RE2's syntax")
		}
	}
}

// join adds a canary to the routes that have its hosts and paths.
func (t *table) join(canary *entry) {
	for i := range canary.rules {
		r := &canary.rules[i]
		main := t.slots[r.match]
		switch {
		case main == nil:
			t.problems.add(canary.ref, OrphanCanary, "no main Ingress of this class has %s, so this canary serves nothing there; make one with the same host, path and pathType", r.match)
		case main.entry.unserved != "", t.guardOver(main.rule) != nil, main.rule.backend == backend{}:
			t.problems.add(canary.ref, OrphanCanary, "the main Ingress %s is not served, so neither is this canary; see its Events", main.entry.ref)
		case r.backend == backend{}: // it has been told
		case t.pools.same(r.backend, main.rule.backend):
			// Argo Rollouts and Flagger copy the paths that they do not roll, which another canary may want.
		case main.canary == nil:
			main.canary, main.canaryRule = canary, r
		case main.canary != canary:
			t.problems.add(canary.ref, Conflict, "the older canary %s has %s, so this one takes nothing there; remove one of them", main.canary.ref, r.match)
		}
	}
}
