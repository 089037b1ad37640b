package ingress

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l7"
)

// feature is a group of ingress-nginx's annotations that lbd implements together. Each is in a file named feature_NAME.go.
type feature struct {
	// annotations holds their names, without the prefix.
	annotations []string
	// settings holds the keys of ingress-nginx's ConfigMap that the feature takes from the class. A key that is
	// also an annotation is that annotation's default.
	settings []string
	// read parses the annotations and settings for an Ingress that is not a canary, and records their problems in that
	// Ingress. It returns nil if the Ingress's routes need no change.
	read func(in *parsedIngress, a annotations) routeChange
}

// routeChange applies a feature to one route. It runs in every translation, so costly work belongs in [feature.read].
type routeChange func(r *routeBuilder)

// features lists the features in the order in which nginx applies them to a request. A route's filters get the same order.
var features = []feature{
	// These features change settings, and add no filter.

	backendProtocolFeature,
	passthroughFeature,
	proxySSLFeature,
	handshakeFeature,
	hstsFeature,

	retryFeature,

	affinityFeature,

	externalNameFeature,

	defaultClassFeature,

	publishFeature,

	timeoutsFeature,

	accessLogFeature,

	hostsFeature,

	// nginx checks a body's length before all else.

	bodyFeature,

	// These features run before the guards, and may answer the request.

	clientHeadersFeature,

	corsFeature,

	redirectFeature,

	sslRedirectFeature,

	// These features limit or refuse clients.

	// nginx checks a client certificate before it redirects. lbd checks it after the redirects, or else a cleartext
	// request would get 403 and not its redirect to HTTPS.
	clientAuthFeature,

	rateLimitFeature,

	bandwidthFeature,

	accessFeature,

	// These features change the request or the response.

	mirrorFeature,

	proxyHeadersFeature,

	rewriteFeature,

	responseRewriteFeature,

	customHeadersFeature,

	// This feature decides what becomes of a failed request. It comes last because it needs the backend protocol that
	// the earlier features have chosen.

	errorsFeature,
}

func isImplemented(name string) bool {
	return name == "canary" || slices.Contains(canaryRules, name) ||
		slices.ContainsFunc(features, func(f feature) bool { return slices.Contains(f.annotations, name) })
}

// routeBuilder is a route that the features of its Ingress are being applied to.
type routeBuilder struct {
	*model.Route
	*winner
	table *tableBuilder
	// protocol is what the route's pods speak.
	protocol backendProtocol
	// backendTLS overrides the protocol's default TLS settings. It is nil if the defaults apply.
	backendTLS *backendTLS
	// refusal is the text of the 503 that the route answers with. It is empty if the route is served.
	refusal string
}

func (r *routeBuilder) add(filter l7.Filter) { r.Filters = append(r.Filters, filter) }

// secret returns a Secret, or nil if there is none, and records that the route table refers to it.
func (r *routeBuilder) secret(k key) *corev1.Secret {
	r.table.referenced[model.Origin{Kind: model.KindSecret, Namespace: k.namespace, Name: k.name}] = true
	return r.table.tls.secrets.Secrets[k.object()]
}

// failClosed makes the route answer 503 because a guard cannot be set up. public is the text of the response. Any client
// can read that text, so it must name no object. cause and fix go into the Ingress's Kubernetes Event.
func (r *routeBuilder) failClosed(reason model.Reason, public, cause, fix string) {
	r.refuse(public, model.Problem{Reason: reason, Cause: cause, Fix: fix})
}

// failClosedOn is [routeBuilder.failClosed] for a cause that lies in the Secret or the ConfigMap that an annotation names.
func (r *routeBuilder) failClosedOn(kind model.Kind, public, cause, fix string) {
	r.refuse(public, model.Problem{Reason: model.InvalidAnnotation, Cause: cause, Fix: fix, About: kind})
}

func (r *routeBuilder) refuse(public string, p model.Problem) {
	r.refusal = notServed + public
	p.Object, p.Cause = r.main.ref, p.Cause+", so the paths of this Ingress answer 503"
	r.table.problems.Append(p)
}
