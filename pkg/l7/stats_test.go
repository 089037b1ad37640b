package l7_test

import (
	"fmt"
	"net/netip"
	"regexp"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/lbd/lbd/pkg/l7"
)

func TestCountsLastAsLongAsWhatTheyCount(t *testing.T) {
	r := start(t, h1, namedPool(t, "stable", 1), withPool(namedPool(t, "canary", 1)),
		withRoute(l7.Route{Path: "/api", Canary: &l7.Canary{Pool: "canary", Weight: 100}}))
	stable, canary := r.pools[0].Backends[0].Address, r.pools[1].Backends[0].Address
	check := func(when string, want ...l7.RequestStats) {
		t.Helper()
		got := r.Stats().Requests
		ignored := cmpopts.IgnoreFields(l7.RequestStats{}, "Duration", "Buckets")
		equal(t, when, cmp.Diff(want, got, ignored, cmpopts.EquateComparable(netip.AddrPort{})), "")
		for _, g := range got {
			if g.Duration <= 0 || g.Buckets[len(g.Buckets)-1].Count != g.Count {
				t.Errorf("%s: the histogram is %v, with a sum of %v", when, g.Buckets, g.Duration)
			}
		}
	}
	for _, target := range []string{"/", "/", "/api"} {
		fetch(h2.client(t), r.request("GET", target, nil))
	}
	r.apply()
	check("after Apply",
		l7.RequestStats{Service: "web", Pool: "stable", Count: 2, Responses: []l7.ResponseStats{{Backend: stable, Code: 200, Count: 2}}},
		l7.RequestStats{Service: "web", Route: "route0", Pool: "canary", Canary: true, Count: 1, Responses: []l7.ResponseStats{{Backend: canary, Code: 200, Count: 1}}})
	between(t, "replies", int(r.Stats().Backends[0].Replies), 1, 3)

	r.service.Routes, r.pools[0].Backends = nil, nil
	r.apply()
	r.get("/")
	check("without the route and the backend", l7.RequestStats{Service: "web", Pool: "stable", Count: 3, Responses: []l7.ResponseStats{{Code: 503, Count: 1}}})
}

func TestAccessLog(t *testing.T) {
	var seen atomic.Int64
	backend := h2.serve(t, failing(500, &seen))
	r := start(t, h1, h2.pool("p", backend), withRoute(l7.Route{Retry: &retryGET}))
	r.get("/unlogged")
	r.service.AccessLog = true
	r.apply()
	r.get("/pods?token=secret", "Host", "example.com")
	r.Close()

	want := fmt.Sprintf(`^time=\S+ level=INFO msg=request service=web client=127.0.0.1:\d+ method=GET host=example.com path=/pods `+
		`status=500 duration=\S+s received=0 sent=7 route=route0 pool=p canary=false backend=%v tries=4\n$`, backend)
	if got := r.log.String(); !regexp.MustCompile(want).MatchString(got) {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
