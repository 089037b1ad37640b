package gateway

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/lbd/lbd/internal/model"
)

// gatewayYAML returns a Gateway of the class lbd. spec holds its other fields, in YAML's flow style.
func gatewayYAML(name, spec string) string {
	return fmt.Sprintf(`{kind: Gateway, metadata: {name: %s}, spec: {gatewayClassName: lbd, %s}}`, name, spec)
}

const plainListener = `listeners: [{name: http, port: 80, protocol: HTTP}]`

// listenAddresses returns each service of the last translation, with its addresses.
func (c *cluster) listenAddresses() (all []string) {
	for _, s := range c.result.Model.Services {
		all = append(all, fmt.Sprint(s.Name, " ", s.Listen))
	}
	return all
}

func TestEachGatewayHasItsOwnServices(t *testing.T) {
	c := newCluster(t, gatewayYAML("a", plainListener), gatewayYAML("b", `listeners: [
		{name: x, port: 80, protocol: HTTP, hostname: x.test}, {name: rest, port: 80, protocol: HTTP},
		{name: udp, port: 53, protocol: UDP}, {name: tcp, port: 53, protocol: TCP}]`))
	c.translate()
	equal(t, "services", c.listenAddresses(), []string{
		"gateway/shop/a:80 [192.0.2.1:80]", "gateway/shop/b:53 [192.0.2.2:53]", "gateway/shop/b:53/udp [192.0.2.2:53]", "gateway/shop/b:80 [192.0.2.2:80]",
	})
	c.expect("GatewayClass lbd", "Accepted")
	c.expect("Gateway b", "Accepted", "Programmed", "ResolvedRefs")
	c.expect("Gateway b udp", "Accepted", "Programmed", "ResolvedRefs", "Conflicted=False/NoConflicts")
	equal(t, "problems", c.result.Model.Problems, nil)
}

// problemReasons returns the object and the reason of each problem of the last translation.
func (c *cluster) problemReasons() (all []string) {
	for _, p := range c.result.Model.Problems {
		all = append(all, fmt.Sprint(p.Object.Kind, " ", p.Object.Name, " ", p.Reason))
	}
	return all
}

func TestOtherControllersObjectsAreLeftAlone(t *testing.T) {
	c := newCluster(t, `{kind: GatewayClass, metadata: {name: other}, spec: {controllerName: example.com/other}}`,
		`{kind: Gateway, metadata: {name: theirs}, spec: {gatewayClassName: other, `+plainListener+`}}`,
		listenerSetYAML("set", "theirs", plainListener), gatewayYAML("ours", plainListener),
		parentsYAML("HTTPRoute", "foreign", `[{name: theirs}, {name: ours, kind: Service, group: ""}, {name: ours, group: example.com}]`, ""),
		parentsYAML("HTTPRoute", "shared", `[{name: theirs}, {name: ours}]`, ""))
	r := c.translate()
	equal(t, "classes, Gateways, ListenerSets, routes and requests",
		[]int{len(r.Statuses.GatewayClasses), len(r.Statuses.Gateways), len(r.Statuses.ListenerSets), len(r.Statuses.Routes), len(r.Requests)}, []int{1, 1, 0, 1, 1})
	parents := r.Statuses.Routes[originNamed("HTTPRoute", "shared")].Parents
	if len(parents) != 1 || parents[0].ParentRef.Name != "ours" || string(parents[0].ControllerName) != testSettings.ControllerName {
		t.Errorf("the shared route's entries are %v", parents)
	}
}

func TestAClassSaysWhetherLBDKnowsTheCRDsVersion(t *testing.T) {
	const crd = `{kind: PartialObjectMetadata, metadata: {name: %s, annotations: {gateway.networking.k8s.io/bundle-version: %q}}}`
	const unsupported = "SupportedVersion=False/UnsupportedVersion"
	c := newCluster(t, gatewayYAML("a", plainListener))
	c.translate()
	equal(t, "conditions while the CRDs are unknown", len(c.conditions("GatewayClass lbd")), 1)
	for version, want := range map[string]string{
		"v1.1.0": "SupportedVersion", "v1.6.9-rc.1": "SupportedVersion", "v1.0.0": unsupported, "v1.99.0": unsupported, "": unsupported,
	} {
		c.apply(fmt.Sprintf(crd, "gateways", "v1.6.3"), fmt.Sprintf(crd, "httproutes", version))
		c.translate()
		c.expect("GatewayClass lbd", "Accepted", want)
		c.expect("Gateway a", "Programmed")
	}
}

func TestSupportedFeaturesAreSorted(t *testing.T) {
	if !slices.IsSorted(SupportedFeatures) {
		t.Errorf("%q is not sorted", SupportedFeatures)
	}
}

