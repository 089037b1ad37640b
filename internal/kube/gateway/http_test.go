package gateway

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l7"
)

// httpRig sends requests through the L7 tier, to the first port of a cluster's first Gateway.
type httpRig struct {
	*cluster
	client *http.Client
}

// newHTTPRig has the Gateway web, and the Services a, b and c with port 80. Each answers with its name, and
// says what it got in the header Got.
func newHTTPRig(t *testing.T, listeners string, documents ...string) httpRig {
	t.Helper()
	c := newCluster(t, gatewayYAML("web", listeners))
	for _, name := range []string{"a", "b", "c"} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/failing" {
				w.WriteHeader(http.StatusBadGateway)
			}
			w.Header().Set("Got", fmt.Sprint(r.Host, r.RequestURI, r.Header["X-Test"], r.Header["X-Forwarded-For"]))
			fmt.Fprint(w, name)
		}))
		server.Config.Protocols = new(http.Protocols)
		server.Config.Protocols.SetHTTP1(true)
		server.Config.Protocols.SetUnencryptedHTTP2(true)
		server.Start()
		t.Cleanup(server.Close)
		c.apply(fmt.Sprintf(`{kind: Service, metadata: {name: %s}, spec: {ports: [{port: 80, protocol: TCP}]}}`, name),
			fmt.Sprintf(`{kind: EndpointSlice, metadata: {name: %s, labels: {kubernetes.io/service-name: %[1]s}}, addressType: IPv4,
				ports: [{name: "", port: %d, protocol: TCP}], endpoints: [{addresses: [10.0.0.1]}]}`, name, netip.MustParseAddrPort(server.Listener.Addr().String()).Port()))
	}
	c.apply(documents...)
	config := configOf(c.translate().Model)
	for _, pool := range config.Pools {
		for i, b := range pool.Backends { // The API refuses endpoints on loopback.
			pool.Backends[i].Address = netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), b.Address.Port())
		}
	}
	proxy := l7.New(l7.Options{})
	t.Cleanup(func() { proxy.Close() })
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err = cmp.Or(err, proxy.Apply(config)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			proxy.Start(config.Services[0].Name, conn, func() {})
		}
	}()
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
	}}
	t.Cleanup(transport.CloseIdleConnections)
	return httpRig{c, &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}}
}

// routeYAML returns a route of the Gateway web. spec is the rest of its spec.
func routeYAML(kind, name, spec string) string {
	if !strings.Contains(spec, "parentRefs") {
		spec = "parentRefs: [{name: web}], " + spec
	}
	return fmt.Sprintf(`{kind: %s, metadata: {name: %s}, spec: {%s}}`, kind, name, spec)
}

func to(service string) string { return "backendRefs: [{name: " + service + ", port: 80}]" }

// send takes a request like "GET host/path Name:value". Its answer is a Service's name, or else a gRPC or an HTTP status.
func (r httpRig) send(request string) (answer string, header http.Header) {
	r.t.Helper()
	words := strings.Fields(request)
	sent, err := http.NewRequestWithContext(r.t.Context(), words[0], "http://"+words[1], nil)
	if err != nil {
		r.t.Fatal(err)
	}
	for _, field := range words[2:] {
		name, value, _ := strings.Cut(field, ":")
		sent.Header.Add(name, value)
	}
	response, err := r.client.Do(sent)
	if err != nil {
		r.t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Sprint(response.StatusCode), response.Header
	}
	return cmp.Or(response.Header.Get("Grpc-Status"), string(body)), response.Header
}

// expectAnswers checks the set of answers to each request. Several are written as in "500 a".
func (r httpRig) expectAnswers(answers map[string]string) {
	r.t.Helper()
	for request, want := range answers {
		seen := map[string]bool{}
		for range 1 + 60*strings.Count(want, " ") {
			answer, _ := r.send(request)
			seen[answer] = true
		}
		equal(r.t, request, strings.Join(slices.Sorted(maps.Keys(seen)), " "), want)
	}
}

