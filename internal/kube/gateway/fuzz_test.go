package gateway

import (
	"reflect"
	"regexp"
	"regexp/syntax"
	"slices"
	"testing"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l7"
)

var toA = gatewayv1.BackendRef{BackendObjectReference: gatewayv1.BackendObjectReference{Name: "a", Port: new(gatewayv1.PortNumber(80))}}

// rulesWith returns a rule for each place where an HTTPRoute has free text, with name and value in that place.
func rulesWith(name, value string) []gatewayv1.HTTPRouteRule {
	type filter = gatewayv1.HTTPRouteFilter
	type match = gatewayv1.HTTPRouteMatch
	header, host := gatewayv1.HTTPHeaderName(name), new(gatewayv1.PreciseHostname(name))
	headers := &gatewayv1.HTTPHeaderFilter{Set: []gatewayv1.HTTPHeader{{Name: header, Value: value}}, Remove: []string{value}}
	rules := []gatewayv1.HTTPRouteRule{
		{Timeouts: &gatewayv1.HTTPRouteTimeouts{Request: new(gatewayv1.Duration(name)), BackendRequest: new(gatewayv1.Duration(value))}},
		{Retry: &gatewayv1.HTTPRouteRetry{Backoff: new(gatewayv1.Duration(value))}},
		{SessionPersistence: &gatewayv1.SessionPersistence{SessionName: &name, AbsoluteTimeout: new(gatewayv1.Duration(value))}},
	}
	for _, m := range []match{
		{Path: &gatewayv1.HTTPPathMatch{Type: new(gatewayv1.PathMatchExact), Value: &value}},
		{Path: &gatewayv1.HTTPPathMatch{Value: &value}},
		{Headers: []gatewayv1.HTTPHeaderMatch{{Name: header, Value: value}}},
		{QueryParams: []gatewayv1.HTTPQueryParamMatch{{Type: new(gatewayv1.QueryParamMatchRegularExpression), Name: header, Value: value}}},
	} {
		rules = append(rules, gatewayv1.HTTPRouteRule{Matches: []match{m}})
	}
	for _, f := range []filter{
		{Type: gatewayv1.HTTPRouteFilterRequestHeaderModifier, RequestHeaderModifier: headers},
		{Type: gatewayv1.HTTPRouteFilterResponseHeaderModifier, ResponseHeaderModifier: headers},
		{Type: gatewayv1.HTTPRouteFilterRequestRedirect, RequestRedirect: &gatewayv1.HTTPRequestRedirectFilter{
			Hostname: host, Path: &gatewayv1.HTTPPathModifier{Type: gatewayv1.FullPathHTTPPathModifier, ReplaceFullPath: &value},
		}},
		{Type: gatewayv1.HTTPRouteFilterURLRewrite, URLRewrite: &gatewayv1.HTTPURLRewriteFilter{
			Hostname: host, Path: &gatewayv1.HTTPPathModifier{Type: gatewayv1.PrefixMatchHTTPPathModifier, ReplacePrefixMatch: &value},
		}},
		{Type: gatewayv1.HTTPRouteFilterCORS, CORS: &gatewayv1.HTTPCORSFilter{
			AllowOrigins: []gatewayv1.CORSOrigin{gatewayv1.CORSOrigin(value)}, AllowHeaders: []gatewayv1.HTTPHeaderName{header},
		}},
		{Type: gatewayv1.HTTPRouteFilterExternalAuth, ExternalAuth: &gatewayv1.HTTPExternalAuthFilter{
			ExternalAuthProtocol: gatewayv1.HTTPRouteExternalAuthHTTPProtocol, BackendRef: toA.BackendObjectReference,
			HTTPAuthConfig: &gatewayv1.HTTPAuthConfig{Path: value, AllowedRequestHeaders: []string{name}, AllowedResponseHeaders: []string{name}},
		}},
	} {
		rules = append(rules, gatewayv1.HTTPRouteRule{Filters: []filter{f}})
	}
	for i := range rules {
		rules[i].BackendRefs = []gatewayv1.HTTPBackendRef{{BackendRef: toA}}
	}
	return rules
}