func TestParametersAreRefused(t *testing.T) {
	const parameters = `parametersRef: {group: "", kind: ConfigMap, name: settings}`
	c := newCluster(t, gatewayYAML("a", plainListener+`, infrastructure: {`+parameters+`}`), gatewayYAML("b", plainListener))
	c.translate()
	c.expect("Gateway a", "Accepted=False/InvalidParameters", "Programmed=False/Invalid")
	equal(t, "services", c.listenAddresses(), []string{"gateway/shop/b:80 [192.0.2.1:80]"})

	c.apply(`{kind: GatewayClass, metadata: {name: lbd}, spec: {controllerName: example.com/lbd, ` + parameters + `}}`)
	c.translate()
	c.expect("GatewayClass lbd", "Accepted=False/InvalidParameters")
	c.expect("Gateway b", "Accepted=False/InvalidParameters")
	equal(t, "observed generation", c.conditions("GatewayClass lbd")[0].ObservedGeneration, 2)
	equal(t, "services", c.listenAddresses(), nil)
}

func TestAddresses(t *testing.T) {
	one, two := []netip.Addr{netip.MustParseAddr("192.0.2.1")}, []netip.Addr{netip.MustParseAddr("192.0.2.2")}
	both := []model.Family{model.IPv4, model.IPv6}
	for name, test := range map[string]struct {
		spec, status string
		answer       model.Assignment
		request      *model.AddressRequest
		condition    string
		shown        []string
		problems     int
	}{
		"any":         {answer: model.Assignment{Addresses: one}, request: &model.AddressRequest{Families: both}, condition: "Programmed", shown: []string{"192.0.2.1"}},
		"empty value": {spec: `{type: IPAddress}`, request: &model.AddressRequest{Families: both}, condition: "Programmed=False/AddressNotAssigned"},
		"no answer yet": {
			status: `{value: 192.0.2.2}`, request: &model.AddressRequest{Families: both, Former: two},
			condition: "Programmed=False/AddressNotAssigned",
		},
		"answer to an older request": {
			spec: `{value: 192.0.2.2}`, answer: model.Assignment{Addresses: one}, request: &model.AddressRequest{Addresses: two},
			condition: "Programmed=False/AddressNotAssigned", shown: []string{"192.0.2.1"},
		},
		"spent": {
			answer: model.Assignment{Failure: model.AddressesSpent}, request: &model.AddressRequest{Families: both},
			condition: "Programmed=False/AddressNotAssigned", problems: 1,
		},
		"one of two is taken": {
			spec: `{value: 192.0.2.1}, {value: 192.0.2.2}`, answer: model.Assignment{Addresses: one, Failure: model.AddressNotUsable},
			request: &model.AddressRequest{Addresses: slices.Concat(one, two)}, condition: "Programmed=False/AddressNotUsable", shown: []string{"192.0.2.1"}, problems: 1,
		},
		"other type": {spec: `{type: Hostname, value: a.test}`, condition: "Accepted=False/UnsupportedAddress", problems: 1},
		"a wrong edit keeps the address": {
			spec: `{value: nonsense}`, status: `{value: 192.0.2.1}`, answer: model.Assignment{Addresses: one},
			request: &model.AddressRequest{Addresses: one, Former: one}, condition: "Accepted=False/UnsupportedAddress", shown: []string{"192.0.2.1"}, problems: 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, fmt.Sprintf(`{kind: Gateway, metadata: {name: web}, spec: {gatewayClassName: lbd, %s, addresses: [%s]}, status: {addresses: [%s]}}`,
				plainListener, test.spec, test.status))
			origin := originNamed("Gateway", "web")
			c.addresses.Assigned[origin] = test.answer
			var request *model.AddressRequest
			for _, r := range c.translate().Requests {
				request = &model.AddressRequest{Addresses: r.Addresses, Families: r.Families, Former: r.Former}
			}
			var shown []string
			for _, address := range c.result.Statuses.Gateways[origin].Addresses {
				shown = append(shown, address.Value)
			}
			equal(t, "request", request, test.request)
			equal(t, "addresses in the status", shown, test.shown)
			equal(t, "problems", len(c.result.Model.Problems), test.problems)
			c.expect("Gateway web", test.condition)
		})
	}
}

func TestInvalidListenersHarmNoOther(t *testing.T) {
	c := newCluster(t, gatewayYAML("web", `listeners: [
		{name: good, port: 80, protocol: HTTP, allowedRoutes: {kinds: [{kind: HTTPRoute}, {kind: TCPRoute}]}},
		{name: quic, port: 80, protocol: QUIC},
		{name: secret, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: missing}]}}]`),
		gatewayYAML("none", `listeners: [{name: quic, port: 80, protocol: QUIC}]`))
	listeners := c.translate().Statuses.Gateways[originNamed("Gateway", "web")].Listeners
	c.expect("Gateway web", "Accepted=True/ListenersNotValid", "Programmed", "ResolvedRefs=False/ListenersNotResolved")
	c.expect("Gateway web good", "Programmed", "ResolvedRefs=False/InvalidRouteKinds")
	c.expect("Gateway web quic", "Accepted=False/UnsupportedProtocol", "Programmed=False/Invalid")
	c.expect("Gateway web secret", "Programmed=False/Invalid")
	c.expect("Gateway none", "Accepted=False/ListenersNotValid", "Programmed=False/Invalid")
	equal(t, "kinds", listeners[0].SupportedKinds, []gatewayv1.RouteGroupKind{{Group: new(gatewayv1.Group(gatewayv1.GroupName)), Kind: "HTTPRoute"}})
	equal(t, "services", c.listenAddresses(), []string{"gateway/shop/web:80 [192.0.2.1:80]"})
}
