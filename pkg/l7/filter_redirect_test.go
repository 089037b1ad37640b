package l7_test

import (
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l7"
	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

func TestRedirect(t *testing.T) {
	for _, c := range []struct {
		l7.Redirect
		host, target, want string
	}{
		{l7.Redirect{Scheme: "https"}, "example.com:8080", "/old/a%2Fb?c=d", "https://example.com/old/a%2Fb?c=d"},
		{l7.Redirect{Scheme: "https", Port: 8443}, "[::1]:80", "/old", "https://[::1]:8443/old"},
		{l7.Redirect{Scheme: "https"}, "[::1]", "//old/", "https://[::1]//old/"},
		{l7.Redirect{Hostname: "b"}, "a:8080", "/old", "http://b:8080/old"},
		{l7.Redirect{Port: 80}, "a:8080", "/old", "http://a/old"},
		{l7.Redirect{Path: l7.PathChange{Full: "/new"}}, "a", "/old/page?q", "http://a/new?q"},
		{l7.Redirect{Path: l7.PathChange{Prefix: "/"}}, "a", "/old//other.test", "http://a//other.test"},
	} {
		got := startFiltered(t, h2, l7.Route{PathPrefix: "/old", Filters: filters(c.Redirect)}).get(c.target, "Host", c.host)
		equal(t, "Location", got.want(t, 302, "lbd: this page has moved\n").header.Get("Location"), c.want)
	}
}

func TestTheAccessLogTakesAFiltersAnswerForNoFailure(t *testing.T) {
	r := start(t, h1, namedPool(t, "p", 1), func(r *rig) { r.service.AccessLog = true },
		withRoute(l7.Route{Path: "/old", Filters: filters(l7.Redirect{Path: l7.PathChange{Full: "/gone"}})}),
		withRoute(l7.Route{Path: "/gone", Filters: filters(l7.FixedResponse{Status: 410, Body: "gone"})}))
	r.get("/old").want(t, 410, "gone")
	eventually.Contains(t, frametest.Patience, "sent=4 ", r.log.String)
	equal(t, r.log.String(), strings.Contains(r.log.String(), "error="), false)
}