func (r httpRig) expectHeader(request, name, want string) {
	r.t.Helper()
	_, header := r.send(request)
	equal(r.t, name+" for "+request, header.Get(name), want)
}

func (c *cluster) httpRoutes() []model.Route {
	return c.result.Model.RouteTables[c.result.Model.Services[0].Name].Routes
}

func TestThePrecedenceOfMatches(t *testing.T) {
	newHTTPRig(t, plainListener,
		routeYAML("HTTPRoute", "z-older", `rules: [{`+to("a")+`}, {matches: [{path: {value: /tie}}], `+to("a")+`}, {matches: [{path: {value: /tie}}], `+to("c")+`},
			{matches: [{queryParams: [{name: q, value: "1"}, {name: r, value: "1"}]}, {path: {value: /p/long/}}], `+to("c")+`}]`),
		routeYAML("HTTPRoute", "newer", `rules: [
			{matches: [{path: {value: /tie/}}, {path: {value: /p}, method: PUT}, {headers: [{name: H, value: "1"}, {name: h, value: "2"}]},
				{path: {type: RegularExpression, value: "/p/long/[0-9]+|/other"}}, {path: {type: RegularExpression, value: "^/v[0-9]$"}}, {path: {value: /caf%C3%A9}},
				{queryParams: [{type: RegularExpression, name: d, value: "[0-9]"}]}], `+to("b")+`},
			{matches: [{method: PUT}, {path: {type: Exact, value: /p/long/7}}], `+to("c")+`}]`),
		routeYAML("HTTPRoute", "wild", `hostnames: ["*.test"], rules: [{matches: [{path: {value: /host}}, {path: {value: /host/long}}], `+to("b")+`}]`),
		routeYAML("HTTPRoute", "named", `hostnames: [x.test, "*.y.test"], rules: [{matches: [{path: {value: /host}}], `+to("c")+`}]`),
	).expectAnswers(map[string]string{
		"GET h/": "a", "GET h/tie": "a", "GET h/café": "b",
		"PUT h/p": "b", "PUT h/p/long": "c", "PUT h/px": "c",
		"GET h/?q=1&r=1": "c", "GET h/?q=1&r=1 H:1": "b", "PUT h/ H:1": "c", "GET h/ H:2": "a",
		"GET h/p/long/12": "b", "GET h/p/long/12x": "c", "GET h/p/long/7": "c", "GET h/x/other": "a", "GET h/v1": "b", "GET h/?d=1": "b", "GET h/?d=11": "a",
		"GET x.test:8080/host/long": "c", "GET a.b.y.test/host/long": "c", "GET y.test/host": "b", "GET test/host": "a", "GET x.test/": "a",
	})
}

func TestARequestBelongsToTheMostSpecificListener(t *testing.T) {
	on := func(listener, hostnames, service string) string {
		return routeYAML("HTTPRoute", listener, fmt.Sprintf(`parentRefs: [{name: web, sectionName: %s}], hostnames: %s, rules: [{matches: [{path: {value: /%[1]s}}], %[3]s}]`, listener, hostnames, to(service)))
	}
	newHTTPRig(t, `listeners: [{name: any, port: 80, protocol: HTTP}, {name: wild, port: 80, protocol: HTTP, hostname: "*.a.test"},
		{name: one, port: 80, protocol: HTTP, hostname: x.a.test}, {name: empty, port: 80, protocol: HTTP, hostname: e.a.test}]`,
		on("any", `["*.test", y.a.test]`, "a"), on("wild", `[]`, "b"), on("one", `[]`, "c"),
	).expectAnswers(map[string]string{
		"GET b.test/any": "a", "GET y.a.test/any": "404", "GET y.a.test/wild": "b", "GET x.a.test/wild": "404", "GET x.a.test/any": "404",
		"GET x.a.test/one": "c", "GET e.a.test/wild": "404",
	})
}

