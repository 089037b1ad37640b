package l7_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/pkg/l7"
)

// startFiltered has a backend that answers with the host and the target that it was asked for.
func startFiltered(t *testing.T, front wire, routes ...l7.Route) *rig {
	pool := h1.pool("p", h1.serve(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Host, r.RequestURI) }))
	r := start(t, front, pool, func(r *rig) {
		for _, route := range routes {
			withRoute(route)(r)
		}
	})
	r.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return r
}

func filters(all ...l7.Filter) []l7.Filter { return all }

func TestAFilterCanPauseARequest(t *testing.T) {
	body := pattern(300 << 10)
	for _, front := range cleartext {
		pausing := make(l7.Pausing, 1)
		r := start(t, front, h1.pool("p", h1.serve(t, echo)),
			withRoute(l7.Route{Path: "/paused", Filters: filters(pausing, l7.ResponseHeaders{Add: []l7.Header{{Name: "After", Value: "1"}}})}),
			withRoute(l7.Route{Path: "/late", Filters: filters(pausing), Timeouts: l7.Timeouts{Request: 10 * time.Millisecond}}))
		result := make(chan answer)

		go func() { result <- r.post("/paused", body) }()
		resume := <-pausing
		r.post("/other", "served").want(t, 200, "served")
		resume(false)
		equal(t, "the next filter ran", (<-result).want(t, 200, body).header.Get("After"), "1")

		go func() { result <- r.post("/paused", "") }()
		(<-pausing)(true)
		equal(t, "status", (<-result).status, 403)

		equal(t, "status", r.post("/late", "").status, 504)
		(<-pausing)(false)
		r.post("/other", "served").want(t, 200, "served")
	}
}

func TestFiltersAreChecked(t *testing.T) {
	for want, route := range map[string]l7.Route{
		"is nil":           {Filters: filters(nil)},
		"give one of":      {Filters: filters(l7.Redirect{Status: 200})},
		"no host name":     {Filters: filters(l7.Redirect{Hostname: "a\r\nb"})},
		"percent-encoded":  {Filters: filters(l7.Rewrite{Path: l7.PathChange{Full: "/a b"}})},
		"by PathPrefix":    {Path: "/a", Filters: filters(l7.Rewrite{Path: l7.PathChange{Prefix: "/"}})},
		"framing":          {Filters: filters(l7.RequestHeaders{Remove: []string{"content_LENGTH"}})},
		"line break":       {Filters: filters(l7.ResponseHeaders{Add: []l7.Header{{Name: "A", Value: "1\nB: 2"}}})},
		"can have no body": {Filters: filters(l7.FixedResponse{Status: 204, Body: "a"})},
		"names a pool":     {Filters: filters(l7.Redirect{OnlyCleartext: true})},
		"weight":           {Split: []l7.WeightedPool{{Pool: "p"}}},
	} {
		proxy := l7.New(l7.Options{})
		route.Name = "r"
		err := proxy.Apply(l7.Config{Services: []l7.Service{{Name: "s", Routes: []l7.Route{route}}}, Pools: []l7.Pool{{Name: "p"}}})
		if proxy.Close(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %q", err, want)
		}
	}
}
