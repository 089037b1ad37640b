package ingress

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l7"
)

// cluster makes objects, each a second newer than the last.
type cluster struct {
	resource.Set
	clock int64
}

// meta takes "namespace/name", or a name in the namespace "shop".
func (c *cluster) meta(name string) metav1.ObjectMeta {
	c.clock++
	namespace, name, ok := strings.Cut(name, "/")
	if !ok {
		namespace, name = "shop", namespace
	}
	return metav1.ObjectMeta{Namespace: namespace, Name: name, CreationTimestamp: metav1.NewTime(time.Unix(c.clock, 0))}
}

// ingress takes annotations like "canary=true", and rules like "a.test/api Prefix web:80",
// "/api Exact web:http" or "default web". A port is 80 if left out.
func (c *cluster) ingress(name string, parts ...string) *networkingv1.Ingress {
	ing := &networkingv1.Ingress{ObjectMeta: c.meta(name), Spec: networkingv1.IngressSpec{IngressClassName: new("lbd")}}
	ing.Annotations = map[string]string{}
	for _, part := range parts {
		name, value, isAnnotation := strings.Cut(part, "=")
		switch words := strings.Fields(part); {
		case isAnnotation:
			ing.Annotations[annotationPrefix+name] = value
		case words[0] == "default":
			ing.Spec.DefaultBackend = new(backendNamed(words[1]))
		default:
			host, _, _ := strings.Cut(words[0], "/")
			rule := networkingv1.IngressRule{Host: host}
			rule.HTTP = &networkingv1.HTTPIngressRuleValue{Paths: []networkingv1.HTTPIngressPath{{
				Path: words[0][len(host):], PathType: new(networkingv1.PathType(words[1])), Backend: backendNamed(words[2]),
			}}}
			ing.Spec.Rules = append(ing.Spec.Rules, rule)
		}
	}
	c.Ingresses = append(c.Ingresses, ing)
	return ing
}

func backendNamed(text string) networkingv1.IngressBackend {
	if text == "resource" {
		return networkingv1.IngressBackend{Resource: &corev1.TypedLocalObjectReference{Kind: "Bucket", Name: "static"}}
	}
	name, port, hasPort := strings.Cut(text, ":")
	b := &networkingv1.IngressServiceBackend{Name: name}
	if number, err := strconv.ParseInt(port, 10, 32); !hasPort {
		b.Port.Number = 80
	} else if err == nil {
		b.Port.Number = int32(number)
	} else {
		b.Port.Name = port
	}
	return networkingv1.IngressBackend{Service: b}
}

// services adds some whose one port is 80, named http.
func (c *cluster) services(names ...string) *cluster {
	for _, name := range names {
		c.Services = append(c.Services, &corev1.Service{ObjectMeta: c.meta(name), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "http", Port: 80}}}})
	}
	return c
}

// slice adds one whose one port is named http.
func (c *cluster) slice(service string, port int32, addresses ...string) *discoveryv1.EndpointSlice {
	s := &discoveryv1.EndpointSlice{ObjectMeta: c.meta(service), AddressType: discoveryv1.AddressTypeIPv4}
	s.Labels, s.Name = map[string]string{discoveryv1.LabelServiceName: s.Name}, fmt.Sprint(s.Name, "-", c.clock)
	s.Ports = []discoveryv1.EndpointPort{{Name: new("http"), Port: &port}}
	for _, address := range addresses {
		s.Endpoints = append(s.Endpoints, discoveryv1.Endpoint{Addresses: []string{address}})
	}
	c.EndpointSlices = append(c.EndpointSlices, s)
	return s
}

func (c *cluster) translate() *model.Model {
	return new(Translator).Translate(c.Set, Classes{"lbd": {Clients: DualStack}})
}

func routesOf(r *model.Model) []model.Route { return r.RouteTables["lbd"].Routes }

// causeOf returns the cause that a route's 503 gives, or "" if the route is served.
func causeOf(r model.Route) string {
	for _, f := range r.Filters {
		if response, ok := f.(l7.FixedResponse); ok && response.Status == http.StatusServiceUnavailable {
			return strings.TrimSpace(strings.TrimPrefix(response.Body, "lbd: "))
		}
	}
	return ""
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// expectProblems takes each as "name Reason words of its message".
func expectProblems(t *testing.T, r *model.Model, want ...string) {
	t.Helper()
	if len(r.Problems) != len(want) {
		t.Fatalf("problems: %+v, want %q", r.Problems, want)
	}
	for i, p := range r.Problems {
		words, ok := strings.CutPrefix(want[i], fmt.Sprintf("%s %s ", p.Object.Name, p.Reason))
		if !ok || !strings.Contains(p.Message(), words) {
			t.Errorf("problem %+v, want %q", p, want[i])
		}
	}
}

func configOf(r *model.Model) l7.Config {
	var config l7.Config
	for _, p := range r.Pools {
		pool := l7.Pool{Name: p.Name, Protocol: p.Protocol, TLS: p.TLS, RetryBudget: &p.RetryBudget}
		for _, e := range p.Discovered {
			pool.Backends = append(pool.Backends, l7.Backend{Address: e.Address, Weight: 1})
		}
		config.Pools = append(config.Pools, pool)
	}
	for name, class := range r.RouteTables {
		service := l7.Service{Name: name}
		for _, route := range class.Routes {
			service.Routes = append(service.Routes, route.Route)
		}
		config.Services = append(config.Services, service)
	}
	return config
}

func newProxy(t testing.TB) *l7.Proxy {
	proxy := l7.New(l7.Options{})
	t.Cleanup(proxy.Close)
	return proxy
}

// serve gives each Service a pod that answers with its name, and sends requests through
// a proxy. Each key is like "a.test/path", and its value is a Service or a status.
func (c *cluster) serve(t *testing.T, want map[string]string) {
	t.Helper()
	for _, s := range c.Services {
		pod := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, s.Name) }))
		t.Cleanup(pod.Close)
		address := netip.MustParseAddrPort(pod.Listener.Addr().String())
		c.slice(s.Namespace+"/"+s.Name, int32(address.Port()), address.Addr().String())
	}
	proxy := newProxy(t)
	if err := proxy.Apply(configOf(c.translate())); err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go proxy.Serve("lbd", conn)
		}
	}()

	transport, got := &http.Transport{}, map[string]string{}
	defer transport.CloseIdleConnections()
	for target := range want {
		host, path, _ := strings.Cut(target, "/")
		request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+listener.Addr().String()+"/"+path, nil)
		request.Host, request.RequestURI = host, ""
		response, err := transport.RoundTrip(request)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if got[target] = string(body); response.StatusCode != http.StatusOK {
			got[target] = strconv.Itoa(response.StatusCode)
		}
	}
	equal(t, "answers", got, want)
}

func featureAnnotations() (names []string) {
	for _, f := range features {
		names = append(names, f.annotations...)
	}
	return names
}