func TestTheSharesOfBackends(t *testing.T) {
	r := newHTTPRig(t, plainListener, `{kind: Service, metadata: {name: empty}, spec: {ports: [{port: 80, protocol: TCP}]}}`, routeYAML("HTTPRoute", "r", `rules: [
		{matches: [{path: {value: /mixed}}], backendRefs: [{name: a, port: 80}, {name: missing, port: 80}, {name: empty, port: 80}, {name: b, port: 80, weight: 0}]},
		{matches: [{path: {value: /zero}}], backendRefs: [{name: a, port: 80, weight: 0}]},
		{matches: [{path: {value: /missing}}], `+to("missing")+`},
		{matches: [{path: {value: /none}}]},
		{matches: [{path: {value: /own}}], backendRefs: [{name: a, port: 80}, {name: b, port: 80, filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]}]},
		{`+to("c")+`}]`))
	r.expectAnswers(map[string]string{"GET h/mixed": "500 503 a", "GET h/zero": "500", "GET h/missing": "500", "GET h/none": "500", "GET h/own": "302 a"})
	r.expect("HTTPRoute r", "Accepted", "ResolvedRefs=False/BackendNotFound")
}

func TestHTTPFilters(t *testing.T) {
	rule := func(path, filters string) string {
		return fmt.Sprintf(`{matches: [{path: {value: %s}}], filters: [%s], %s},`, path, filters, to("a"))
	}
	r := newHTTPRig(t, `listeners: [{name: http, port: 8080, protocol: HTTP}]`, routeYAML("HTTPRoute", "r", `rules: [`+
		rule("/headers", `{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: X-Test, value: $host}, {name: x-test, value: later}, {name: Host, value: inner}]}}`)+
		rule("/port", `{type: RequestRedirect, requestRedirect: {hostname: new}}`)+
		rule("/scheme", `{type: RequestRedirect, requestRedirect: {scheme: https, path: {type: ReplacePrefixMatch, replacePrefixMatch: ""}}}`)+
		rule("/rewrite/", `{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /new}}}`)+
		rule("/cors", `{type: CORS, cors: {allowOrigins: ["https://*"]}}`)+
		rule("/mirror", `{type: RequestMirror, requestMirror: {backendRef: {name: missing, port: 80}}},
			{type: RequestMirror, requestMirror: {backendRef: {name: b, port: 80}, fraction: {numerator: 1, denominator: 8}}}`)+
		rule("/auth", `{type: ExternalAuth, externalAuth: {protocol: HTTP, backendRef: {name: b, port: 80}}}`)+
		rule("/no-auth", `{type: ExternalAuth, externalAuth: {protocol: HTTP, backendRef: {name: missing, port: 80}}}`)+`]`))
	r.expectHeader("GET h/headers X-Test:own X-Forwarded-For:10.9.9.9", "Got", "inner/headers[$host] [127.0.0.1]")
	r.expectHeader("GET h:81/port?q", "Location", "http://new:8080/port?q")
	r.expectHeader("GET h:81/scheme/x", "Location", "https://h/x")
	r.expectHeader("GET h/rewrite/x?q", "Got", "h/new/x?q[] [127.0.0.1]")
	r.expectHeader("OPTIONS h/cors Origin:https://a.b Access-Control-Request-Method:GET", "Access-Control-Max-Age", "5")
	r.expectAnswers(map[string]string{"GET h/mirror": "a", "GET h/auth": "a", "GET h/no-auth": "500"})
	r.expect("HTTPRoute r", "Accepted", "ResolvedRefs=False/BackendNotFound")
	for _, route := range r.httpRoutes() {
		switch route.PathPrefix {
		case "/mirror":
			equal(t, "mirrors", route.Filters, []l7.Filter{l7.Mirror{Pool: "shop/b:80", Percent: 12.5}})
		case "/auth":
			equal(t, "auth pools", route.AuthPools(), []string{"shop/b:80"})
		}
	}
}

