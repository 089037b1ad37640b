package admin_test

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/admin"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// statusOf puts backends behind one service, and names them.
func statusOf(p admin.Pool) admin.Status {
	p.Name = "apiservers"
	service := admin.Service{
		Name: "kube-api", Listen: []netip.AddrPort{netip.MustParseAddrPort("10.0.0.100:6443")},
		Protocol: "tcp", Forward: "nat", Balance: "least-conn", Pool: p.Name,
	}
	for i := range p.Backends {
		b := &p.Backends[i]
		b.Name, b.Address = "cp-"+string(rune('1'+i)), netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(11 + i)}), 6443)
		b.Weight, b.Since = 1, now.Add(-8*time.Second)
		service.Backends = append(service.Backends, admin.ServiceBackend{Pool: p.Name, Name: b.Name, Address: b.Address, Traffic: b.Traffic})
	}
	return admin.Status{Interfaces: []admin.Interface{{Name: "eth0", Hook: "xdp"}}, Services: []admin.Service{service}, Pools: []admin.Pool{p}}
}

func expectText(t *testing.T, status admin.Status, want string) {
	t.Helper()
	if got := "\n" + status.Text(now, false); got != want {
		t.Errorf("got:%s\nwant:%s", got, want)
	}
}

func TestTextDuringARoll(t *testing.T) {
	expectText(t, statusOf(admin.Pool{Skew: 1.0095, Backends: []admin.Backend{
		{State: "ready", EffectiveWeight: 1, Traffic: admin.Traffic{Connections: 212, Share: 212. / 441}},
		{State: "ready", EffectiveWeight: 0.4, Traffic: admin.Traffic{Connections: 208, Share: 208. / 441}},
		{
			State: "draining", Reason: "/readyz 500 (shutdown)", ResetAt: now.Add(292 * time.Second),
			Traffic: admin.Traffic{Connections: 21, Share: 21. / 441},
		},
	}}), `
kube-api  10.0.0.100:6443  nat  least-conn  xdp on eth0  skew 1.01

BACKEND  ADDRESS         STATE     CONNS  SHARE           WHY
cp-1     10.0.0.11:6443  ready       212  █████░░░░░ 48%
cp-2     10.0.0.12:6443  ready       208  █████░░░░░ 47%  slow start, at 40% of its weight
cp-3     10.0.0.13:6443  draining     21  █░░░░░░░░░  5%  /readyz 500 (shutdown) for 8s; reset in 4m52s
`)
}

func TestTextOfAReasonThatEndsInADuration(t *testing.T) {
	expectText(t, statusOf(admin.Pool{Skew: 1, Backends: []admin.Backend{
		{State: "draining", Reason: "no answer in 5s"},
		{State: "draining", Reason: "weight 0"},
	}}), `
kube-api  10.0.0.100:6443  nat  least-conn  xdp on eth0  skew 1.00
No backend of pool apiservers can take connections, so new ones are reset.

BACKEND  ADDRESS         STATE     CONNS  SHARE           WHY
cp-1     10.0.0.11:6443  draining      0  ░░░░░░░░░░  0%  no answer in 5s; draining for 8s
cp-2     10.0.0.12:6443  draining      0  ░░░░░░░░░░  0%  weight 0 for 8s
`)
}

func TestTextWhileFailingOpen(t *testing.T) {
	expectText(t, statusOf(admin.Pool{Skew: 1, FailOpen: true, Backends: []admin.Backend{
		{State: "draining", Reason: "/readyz 500 (etcd)", FailOpen: true, Traffic: admin.Traffic{Connections: 9, Proxied: 2, Share: 1}},
		{State: "down", Reason: "no answer to any probe for 6s"},
	}}), `
kube-api  10.0.0.100:6443  nat  least-conn  xdp on eth0  skew 1.00
No backend is ready, so pool apiservers is failing open.

BACKEND  ADDRESS         STATE     CONNS  PROXIED  SHARE            WHY
cp-1     10.0.0.11:6443  draining      9        2  ██████████ 100%  /readyz 500 (etcd) for 8s; in use by fail-open
cp-2     10.0.0.12:6443  down          0        0  ░░░░░░░░░░   0%  no answer to any probe for 6s; reset 8s ago
`)
}

