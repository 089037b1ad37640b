package l7_test

import (
	"fmt"
	"math"
	"net/http"
	"regexp"
	"sync/atomic"
	"testing"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l7"
	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

// namedPool has backends that answer with its name.
func namedPool(t *testing.T, name string, backends int) l7.Pool {
	pool := h2.pool(name)
	for range backends {
		pool.Backends = append(pool.Backends, l7.Backend{Address: h2.serve(t, named(name)), Weight: 1})
	}
	return pool
}

func TestTheFirstRouteThatMatchesWins(t *testing.T) {
	options := []option{}
	for _, route := range []l7.Route{
		{Pool: "exact", Host: "api.example.com", Path: "/v1"},
		{Pool: "prefix", PathPrefix: "/v1/"},
		{Pool: "wildcard", Host: "*.Example.com"},
		{Pool: "shadowed", Host: "www.example.com"},
	} {
		options = append(options, withPool(namedPool(t, route.Pool, 1)), withRoute(route))
	}
	r := start(t, h2, namedPool(t, "default", 1), options...)
	for _, c := range []struct{ host, target, want string }{
		{"api.example.com", "/v1", "exact"},
		{"API.example.com.:8443", "/v1?x=/y", "exact"},
		{"api.example.com", "/v1/", "prefix"},
		{"other", "/v1", "prefix"},
		{"other", "/v1/pods", "prefix"},
		{"other", "/x/../v1/pods", "prefix"},
		{"other", "//%761", "prefix"},
		{"other", "/v10", "default"},
		{"other", "/V1", "default"},
		{"api.example.com", "/", "wildcard"},
		{"www.example.com", "/", "wildcard"},
		{"a.b.example.com", "/", "default"},
		{"example.com", "/", "default"},
		{"[::1]:80", "/", "default"},
	} {
		equal(t, c.host+c.target, r.get(c.target, "Host", c.host).body, c.want)
	}

	r.service.Pool = ""
	r.apply()
	r.get("/").want(t, 404, "lbd: no route matches the request\n")

	// net/http neither sends nor takes these, but some backends would.
	r.service.Routes = []l7.Route{{Name: "admin", PathPrefix: "/admin", Pool: "prefix"}}
	r.apply()
	client := r.caller()
	for _, target := range []string{"/%61dmin/%zz%", "/admin#x"} {
		equal(t, target+" missed its route", client.get(target).Get(":status") == "404", false)
	}
}

func startCanary(t *testing.T, canary *l7.Canary) *rig {
	canary.Pool = "canary"
	return start(t, h2, namedPool(t, "stable", 3), withPool(namedPool(t, "canary", 1)), withRoute(l7.Route{Canary: canary}))
}

func TestCanaryRules(t *testing.T) {
	const next = "" // the weight decides
	header := l7.Canary{Header: "X-Canary"}
	value := l7.Canary{Header: "X-Canary", HeaderValue: "Yes"}
	pattern := l7.Canary{Header: "X-Canary", HeaderPattern: regexp.MustCompile("e[ua]")}
	both := l7.Canary{Header: "X-Canary", HeaderValue: "Yes", HeaderPattern: pattern.HeaderPattern}
	cookie := l7.Canary{Header: "X-Canary", Cookie: "canary"}

	var rules l7.Canary
	r := startCanary(t, &rules)
	for i, c := range []struct {
		rules                l7.Canary
		header, cookie, want string
	}{
		{header, "always", "", "canary"},
		{header, "never", "", "stable"},
		{header, "Always", "", next},
		{header, "", "canary=always", next},
		{value, "Yes", "", "canary"},
		{value, "yes", "", next},
		{value, "always", "", next},
		{value, "never", "", next},
		{pattern, "in-eu-west", "", "canary"},
		{pattern, "always", "", next},
		{pattern, "never", "", next},
		{both, "Yes", "", "canary"},
		{both, "eu", "", next},
		{cookie, "", "a=1; canary=always", "canary"},
		{cookie, "", `b"roken; canary=never`, "stable"},
		{cookie, "", "canary=Always", next},
		{cookie, "", "nocanary=always", next},
		{cookie, "never", "canary=always", "stable"},
		{cookie, "always", "canary=never", "canary"},
		{cookie, "maybe", "canary=always", "canary"},
	} {
		for weight, want := range map[int]string{0: "stable", 100: "canary"} {
			if c.want != next {
				want = c.want
			}
			rules = c.rules
			rules.Pool, rules.Weight = "canary", weight
			r.apply()
			if got := r.get("/", "X-Canary", c.header, "Cookie", c.cookie).body; got != want {
				t.Errorf("row %d, weight %d, header %q, cookie %q: got %s, want %s", i, weight, c.header, c.cookie, got, want)
			}
		}
	}
}

func TestCanaryWeightIsDrawnPerRequest(t *testing.T) {
	const requests, share = 2000, 0.3
	got := startCanary(t, &l7.Canary{Weight: 300, WeightTotal: 1000}).tally(requests, "/")
	margin := int(5 * math.Sqrt(requests*share*(1-share)))
	between(t, "requests to the canary", got["canary"], requests*share-margin, requests*share+margin)
	equal(t, "requests served", got["canary"]+got["stable"], requests)
}

func TestCanaryWithOneSideEmpty(t *testing.T) {
	r := startCanary(t, &l7.Canary{Header: "X-Canary", Weight: 100})
	r.pools[1].Backends[0].Weight = 0
	r.apply()
	r.get("/", "X-Canary", "always").want(t, 200, "stable")

	r.pools[1].Backends[0].Weight, r.pools[0].Backends = 1, nil
	r.apply()
	r.get("/").want(t, 200, "canary")
	equal(t, "Retry-After", r.get("/", "X-Canary", "never").want(t, 503, "lbd: no backend is ready\n").header.Get("Retry-After"), "1")
}

func TestOnePoolInSeveralRoles(t *testing.T) {
	r := start(t, h2, namedPool(t, "a", 1), withPool(namedPool(t, "b", 1)),
		withRoute(l7.Route{Path: "/all", Canary: &l7.Canary{Pool: "b", Weight: 100}}),
		withRoute(l7.Route{Path: "/none", Canary: &l7.Canary{Pool: "b"}}),
		withRoute(l7.Route{Path: "/reversed", Pool: "b", Canary: &l7.Canary{Pool: "a", Weight: 100}}),
		withRoute(l7.Route{Path: "/same", Pool: "b", Canary: &l7.Canary{Pool: "b", Weight: 50}}))
	for target, want := range map[string]string{"/all": "b", "/none": "a", "/reversed": "a", "/same": "b", "/": "a"} {
		equal(t, "answers from "+want+" to "+target, r.tally(40, target)[want], 40)
	}
	equal(t, "sides counted", len(r.Stats().Requests), 6)
}

func TestARetryStaysOnItsSide(t *testing.T) {
	var seen atomic.Int64
	r := start(t, h2, namedPool(t, "stable", 1), withPool(h2.pool("canary", h2.serve(t, failing(500, &seen)))),
		withRoute(l7.Route{Retry: &retryGET, Canary: &l7.Canary{Pool: "canary", Weight: 50, Header: "X-Canary"}}))
	r.get("/", "X-Canary", "always").want(t, 500, "broken\n")
	equal(t, "tries", seen.Load(), 4)
}

func TestRequireTLSRedirectsOnlyCleartext(t *testing.T) {
	for _, front := range allWires {
		r := start(t, front, namedPool(t, "p", 1), withRoute(l7.Route{PathStart: "/sec", RequireTLS: true}))
		r.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
		r.get("/open").want(t, 200, "p")
		got := r.get("/secret?a=b", "Host", "example.com:8080")
		if front.tls {
			got.want(t, 200, "p")
			continue
		}
		equal(t, "Location", got.want(t, 308, "lbd: this route needs TLS\n").header.Get("Location"), "https://example.com/secret?a=b")
	}
}

func TestLoadsIsAPartOfStats(t *testing.T) {
	r := start(t, h2, namedPool(t, "a", 2), withPool(namedPool(t, "b", 1)), withRoute(l7.Route{Path: "/b", Pool: "b"}),
		func(r *rig) { r.service.Balance = l7.PerConnection })
	r.get("/").want(t, 200, "a")
	r.get("/b").want(t, 200, "b")
	eventually.True(t, frametest.Patience, "both have ended", func() bool { return r.open() == 0 })
	got := r.Loads("b", "gone")
	equal(t, "the loads", fmt.Sprint(got), fmt.Sprint(r.Stats().Backends[2:]))
	equal(t, "clients kept on b", got[0].Connections[r.service.Name], 1)
}

func TestAnUnavailableRouteNamesItsCause(t *testing.T) {
	const cause = "100% \"wrong\"\r\nX: é"
	r := start(t, h2, h2.pool("p", h2.serve(t, named("page"))), withRoute(l7.Route{PathPrefix: "/closed", Filters: []l7.Filter{l7.Unavailable(cause)}}))
	r.get("/open").want(t, 200, "page")
	r.get("/closed").want(t, 503, "lbd: "+cause+"\n")
	equal(t, "gRPC's message", r.get("/closed", "Content-Type", "application/grpc").header.Get("Grpc-Message"), "lbd: 100%25 %22wrong%22%0D%0AX: %C3%A9")
}
