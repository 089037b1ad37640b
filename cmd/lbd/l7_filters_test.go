package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
)

// call returns the status, the headers Location and Via, and the body.
func (n *node) call(method, target string, headers ...string) string {
	n.t.Helper()
	request, err := http.NewRequestWithContext(n.t.Context(), method, "http://"+n.listen+target, nil)
	must(n.t, err)
	request.Host = "example.com"
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	must(n.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(n.t, err)
	return strings.Join(strings.Fields(fmt.Sprintln(response.StatusCode, response.Header.Get("Location"), response.Header.Get("Via"), string(body))), " ")
}

func TestMatchesSplitsAndFiltersComeFromTheFile(t *testing.T) {
	t.Parallel()
	echoing := func(name string) *backend {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintln(w, name, r.Host+r.RequestURI, r.Header.Get("X-Env"))
		}))
		t.Cleanup(server.Close)
		return &backend{name: name, address: server.Listener.Addr().String()}
	}
	n := newNode(t, echoing("a"))
	for _, name := range []string{"blue", "green"} {
		n.extra += fmt.Sprintf("  - {name: %s, backends: [{address: %q}], health: {interval: 100ms}}\n", name, echoing(name).address)
	}
	n.setL7(`routes: [
      {method: POST, headers: [{name: X-Team, value: blue}], queryParams: [{name: v, pattern: '^2'}], pool: blue},
      {pathPrefix: /split, split: [{pool: blue}, {pool: green}]},
      {pathPrefix: /old, filters: [{requestRedirect: {scheme: https, path: {replacePrefixMatch: /new}, statusCode: 301}}]},
      {path: /robots.txt, filters: [{fixedResponse: {body: "Disallow: /"}}]},
      {pathPrefix: /admin, filters: [{sourceRanges: {allow: [192.0.2.0/24]}}]},
      {pathPrefix: /api, filters: [
        {urlRewrite: {hostname: inner, path: {replacePrefixMatch: /v2}}},
        {requestHeaderModifier: {set: [{name: X-Env, value: prod}]}},
        {responseHeaderModifier: {add: [{name: Via, value: lbd}]}}]}]`)
	n.start()

	for _, c := range []struct{ got, want string }{
		{n.call("POST", "/?v=2.1", "X-Team", "blue"), "200 blue example.com/?v=2.1"},
		{n.call("POST", "/?v=1", "X-Team", "blue"), "200 a example.com/?v=1"},
		{n.call("GET", "/old/page?q"), "301 https://example.com/new/page?q lbd: this page has moved"},
		{n.call("GET", "/robots.txt"), "200 Disallow: /"},
		{n.call("GET", "/admin/../public"), "403 lbd: the client's address may not use this route"},
		{n.call("GET", "/api/users", "X-Env", "test"), "200 lbd a inner/v2/users prod"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
	var answers strings.Builder
	for range 60 {
		answers.WriteString(n.call("GET", "/split") + "\n")
	}
	expectPhrases(t, answers.String(), "200 blue", "200 green")
	expectExit(t, 0, n.args("status"), "POST /* by X-Team, v", "blue=1,green=1", "(a filter answers)")
}

func TestAServiceThatOnlyRedirectsNeedsNoPool(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.service = "l7: {routes: [{filters: [{requestRedirect: {scheme: https}}]}]}"
	n.write()
	text, err := os.ReadFile(n.file())
	must(t, err)
	withoutPools, _, _ := strings.Cut(string(text), "pools:")
	must(t, os.WriteFile(n.file(), []byte(withoutPools), 0o600))
	expectPhrases(t, n.start().call("GET", "/page"), "302 https://example.com/page")
}
