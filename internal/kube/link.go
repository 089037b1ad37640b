package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	gatewayx "sigs.k8s.io/gateway-api/apisx/v1alpha1"

	"github.com/lbd/lbd/internal/kube/ingress"
)

// client-go's own transport takes 45 s to give up on a frozen server.
const (
	dialTimeout      = 2 * time.Second
	handshakeTimeout = 3 * time.Second
	pingAfter        = 2 * time.Second
	pingTimeout      = 3 * time.Second
)

// link is the way to one server.
type link struct {
	// address is zero for the kubeconfig's own server.
	address netip.AddrPort
	host    string
	clients map[schema.GroupVersion]*rest.RESTClient
	// open ends when the link is given up, and its connections with it.
	open  context.Context
	close context.CancelFunc
}

// newLink leads to address in place of the server's host, unless it is zero.
func newLink(settings *rest.Config, server url.URL, address netip.AddrPort) (*link, error) {
	if address.IsValid() {
		server.Host = address.String()
	}
	settings = rest.CopyConfig(settings)
	settings.Host, settings.UserAgent = server.String(), "lbd"
	settings.NegotiatedSerializer, settings.WarningHandler = newCodecs(), rest.NoWarnings{}
	settings.QPS = -1 // the callers pace themselves

	l := &link{address: address, host: server.Host, clients: map[schema.GroupVersion]*rest.RESTClient{}}
	client, err := l.httpClient(settings)
	if err != nil {
		return nil, err
	}
	for _, group := range []schema.GroupVersion{leases.group, endpointSlices.group, ingresses.group, services.group, policies.group} {
		settings.GroupVersion, settings.APIPath = &group, "/apis"
		if group.Group == corev1.GroupName {
			settings.APIPath = "/api"
		}
		if l.clients[group], err = rest.RESTClientForConfigAndClient(settings, client); err != nil {
			return nil, err
		}
	}
	l.open, l.close = context.WithCancel(context.Background())
	return l, nil
}

func (l *link) givenUp() bool { return l.open.Err() != nil }

func (l *link) httpClient(settings *rest.Config) (*http.Client, error) {
	secure, err := rest.TLSConfigFor(settings)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy: settings.Proxy, DialContext: l.dial, TLSClientConfig: secure, TLSHandshakeTimeout: handshakeTimeout,
		ForceAttemptHTTP2: true, HTTP2: &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingTimeout},
	}
	if transport.Proxy == nil {
		transport.Proxy = http.ProxyFromEnvironment
	}
	authenticated, err := rest.HTTPWrappersForConfig(settings, transport)
	return &http.Client{Transport: authenticated}, err
}

func (l *link) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &linkedConn{Conn: conn, unlink: context.AfterFunc(l.open, func() { _ = conn.Close() })}, nil
}

// linkedConn is closed with its link, if not before.
type linkedConn struct {
	net.Conn
	unlink func() bool
}

func (c *linkedConn) Close() error {
	c.unlink()
	return c.Conn.Close()
}

// resource is a kind of object, as the API's paths name it.
type resource struct {
	group  schema.GroupVersion
	plural string
}

var (
	leases         = resource{coordinationv1.SchemeGroupVersion, "leases"}
	endpointSlices = resource{discoveryv1.SchemeGroupVersion, "endpointslices"}
	ingresses      = resource{networkingv1.SchemeGroupVersion, "ingresses"}
	services       = resource{corev1.SchemeGroupVersion, "services"}
	secrets        = resource{corev1.SchemeGroupVersion, "secrets"}
	events         = resource{corev1.SchemeGroupVersion, "events"}
	policies       = resource{schema.GroupVersion(gatewayx.GroupVersion), ingress.PolicyResource}
)

// custom reports whether the resource exists only while its CRD does.
func (r resource) custom() bool { return r == policies }

// serves asks the API whether it has a resource of a named group. Any user may.
func (l *link) serves(ctx context.Context, r resource) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	text, err := l.clients[r.group].Get().MaxRetries(0).DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	var list metav1.APIResourceList
	err = cmp.Or(err, json.Unmarshal(text, &list))
	return slices.ContainsFunc(list.APIResources, func(served metav1.APIResource) bool { return served.Name == r.plural }), err
}

// request is tried once: a server that says to come back later is better left.
func (l *link) request(method string, r resource, namespace string) *rest.Request {
	return l.clients[r.group].Verb(method).Namespace(namespace).Resource(r.plural).MaxRetries(0)
}

// precondition is the metadata of a patch that is for one version of an object alone.
type precondition struct {
	ResourceVersion string `json:"resourceVersion"`
}

func mergePatch[T any](r *rest.Request, patch T) *rest.Request {
	text, _ := json.Marshal(patch) // the API's types always encode
	return r.SetHeader("Content-Type", string(types.MergePatchType)).Body(text)
}

// serversFault reports whether another server, or a new connection, might do better.
func serversFault(err error) bool {
	var answer apierrors.APIStatus
	if !errors.As(err, &answer) {
		return true
	}
	code := answer.Status().Code
	return code >= http.StatusInternalServerError || code == http.StatusTooManyRequests || code == http.StatusUnauthorized
}