func TestAnInvalidRuleFailsClosed(t *testing.T) {
	const partly, wholly = "PartiallyInvalid=True/UnsupportedValue", "Accepted=False/UnsupportedValue"
	for rest, want := range map[string]string{
		`filters: [{type: ExtensionRef, extensionRef: {group: example.com, kind: Auth, name: x}}]`:                   "ResolvedRefs=False/InvalidKind",
		`filters: [{type: RequestRedirect, requestRedirect: {}}, {type: URLRewrite, urlRewrite: {}}]`:                "PartiallyInvalid=True/IncompatibleFilters",
		`filters: [{type: ExternalAuth, externalAuth: {protocol: GRPC, backendRef: {name: b, port: 80}}}]`:           partly,
		`filters: [{type: ResponseHeaderModifier, responseHeaderModifier: {remove: [Content-Length]}}]`:              partly,
		`filters: [{type: RequestHeaderModifier, requestHeaderModifier: {add: [{name: A, value: "\n"}]}}]`:           partly,
		`filters: [{type: RequestHeaderModifier, requestHeaderModifier: {add: [{name: A, value: b}], remove: [a]}}]`: partly,
		`filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplaceFullPath, replaceFullPath: "a b"}}}]`:         partly,
		`sessionPersistence: {sessionName: "a b"}`:                                                                   partly,
		`timeouts: {request: soon}`: partly,
		`filters: [{type: Future}]`: wholly,
		`filters: [{type: CORS}]`:   wholly,
		`filters: [{type: RequestRedirect, requestRedirect: {statusCode: 300}}]`:                               wholly,
		`filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}}]`: wholly,
	} {
		t.Run(rest, func(t *testing.T) {
			r := newHTTPRig(t, plainListener, routeYAML("HTTPRoute", "other", `rules: [{`+to("c")+`}]`), routeYAML("HTTPRoute", "r",
				`rules: [{matches: [{path: {type: Exact, value: /bad}}], `+rest+`, `+to("a")+`}, {matches: [{path: {value: /good}}], `+to("b")+`}]`))
			good := "b"
			if want == wholly {
				good = "500"
			}
			r.expectAnswers(map[string]string{"GET h/bad": "500", "GET h/good": good, "GET h/": "c"})
			r.expect("HTTPRoute r", want)
		})
	}
}

func TestAnUnreadableMatchOfAnOrdinaryRuleTakesNoRequests(t *testing.T) {
	for _, expression := range []string{`a)|(b`, `(?!a)`, strings.Repeat(`[a-z]{1000}`, 11)} {
		r := newHTTPRig(t, plainListener, routeYAML("HTTPRoute", "r", fmt.Sprintf(
			`rules: [{matches: [{headers: [{type: RegularExpression, name: h, value: %q}]}, {path: {value: /other}}], %s}]`, expression, to("a"))))
		r.expectAnswers(map[string]string{"GET h/ H:a": "404", "GET h/other": "500"})
		r.expect("HTTPRoute r", "Accepted=False/UnsupportedValue")
	}
}

func TestAnUnreadableMatchStillKeepsClientsOut(t *testing.T) {
	auth := `filters: [{type: ExternalAuth, externalAuth: {protocol: HTTP, backendRef: {name: b, port: 80}}}], ` + to("a")
	byPath := func(expression, action string) string {
		return fmt.Sprintf(`{matches: [{path: {type: RegularExpression, value: %q}}], %s},`, expression, action)
	}
	newHTTPRig(t, plainListener, routeYAML("HTTPRoute", "r", `rules: [`+
		byPath(`^/admin/(?!login).*`, auth)+byPath(`(?i)/reports?(?=/).*`, auth)+byPath(`/metrics(?!/public).*`, ``)+byPath(`/canary(?!x).*`, to("c"))+
		byPath(`/old(?!x).*`, `filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]`)+
		`{matches: [{path: {value: /api}, headers: [{type: RegularExpression, name: role, value: "(?!guest).*"}]}], `+auth+`}, {`+to("a")+`}]`),
		routeYAML("HTTPRoute", "either", `hostnames: [either], rules: [`+byPath(`/x(?!y)|/z`, auth)+`{`+to("a")+`}]`),
	).expectAnswers(map[string]string{
		"GET h/admin/users": "500", "GET h/Report/1": "500", "GET h/metrics": "500", "GET h/api Role:root": "500", "GET either/z": "500",
		"GET h/": "a", "GET h/admin": "a", "GET h/canary": "a", "GET h/old": "a", "GET h/api": "a",
	})
}