func TestTextHidesNoTrouble(t *testing.T) {
	status := statusOf(admin.Pool{Backends: []admin.Backend{{State: "draining", Reason: "connection refused"}}})
	status.Error, status.Kubernetes = "no room", &admin.Kubernetes{Connected: true, Error: "no such port"}
	status.Pools = append(status.Pools, admin.Pool{Name: "spare"}, admin.Pool{Name: "old", Removed: true})
	for _, want := range []string{
		"lags behind the states below: no room", "new ones are reset", "pool spare  no service uses it", "pool old  removed from the config",
		"kubernetes  connected, but: no such port",
	} {
		if got := status.Text(now, false); !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
}

func TestTextOfAnL7Service(t *testing.T) {
	status := statusOf(admin.Pool{Skew: 1, RequestSkew: 1.25, Retries: admin.Retries{Retried: 3, Denied: 1}, Backends: []admin.Backend{
		{State: "ready", EffectiveWeight: 1, Requests: 7, RecentRequests: 95, Traffic: admin.Traffic{Connections: 9, Proxied: 2, L7: 2, Share: 1}},
	}})
	spare := admin.Backend{Name: "cp-1", Address: netip.MustParseAddrPort("10.0.0.21:6443"), State: "draining", Reason: "weight 0", Since: now}
	status.Pools = append(status.Pools, admin.Pool{Name: "next", Skew: 1, RequestSkew: 1, Backends: []admin.Backend{spare}})
	service := &status.Services[0]
	service.Backends = append(service.Backends, admin.ServiceBackend{Pool: "next", Name: "cp-1"})
	service.L7 = &admin.L7{
		Sources: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}, Percent: 25, TLS: true, Balance: "request",
		Pools: []string{"apiservers", "next"},
		Routes: []admin.Route{
			{Name: "health", Path: "/healthz", Pool: "apiservers"},
			{
				Name: "api", Host: "api.example.com", PathPrefix: "/v1", Pool: "apiservers", Retries: 2,
				Canary: &admin.Canary{Pool: "next", Weight: 5, WeightTotal: 100, Header: "X-Canary"},
			},
		},
		Latencies: []admin.Latency{
			{Destination: admin.Destination{Route: "api"}, Count: 95}, {Destination: admin.Destination{Route: "api", Canary: true}, Count: 5},
			{Destination: admin.Destination{Pool: "apiservers"}, Count: 8},
		},
	}
	expectText(t, status, `
kube-api  10.0.0.100:6443  nat  least-conn  xdp on eth0
l7  25% of flows from 10.1.0.0/16  tls  balance request

ROUTE   MATCH                 POOL        REQUESTS  RETRY  CANARY
health  /healthz              apiservers         0      0
api     api.example.com/v1/*  apiservers       100      2  next by header X-Canary, weight 5/100
-       no route              apiservers         8      0

pool apiservers  skew 1.00  request skew 1.25  3 retried, 1 denied, 0 resent
BACKEND  ADDRESS         STATE  CONNS  PROXIED  L7  REQS  IN 10S  SHARE            WHY
cp-1     10.0.0.11:6443  ready      9        2   2     7      95  ██████████ 100%

pool next  skew 1.00  request skew 1.00
No backend of pool next can take new work.
BACKEND  ADDRESS         STATE     CONNS  L7  REQS  IN 10S  SHARE           WHY
cp-1     10.0.0.21:6443  draining      0   0     0       0  ░░░░░░░░░░  0%  weight 0 for 0s
`)
}

func TestTextOfAServiceThatIsAllL7(t *testing.T) {
	status := statusOf(admin.Pool{})
	service := &status.Services[0]
	service.Pool, service.L7 = "", &admin.L7{
		Percent: 100, Balance: "request", Routes: []admin.Route{{Name: "api", PathPrefix: "/v1", Pool: "apiservers"}},
		Responses: []admin.Responses{{Code: 400, Count: 1}, {Code: 404, Count: 4}, {Code: 431, Count: 2}},
		Latencies: []admin.Latency{{Count: 7}},
	}
	status.Pools = nil
	expectText(t, status, `
kube-api  10.0.0.100:6443  xdp on eth0
l7  every flow  cleartext  balance request

ROUTE  MATCH        POOL        REQUESTS  RETRY  CANARY
api    /v1/*        apiservers         0      0
-      no route     (404)              4      0
-      bad request  (refused)          3      0
`)

	service.L7.Routes[0].PathPrefix, service.L7.Responses, service.L7.Latencies = "/", nil, nil
	if got := status.Text(now, false); strings.Contains(got, "no route") {
		t.Errorf("a row that nothing can reach:\n%s", got)
	}
}

