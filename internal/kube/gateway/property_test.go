package gateway

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"pgregory.net/rapid"

	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/model"
)

// objectDrawer draws objects as YAML. Its choices are few, so that the objects meet, and some are ones that the CRDs would refuse.
type objectDrawer struct {
	*rapid.T
	// secret is the data of a valid Secret.
	secret string
}

func (d objectDrawer) one(from ...string) string { return rapid.SampledFrom(from).Draw(d.T, "choice") }

func (d objectDrawer) list(least, most int, item func() string) string {
	items := make([]string, rapid.IntRange(least, most).Draw(d.T, "count"))
	for i := range items {
		items[i] = item()
	}
	return "[" + strings.Join(items, ", ") + "]"
}

func (d objectDrawer) name() string      { return d.one("a", "a", "b") }
func (d objectDrawer) namespace() string { return d.one("shop", "shop", "shop", "blog") }

func (d objectDrawer) hostname() string {
	return d.one("a.test", "b.test", "x.a.test", `"*.test"`, `"*.a.test"`, "a.test", "10.0.0.1", `"*"`, `"A b"`, `""`)
}

func (d objectDrawer) namespaces() string {
	return d.one("{from: All}", "{from: All}", "{}", "{from: Selector, selector: {matchLabels: {team: a}}}", "{from: Selector, selector: {matchExpressions: [{}]}}")
}

func (d objectDrawer) listeners() string {
	count := 0
	return d.list(1, 4, func() string {
		count++
		return fmt.Sprintf("{name: l%d, %s, %s allowedRoutes: {namespaces: %s, kinds: %s}}", count, d.one(
			"protocol: HTTP, port: 80", "protocol: HTTP, port: 80", "protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: a}]}",
			"protocol: TLS, port: 443, tls: {mode: Passthrough}", "protocol: TLS, port: 443, tls: {certificateRefs: [{name: a, namespace: shop}]}",
			"protocol: TCP, port: 53", "protocol: UDP, port: 53", "protocol: TCP, port: 80", "protocol: HTTPS, port: 80", "protocol: HTTP, port: 65616", "protocol: QUIC, port: 443",
		), d.one("", "hostname: "+d.hostname()+","), d.namespaces(), d.one("[]", "[]", "[]", "[{kind: GRPCRoute}, {kind: TCPRoute}]"))
	})
}

func (d objectDrawer) backends() string {
	return d.list(0, 3, func() string {
		return fmt.Sprintf("{name: %s, namespace: %s, %s %s}", d.name(), d.namespace(),
			d.one("port: 80,", "port: 80,", "port: 53,", "port: 70000,", ""), d.one("", "", "weight: 0", "weight: 1000000", "weight: -1", "kind: Bucket"))
	})
}

func (d objectDrawer) httpRule() string {
	return fmt.Sprintf("{backendRefs: %s, matches: %s, filters: %s, %s}", d.backends(), d.list(0, 2, func() string {
		return d.one("{path: {type: PathPrefix, value: /a/}}", `{path: {type: Exact, value: "/a/*"}}`, `{path: {type: RegularExpression, value: "("}}`,
			"{path: {value: a}}", `{path: {value: "/%2A/.."}}`, "{method: GET, queryParams: [{name: q, value: x}]}", `{headers: [{name: "a b", value: x}]}`, "{}")
	}), d.list(0, 2, func() string {
		return d.one("{type: RequestRedirect, requestRedirect: {scheme: https, statusCode: 308}}", "{type: RequestRedirect}", "{type: ExtensionRef}",
			"{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: $b}}}",
			"{type: RequestMirror, requestMirror: {backendRef: {name: b, port: 80}, fraction: {numerator: 1, denominator: 0}}}",
			"{type: RequestMirror, requestMirror: {backendRef: {name: a, port: 80}}}", `{type: CORS, cors: {allowOrigins: ["*", "x y"]}}`,
			`{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: Connection, value: "a\nb"}]}}`)
	}), d.one("", "", "timeouts: {request: 1s, backendRequest: 2s}", "timeouts: {request: soon}", "retry: {attempts: 1000, codes: [200, 503]}", "sessionPersistence: {}"))
}

func (d objectDrawer) route(kind string) string {
	spec := "parentRefs: " + d.list(1, 3, func() string {
		return fmt.Sprintf("{name: %s, namespace: %s, %s}", d.name(), d.namespace(), d.one("", "", "", "kind: ListenerSet", "sectionName: l1", "port: 443"))
	})
	if kind != "TCPRoute" && kind != "UDPRoute" {
		spec += ", hostnames: " + d.list(0, 2, d.hostname)
	}
	rule := func() string { return "{backendRefs: " + d.backends() + "}" }
	if kind == "HTTPRoute" {
		rule = d.httpRule
	}
	return "spec: {" + spec + ", rules: " + d.list(0, 2, rule) + "}"
}