// addFuzzedRoutes adds the HTTPRoutes "text" and "pattern", and the GRPCRoute "call", each with a host of its own.
func addFuzzedRoutes(objects *resource.Set, name, value string) {
	parent := gatewayv1.CommonRouteSpec{ParentRefs: []gatewayv1.ParentReference{{Name: "web"}}}
	meta := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "shop", Name: name} }
	httpRoute := func(name string, rules ...gatewayv1.HTTPRouteRule) *gatewayv1.HTTPRoute {
		hosts := []gatewayv1.Hostname{gatewayv1.Hostname(name + ".test")}
		return &gatewayv1.HTTPRoute{ObjectMeta: meta(name), Spec: gatewayv1.HTTPRouteSpec{CommonRouteSpec: parent, Hostnames: hosts, Rules: rules}}
	}
	objects.HTTPRoutes = append(slices.Clip(objects.HTTPRoutes), httpRoute("text", rulesWith(name, value)...), httpRoute("pattern", gatewayv1.HTTPRouteRule{
		Matches:     []gatewayv1.HTTPRouteMatch{{Path: &gatewayv1.HTTPPathMatch{Type: new(gatewayv1.PathMatchRegularExpression), Value: &value}}},
		BackendRefs: []gatewayv1.HTTPBackendRef{{BackendRef: toA}},
	}))
	call := gatewayv1.GRPCRouteRule{BackendRefs: []gatewayv1.GRPCBackendRef{{BackendRef: toA}}}
	for _, kind := range []gatewayv1.GRPCMethodMatchType{gatewayv1.GRPCMethodMatchExact, gatewayv1.GRPCMethodMatchRegularExpression} {
		call.Matches = append(call.Matches, gatewayv1.GRPCRouteMatch{Method: &gatewayv1.GRPCMethodMatch{Type: &kind, Service: &value, Method: &name}})
	}
	objects.GRPCRoutes = []*gatewayv1.GRPCRoute{{ObjectMeta: meta("call"), Spec: gatewayv1.GRPCRouteSpec{
		CommonRouteSpec: parent, Hostnames: []gatewayv1.Hostname{"call.test"}, Rules: []gatewayv1.GRPCRouteRule{call},
	}}}
}

// routesFrom returns the routes that an object has in a model.
func routesFrom(m *model.Model, name string) (routes []l7.Route) {
	for _, r := range m.RouteTables[m.Services[0].TableName()].Routes {
		if r.Origin.Name == name {
			routes = append(routes, r.Route)
		}
	}
	return routes
}

// FuzzRoutes checks that routes with any text in their matches and filters give a model that the L7 tier accepts, and
// reports that the API accepts, and that they change nothing for another route. A path pattern must match the path sample
// only if the expression matches all of it.
func FuzzRoutes(f *testing.F) {
	for _, seed := range [][2]string{
		{"Host", "/a/%2e/b"}, {"a.test", `/(a|b)+\.(?i)png|/c`}, {"1m30s", "500ms"}, {"^Get$", `^a\.[^/]*$`}, {"X-A", "https://*.a.test:8"}, {"a", `/a(?!b)|\Q)`}, {"a", `\Q/ab.PNG`},
	} {
		f.Add(seed[0], seed[1], "/ab.PNG")
	}
	c := newCluster(f, gatewayYAML("web", plainListener), `{kind: Service, metadata: {name: a}, spec: {ports: [{port: 80, protocol: TCP}]}}`,
		routeYAML("HTTPRoute", "bystander", "hostnames: [bystander.test], rules: [{"+to("a")+"}]"))
	alone, proxy := routesFrom(c.translate().Model, "bystander"), l7.New(l7.Options{})
	f.Cleanup(proxy.Close)

	f.Fuzz(func(t *testing.T, name, value, sample string) {
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			return // The API has no such text.
		}
		objects := c.Set
		addFuzzedRoutes(&objects, name, value)
		result := new(Translator).Translate(objects, testSettings, &c.addresses)
		if err := proxy.Apply(configOf(result.Model)); err != nil {
			t.Fatal(err)
		}
		checkReports(t, result)
		if got := routesFrom(result.Model, "bystander"); !reflect.DeepEqual(got, alone) {
			t.Errorf("another route has become %+v", got)
		}
		routes := routesFrom(result.Model, "pattern")
		if tree, err := syntax.Parse(value, syntax.Perl); err == nil && len(value) < 500 && limit.PatternSize(tree) < 1000 && (len(routes) != 1 || routes[0].Pool == "") {
			t.Errorf("the valid expression %s is not served", value)
		}
		for _, r := range routes {
			if r.Pool == "" || value == "" {
				continue
			}
			reference := regexp.MustCompile("(?s)" + value)
			reference.Longest()
			if want := slices.Equal(reference.FindStringIndex(sample), []int{0, len(sample)}); r.PathPattern.MatchString(sample) != want {
				t.Errorf("it is %t that %s matches all of %q, but not so for %s", want, value, sample, r.PathPattern)
			}
		}
	})
}
