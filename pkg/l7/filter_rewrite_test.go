package l7_test

import (
	"strings"
	"testing"

	"github.com/lbd/lbd/pkg/l7"
)

func TestRewrite(t *testing.T) {
	r := startFiltered(t, h2,
		l7.Route{PathPrefix: "/api/", Filters: filters(l7.Rewrite{Path: l7.PathChange{Prefix: "/v2/"}})},
		l7.Route{PathPrefix: "/strip", Filters: filters(l7.Rewrite{Path: l7.PathChange{Prefix: "/"}})},
		l7.Route{Path: "/full", Filters: filters(l7.Rewrite{Hostname: "inner", Path: l7.PathChange{Full: "/a%20b"}})})
	for target, want := range map[string]string{
		"/api":                    "a/v2",
		"/api/":                   "a/v2/",
		"/api/a%2Fb?c=/..":        "a/v2/a%2Fb?c=/..",
		"/%61pi/a%20b":            "a/v2/a%20b",
		"/api/https%3A%2F%2Fb//c": "a/v2/https%3A%2F%2Fb//c",
		"/strip?q":                "a/?q",
		"/strip/a":                "a/a",
		"/full?q":                 "inner/a%20b?q",
		// No spelling leads out of the new prefix.
		"/api/../api/x":     "a/v2/x",
		"/api/%2e%2e/api/x": "a/v2/x",
	} {
		equal(t, target, r.get(target, "Host", "a").body, want)
	}
	response := readAll(t, r.dialRaw("GET /api/x#/../../secret HTTP/1.0\r\nHost: a\r\n\r\n"))
	equal(t, response, strings.HasSuffix(response, "\na/v2/x"), true)
}