// body returns an object's fields other than its kind and metadata.
func (d objectDrawer) body(kind string) string {
	switch kind {
	case "Gateway":
		return fmt.Sprintf("spec: {gatewayClassName: %s, listeners: %s, allowedListeners: {namespaces: %s}, %s}", d.one("lbd", "lbd", "lbd", "other"), d.listeners(), d.namespaces(),
			d.one("", "", "", "addresses: [{type: Hostname}]", "infrastructure: {labels: {team: a}}", "tls: {backend: {clientCertificateRef: {name: a}}}"))
	case "ListenerSet":
		return fmt.Sprintf("spec: {parentRef: {name: %s, namespace: %s}, listeners: %s}", d.name(), d.namespace(), d.listeners())
	case "Service":
		return "spec: {ports: [{name: http, port: 80, protocol: TCP}, {name: dns, port: 53, protocol: " + d.one("UDP", "TCP") + "}]}"
	case "EndpointSlice":
		return "addressType: IPv4, ports: [{name: http, port: 8080}, {name: dns, port: 53, protocol: UDP}], endpoints: " +
			d.list(0, 2, func() string { return "{addresses: [" + d.one("10.0.0.1", "10.0.0.2", "nonsense") + "]}" })
	case "Secret":
		return "data: " + d.one(d.secret, d.secret, "{}")
	case "ReferenceGrant":
		return fmt.Sprintf(`spec: {from: [{group: gateway.networking.k8s.io, kind: %s, namespace: %s}], to: [{group: "", kind: Service}, {group: "", kind: Secret}]}`,
			d.one("HTTPRoute", "TCPRoute", "Gateway"), d.namespace())
	default:
		return d.route(kind)
	}
}

// change creates, replaces or deletes one object. Many objects have the same age.
func (d objectDrawer) change(c *cluster, kind string) {
	namespace, name := d.namespace(), d.name()
	if d.one("apply", "apply", "apply", "apply", "apply", "remove") == "remove" {
		c.remove(kind, namespace+"/"+name)
		return
	}
	c.clock = rapid.Int64Range(0, 1).Draw(d.T, "age")
	c.apply(fmt.Sprintf("{kind: %s, metadata: {namespace: %s, name: %s, labels: {kubernetes.io/service-name: %[3]s}}, %s}", kind, namespace, name, d.body(kind)))
}

func reversedSet(objects resource.Set) resource.Set {
	for _, list := range reflect.ValueOf(&objects).Elem().Fields() {
		if list.Kind() == reflect.Slice {
			backwards := reflect.Zero(list.Type())
			for i := list.Len() - 1; i >= 0; i-- {
				backwards = reflect.Append(backwards, list.Index(i))
			}
			list.Set(backwards)
		}
	}
	return objects
}

// checkReports checks that the API would take every Event and condition.
func checkReports(t rapid.TB, r *resource.Translation) {
	for _, p := range r.Model.Problems {
		if len(p.Message()) > resource.MaxMessageBytes || !utf8.ValidString(p.Message()) || p.Cause == "" || p.Fix == "" {
			t.Fatalf("no Event can say %q", p.Message())
		}
	}
	var lists [][]metav1.Condition
	for _, s := range r.Statuses.Gateways {
		lists = append(lists, s.Conditions)
		for _, l := range s.Listeners {
			lists = append(lists, l.Conditions)
		}
	}
	for _, s := range r.Statuses.Routes {
		for _, parent := range s.Parents {
			lists = append(lists, parent.Conditions)
		}
	}
	for _, conditions := range lists {
		conditions = slices.Clone(conditions)
		for i := range conditions {
			conditions[i].LastTransitionTime = metav1.NewTime(time.Unix(1, 0))
		}
		if errs := metavalidation.ValidateConditions(conditions, nil); len(errs) > 0 {
			t.Fatal(errs)
		}
	}
}

// TestAnyObjectsGiveAValidModel also checks that the result owes nothing to the objects'
// order or to earlier calls, and that those calls' results stay as they were.
func TestAnyObjectsGiveAValidModel(t *testing.T) {
	_, secret, _ := strings.Cut(newKeyPairSecret(t, "a", nil, "a.test").document, ", data: ")
	secret = strings.TrimSuffix(secret, "}")
	addresses := model.Addresses{Assigned: map[model.Origin]model.Assignment{}}
	for i, name := range []string{"shop/a", "shop/b", "blog/a"} {
		addresses.Assigned[originNamed("Gateway", name)] = model.Assignment{Addresses: []netip.Addr{netip.MustParseAddr(fmt.Sprint("192.0.2.", i+1))}}
	}
	rapid.Check(t, func(rt *rapid.T) {
		d, c := objectDrawer{rt, secret}, newCluster(t, `{kind: Namespace, metadata: {name: blog, labels: {team: a}}}`)
		for _, kind := range []string{"Gateway", "Service", "EndpointSlice", "Secret"} {
			d.change(c, kind)
		}
		var last, lastAfresh *resource.Translation
		for range 6 {
			d.change(c, d.one("HTTPRoute", "HTTPRoute", "GRPCRoute", "TLSRoute", "TCPRoute", "UDPRoute"))
			d.change(c, d.one("Gateway", "ListenerSet", "Service", "EndpointSlice", "Secret", "ReferenceGrant"))
			r := c.translator.Translate(c.Set, testSettings, &addresses)
			if err := checkTiers(r.Model); err != nil {
				rt.Fatal(err)
			}
			checkReports(rt, r)
			afresh := new(Translator).Translate(reversedSet(c.Set), testSettings, &addresses)
			if !reflect.DeepEqual(r, afresh) {
				rt.Fatal("the result depends on order or on history")
			}
			if c.translator.Translate(c.Set, testSettings, &addresses).Model != r.Model {
				rt.Fatal("the same objects give another pointer")
			}
			if !reflect.DeepEqual(last, lastAfresh) {
				rt.Fatal("an earlier result has changed")
			}
			last, lastAfresh = r, afresh
		}
	})
}