func TestNoSpellingOfAPathPassesAnInvalidGuard(t *testing.T) {
	newHTTPRig(t, plainListener, routeYAML("HTTPRoute", "r", `rules: [{`+to("a")+`},
		{matches: [{path: {value: /admin}}], filters: [{type: ExtensionRef, extensionRef: {group: example.com, kind: Auth, name: x}}], `+to("a")+`}]`),
	).expectAnswers(map[string]string{"GET h/admin;x/users": "500", "GET h/other;x/users": "a"})
}

func TestAnAuthFilterOnOneOfSeveralBackendsFailsClosed(t *testing.T) {
	r := newHTTPRig(t, plainListener, routeYAML("HTTPRoute", "r", `rules: [{backendRefs: [{name: a, port: 80},
		{name: b, port: 80, filters: [{type: ExternalAuth, externalAuth: {protocol: HTTP, backendRef: {name: c, port: 80}}}]}]}]`))
	r.expectAnswers(map[string]string{"GET h/": "500"})
	r.expect("HTTPRoute r", "Accepted=False/UnsupportedValue")
}

func TestTheGatewaysUIDIsTheSecretOfSessions(t *testing.T) {
	c := newCluster(t, strings.Replace(gatewayYAML("web", plainListener), "name: web", "name: web, uid: hidden", 1), backendYAML("a", "port: 80", 1, ""),
		routeYAML("HTTPRoute", "r", `rules: [{sessionPersistence: {}, `+to("a")+`}]`))
	c.translate()
	equal(t, "the secret", c.httpRoutes()[0].SessionPersistence.Secret, "gateway-api/hidden")
}

func TestAnEscapedLineBreakDoesNotEvadeAPattern(t *testing.T) {
	newHTTPRig(t, plainListener, routeYAML("HTTPRoute", "r", `rules: [{`+to("a")+`},
		{matches: [{path: {type: RegularExpression, value: /admin/.*}}, {queryParams: [{type: RegularExpression, name: debug, value: .*}]}], `+to("b")+`}]`),
	).expectAnswers(map[string]string{"GET h/admin/%0Ax": "b", "GET h/admin/x%0A": "b", "GET h/?debug=%0A1": "b", "GET h/x%0A/admin/": "a"})
}

func TestEachPortOfAServiceHasItsOwnSessions(t *testing.T) {
	c := newCluster(t, gatewayYAML("web", plainListener), `{kind: Service, metadata: {name: a}, spec: {ports: [{name: ui, port: 80}, {name: api, port: 81}]}}`,
		`{kind: XBackendTrafficPolicy, metadata: {name: p}, spec: {targetRefs: [{group: "", kind: Service, name: a}], sessionPersistence: {}}}`,
		routeYAML("HTTPRoute", "r", `rules: [{matches: [{path: {value: /api}}], backendRefs: [{name: a, port: 81}]}, {`+to("a")+`}]`))
	c.translate()
	if routes := c.httpRoutes(); routes[0].SessionPersistence.Cookie.Name == routes[1].SessionPersistence.Cookie.Name {
		t.Error("both ports have the same cookie, so each would end the other's sessions")
	}
}

