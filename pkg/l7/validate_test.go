package l7_test

import (
	"crypto/tls"
	"math"
	"strings"
	"testing"

	"github.com/lbd/lbd/pkg/l7"
)

func TestABadConfigNamesItsFaultAndChangesNothing(t *testing.T) {
	r := start(t, h2, namedPool(t, "p", 1))
	route := func(route l7.Route) l7.Service {
		route.Name = "r"
		return l7.Service{Name: "s", Pool: "p", Routes: []l7.Route{route}}
	}
	refused := func(config l7.Config, want string) {
		t.Helper()
		if err := r.Apply(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	for want, service := range map[string]l7.Service{
		`service "": it has no name`:                    {},
		`service "s": there is no pool "q"`:             {Name: "s", Pool: "q"},
		`unknown balance "random"`:                      {Name: "s", Balance: "random"},
		"chance of 0.021; give 0 to 0.02":               {Name: "s", GoAway: l7.GoAway{Chance: 0.021}},
		"chance of -0.001":                              {Name: "s", GoAway: l7.GoAway{Chance: -0.001}},
		"chance of NaN":                                 {Name: "s", GoAway: l7.GoAway{Chance: math.NaN()}},
		"Rebalance needs PerConnection":                 {Name: "s", GoAway: l7.GoAway{Rebalance: true}},
		"TLS has no certificate":                        {Name: "s", TLS: &tls.Config{}},
		"10 header bytes":                               {Name: "s", Limits: l7.Limits{HeaderBytes: 10}},
		"-1 streams":                                    {Name: "s", Limits: l7.Limits{Streams: -1}},
		"neither it nor its service names a pool":       {Name: "s", Routes: []l7.Route{{Name: "r"}}},
		`route "r": the name is used twice`:             {Name: "s", Pool: "p", Routes: []l7.Route{{Name: "r"}, {Name: "r"}}},
		`host "a.*.com"`:                                route(l7.Route{Host: "a.*.com"}),
		"more than one of Path":                         route(l7.Route{Path: "/", PathPrefix: "/"}),
		"does not begin with a slash":                   route(l7.Route{PathPrefix: "api"}),
		`no pool "q" for the canary`:                    route(l7.Route{Canary: &l7.Canary{Pool: "q"}}),
		`route "r": a canary weight of 101 out of 100`:  route(l7.Route{Canary: &l7.Canary{Pool: "p", Weight: 101}}),
		"the canary has a value or a pattern, but no H": route(l7.Route{Canary: &l7.Canary{Pool: "p", HeaderValue: "x"}}),
		"-1 attempts":                                   route(l7.Route{Retry: &l7.Retry{Attempts: -1}}),
	} {
		refused(l7.Config{Services: []l7.Service{service}, Pools: []l7.Pool{{Name: "p"}}}, want)
	}
	backend := r.pools[0].Backends[0]
	for want, pool := range map[string]l7.Pool{
		`pool "p": unknown protocol "h3"`: {Name: "p", Protocol: "h3"},
		`unknown identity "basic"`:        {Name: "p", Identity: "basic"},
		"needs TLS with a certificate":    {Name: "p", Identity: l7.FrontProxy, TLS: &tls.Config{}},
		"is listed twice":                 {Name: "p", Backends: []l7.Backend{backend, backend}},
		"lacks an address or a port":      {Name: "p", Backends: []l7.Backend{{}}},
		"101 percent":                     {Name: "p", RetryBudget: &l7.RetryBudget{Percent: 101}},
		"needs both intervals":            {Name: "p", RetryBudget: &l7.RetryBudget{Percent: 20}},
	} {
		refused(l7.Config{Pools: []l7.Pool{pool}}, want)
	}
	r.get("/").want(t, 200, "p")
}