func TestTextOfLeasesAndWatches(t *testing.T) {
	status := statusOf(admin.Pool{Skew: 1, RequestSkew: 1, WatchSkew: 1.5, Backends: []admin.Backend{
		{State: "ready", EffectiveWeight: 1, Requests: 3, Watches: 3},
		{State: "draining", Reason: "its Lease is stale", Lease: "stale"},
	}})
	status.Services[0].L7 = &admin.L7{Percent: 100, Balance: "request", Pools: []string{"apiservers"}}
	status.Kubernetes = &admin.Kubernetes{Error: "connection refused"}
	expectText(t, status, `
kubernetes  not connected: connection refused
Until it is, changes in the cluster go unseen.

kube-api  10.0.0.100:6443  xdp on eth0
l7  every flow  cleartext  balance request

pool apiservers  skew 1.00  request skew 1.00  watch skew 1.50
BACKEND  ADDRESS         STATE     LEASE  CONNS  L7  REQS  IN 10S  WATCHES  SHARE           WHY
cp-1     10.0.0.11:6443  ready     -          0   0     3       0        3  ░░░░░░░░░░  0%
cp-2     10.0.0.12:6443  draining  stale      0   0     0       0        0  ░░░░░░░░░░  0%  its Lease is stale for 8s
`)
}

func TestTextExplainsAReadyBackendThatBlocksAnAddress(t *testing.T) {
	const reason = "probes from the node's own address fail"
	status := statusOf(admin.Pool{Backends: []admin.Backend{{State: "ready", EffectiveWeight: 1, Reason: reason, SourceBlocked: true}}})
	if text := status.Text(now, false); !strings.Contains(text, reason) {
		t.Errorf("the reason is missing from:\n%s", text)
	}
}

func TestTextOfBackendsThatHaveNeverBeenReady(t *testing.T) {
	expectText(t, statusOf(admin.Pool{Skew: 1, Backends: []admin.Backend{
		{State: "ready", EffectiveWeight: 1},
		{State: "draining", Startup: "refused", Reason: "connection refused"},
		{State: "draining", Startup: "starting", Reason: "no answer in 5s"},
	}}), `
kube-api  10.0.0.100:6443  nat  least-conn  xdp on eth0  skew 1.00

BACKEND  ADDRESS         STATE     CONNS  SHARE           WHY
cp-1     10.0.0.11:6443  ready         0  ░░░░░░░░░░  0%
cp-2     10.0.0.12:6443  refused       0  ░░░░░░░░░░  0%  connection refused for 8s
cp-3     10.0.0.13:6443  starting      0  ░░░░░░░░░░  0%  no answer in 5s; starting for 8s
`)
}

func TestTheShareCountsRequestsOnlyAtL7(t *testing.T) {
	status := statusOf(admin.Pool{Backends: []admin.Backend{
		{State: "ready", EffectiveWeight: 1, RecentRequests: 30, Traffic: admin.Traffic{Connections: 1, Share: 1}},
		{State: "ready", EffectiveWeight: 1, RecentRequests: 70},
	}})
	if text := status.Text(now, false); !strings.Contains(text, "100%") {
		t.Errorf("an L4 service's share does not count connections:\n%s", text)
	}
	status.Services[0].L7 = &admin.L7{Percent: 100, Pools: []string{"apiservers"}}
	if text := status.Text(now, false); !strings.Contains(text, "30%") || !strings.Contains(text, "70%") {
		t.Errorf("an L7 service's share does not count requests:\n%s", text)
	}
}

func TestUnderLeastLoadTheSkewAndTheSharesAreThoseOfTheLoad(t *testing.T) {
	first := admin.Backend{State: "ready", EffectiveWeight: 1, Traffic: admin.Traffic{Connections: 30, Share: 0.75, Load: 49}}
	second := admin.Backend{State: "ready", EffectiveWeight: 1, Traffic: admin.Traffic{Connections: 10, Share: 0.25, Load: 51}}
	text := statusOf(admin.Pool{Skew: 1.5, LoadSkew: 1.02, Backends: []admin.Backend{first, second}}).Text(now, false)
	for _, want := range []string{"eth0  load skew 1.02\n", "CONNS  LOAD  SHARE", "30  49.0  █████░░░░░ 49%"} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from:\n%s", want, text)
		}
	}
}
