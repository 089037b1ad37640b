package admin_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/admin"
)

// ingressStatus has n Ingresses, each with a route and a pool.
func ingressStatus(n int) admin.Status {
	proxy := &admin.L7{Percent: 100, Balance: "request", IngressClass: "lbd"}
	status := admin.Status{
		Hook: "userspace", Ingress: &admin.Ingress{Listed: true, Ingresses: n},
		Services: []admin.Service{{Name: "web", Listen: []netip.AddrPort{netip.MustParseAddrPort("10.0.0.100:80")}, Protocol: "tcp", L7: proxy}},
	}
	for i := range n {
		name := fmt.Sprint("shop/app", i)
		proxy.Pools = append(proxy.Pools, name+":80")
		proxy.Routes = append(proxy.Routes, admin.Route{Name: name, Source: admin.FromIngress, Ingress: name, Host: fmt.Sprint("h", i, ".test"), Pool: name + ":80"})
		status.Pools = append(status.Pools, admin.Pool{Name: name + ":80", Source: admin.FromIngress, Skew: 1, RequestSkew: 1, Backends: []admin.Backend{
			{Name: "pod", Address: netip.MustParseAddrPort("10.1.0.1:8080"), State: "ready", Weight: 1, EffectiveWeight: 1},
		}})
	}
	return status
}

func TestTextSaysWhereRoutesCameFrom(t *testing.T) {
	status := ingressStatus(1)
	proxy := status.Services[0].L7
	proxy.Routes[0].Canary = &admin.Canary{Pool: "shop/next:80", Ingress: "shop/next", Weight: 10, EffectiveWeight: 10, WeightTotal: 100}
	proxy.Routes = append([]admin.Route{{Name: "api", Source: admin.FromFile, Path: "/api", Pool: "p"}}, proxy.Routes[0],
		admin.Route{Source: admin.FromIngress, Name: "a", Ingress: "shop/admin", Host: "a.test", PathStart: "/adm", Unserved: true},
		admin.Route{Source: admin.FromIngress, Name: "b", Ingress: "shop/pay", Host: "b.test", RequireTLS: true})
	status.Pools[0].RetryBudget = &admin.RetryBudget{Percent: 5, IntervalSeconds: 10, MinRetries: 3, MinIntervalSeconds: 0.5, Source: admin.FromPolicy, Policy: "shop/thrifty"}
	status.Ingress.Ingresses, status.Ingress.Unserved = 4, []admin.Unserved{{Ingress: "shop/admin", Cause: "auth"}}
	status.Ingress.Problems = []admin.Problem{{Kind: "Ingress", Object: "shop/admin", Message: "auth"}, {Kind: "Ingress", Object: "shop/pay", Message: "no Secret"}}
	expectText(t, status, `
ingress  4 Ingresses, 1 unserved
Ingress shop/admin is not served: auth
Ingress shop/pay: no Secret

web  10.0.0.100:80  hook userspace
l7  every flow  cleartext  balance request  ingress class lbd

FROM                MATCH        POOL             REQUESTS  RETRY  CANARY
file, route api     /api         p                       0      0
Ingress shop/app0   h0.test/*    shop/app0:80            0      0  shop/next:80 (Ingress shop/next) by weight 10/100
Ingress shop/admin  a.test/adm*  (503, unserved)         0      0
Ingress shop/pay    b.test/*     (308 to https)          0      0
-                   no route     (404)                   0      0

pool shop/app0:80  skew 1.00  request skew 1.00
retry budget 5% over 10s, or 3 in 500ms, from XBackendTrafficPolicy shop/thrifty
BACKEND  ADDRESS        STATE  CONNS  L7  REQS  IN 10S  SHARE           WHY
pod      10.1.0.1:8080  ready      0   0     0       0  ░░░░░░░░░░  0%
`)
}

func TestTextOfThousandsOfRoutesKeepsWhatMatters(t *testing.T) {
	status := ingressStatus(3000)
	proxy := status.Services[0].L7
	proxy.Routes[2000].Canary = &admin.Canary{Pool: "shop/next:80"}
	proxy.Latencies = []admin.Latency{{Destination: admin.Destination{Route: "shop/app2001"}, Count: 7}}
	status.Pools[2002].Backends[0].State, status.Pools[2003].Backends[0].RecentRequests = "draining", 7

	text := status.Text(now, false)
	for _, want := range []string{"h2000.test", "h2001.test", "pool shop/app2002:80", "pool shop/app2003:80", "no route", "2970 more routes", "2990 more pools"} {
		if !strings.Contains(text, want) {
			t.Errorf("the text lacks %q", want)
		}
	}
	if lines := strings.Count(text, "\n"); lines > 100 {
		t.Errorf("the text has %d lines", lines)
	}
	if full := status.Text(now, true); strings.Count(full, ".test/*") != 3000 || strings.Count(full, "\npool ") != 3000 || strings.Contains(full, "--all") {
		t.Error("the full text leaves something out")
	}
}