func TestTimeoutsRetriesAndNames(t *testing.T) {
	r := newHTTPRig(t, plainListener, routeYAML("HTTPRoute", "r", `hostnames: ["*.test"], rules: [
		{name: api, timeouts: {request: 1m, backendRequest: 0s}, retry: {attempts: 0}, `+to("a")+`},
		{name: api, retry: {attempts: 1000, codes: [503], backoff: 1s}, `+to("a")+`}, {name: "1", retry: {}, `+to("a")+`}]`))
	var got []string
	for _, route := range r.httpRoutes() {
		got = append(got, fmt.Sprintln(route.Name, route.Retry.Attempts, route.Retry.Codes, route.Retry.Backoff))
	}
	equal(t, "routes", got, []string{
		"httproute:shop/r/api/0@*.test 0 [] 25ms\n", "httproute:shop/r/1/0@*.test 100 [503] 1s\n", "httproute:shop/r/2/0@*.test 2 [] 25ms\n",
	})
	equal(t, "timeouts", r.httpRoutes()[0].Timeouts, l7.Timeouts{Request: time.Minute, WholeResponse: true})
}

func TestAQuietServiceGetsABurstOfRetries(t *testing.T) {
	r := newHTTPRig(t, plainListener, routeYAML("HTTPRoute", "r", `rules: [{retry: {codes: [502], attempts: 60, backoff: 0s}, `+to("a")+`}]`))
	r.expectAnswers(map[string]string{"POST h/failing": "502"}) // A denied retry would give 503.
}

func TestSessionsOfRulesAndOfPolicies(t *testing.T) {
	const both = `backendRefs: [{name: a, port: 80}, {name: b, port: 80}]`
	r := newHTTPRig(t, plainListener,
		`{kind: XBackendTrafficPolicy, metadata: {name: p}, spec: {targetRefs: [{group: "", kind: Service, name: a}], sessionPersistence: {type: Header, sessionName: Policy}}}`,
		routeYAML("HTTPRoute", "r", `rules: [{matches: [{path: {value: /a}}], `+to("a")+`}, {matches: [{path: {value: /both}}], `+both+`},
			{sessionPersistence: {sessionName: id, absoluteTimeout: 1h, cookieConfig: {lifetimeType: Permanent}}, `+both+`}]`))
	first, header := r.send("GET h/")
	cookie, attributes, _ := strings.Cut(header.Get("Set-Cookie"), "; ")
	equal(t, "the cookie's attributes, and the policy's header", attributes+header.Get("Policy"), "Path=/; Max-Age=3600; HttpOnly")
	_, header = r.send("GET h/a")
	for range 20 {
		r.expectAnswers(map[string]string{"GET h/ Cookie:" + cookie: first, "GET h/both Policy:" + header.Get("Policy"): "a"})
	}
	last := r.result.Model
	equal(t, "the model is the same pointer", r.translate().Model == last, true)
}

func TestARouteThatIsTooLargeHarmsNoOther(t *testing.T) {
	list := func(n int, format string) string {
		items := make([]string, n)
		for i := range items {
			items[i] = fmt.Sprintf(format, i+1)
		}
		return "[" + strings.Join(items, ", ") + "]"
	}
	r := newHTTPRig(t, "listeners: "+list(64, `{name: l%d, port: %[1]d, protocol: HTTP}`), routeYAML("HTTPRoute", "small", `rules: [{`+to("b")+`}]`),
		routeYAML("HTTPRoute", "large", "hostnames: "+list(16, "h%d")+", rules: [{matches: "+list(128, `{path: {value: /%d}}`)+", "+to("a")+"}]"))
	r.expect("HTTPRoute large", "Accepted=False/UnsupportedValue")
	r.expectAnswers(map[string]string{"GET h1/1": "500", "GET h1/": "b"})
	routes := 0
	for _, table := range r.result.Model.RouteTables {
		routes += len(table.Routes)
	}
	equal(t, "the routes are bounded", routes <= maxRouteSize/2+64, true)
}

func TestAnUnclosedClassHidesNoAlternative(t *testing.T) {
	equal(t, "the wider expression", widen(`/a[b|/c\]`), ".*")
}
