package kube

import (
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	gatewayx "sigs.k8s.io/gateway-api/apisx/v1alpha1"

	"github.com/lbd/lbd/internal/model"
)

// PolicyResource is the plural name under which the API serves XBackendTrafficPolicies.
const PolicyResource = "xbackendtrafficpolicies"

// kind describes a kind of Kubernetes object that lbd reads or writes.
type kind struct {
	name model.Kind
	// plural is the kind's name in the API's paths and in RBAC rules.
	plural string
	group  schema.GroupVersion
	// install registers the Go types of the kind's group.
	install func(*runtime.Scheme) error
	// crd is set if the kind exists only while its CRD is installed.
	crd bool
	// clusterScoped is set if the kind's objects have no namespace.
	clusterScoped bool
	// metadataOnly is set if lbd asks for only the objects' metadata, and gets each as a [metav1.PartialObjectMetadata].
	metadataOnly bool
	// older lists the versions under which earlier releases of the CRD serve the kind, newest first. Their objects
	// decode into the types of the current version.
	older []string
}

var (
	leases         = builtIn("Lease", "leases", coordinationv1.SchemeGroupVersion, coordinationv1.AddToScheme)
	endpointSlices = builtIn("EndpointSlice", "endpointslices", discoveryv1.SchemeGroupVersion, discoveryv1.AddToScheme)
	ingresses      = builtIn(model.KindIngress, "ingresses", networkingv1.SchemeGroupVersion, networkingv1.AddToScheme)
	ingressClasses = builtIn("IngressClass", "ingressclasses", networkingv1.SchemeGroupVersion, networkingv1.AddToScheme)
	services       = core(model.KindService, "services")
	secrets        = core(model.KindSecret, "secrets")
	configMaps     = core(model.KindConfigMap, "configmaps")
	events         = core("Event", "events")
	namespaces     = clusterScoped(core("Namespace", "namespaces"))
	nodes          = clusterScoped(core("Node", "nodes"))
	crds           = &kind{
		name: "CustomResourceDefinition", plural: "customresourcedefinitions", group: schema.GroupVersion{Group: "apiextensions.k8s.io", Version: "v1"},
		install: metav1.AddMetaToScheme, clusterScoped: true, metadataOnly: true,
	}

	policies           = &kind{name: model.KindPolicy, plural: PolicyResource, group: schema.GroupVersion(gatewayx.GroupVersion), install: gatewayx.Install, crd: true}
	gatewayClasses     = clusterScoped(gatewayAPI(model.KindGatewayClass, "gatewayclasses"))
	gateways           = gatewayAPI(model.KindGateway, "gateways")
	listenerSets       = gatewayAPI(model.KindListenerSet, "listenersets")
	httpRoutes         = gatewayAPI(model.KindHTTPRoute, "httproutes")
	grpcRoutes         = gatewayAPI(model.KindGRPCRoute, "grpcroutes")
	tlsRoutes          = gatewayAPI(model.KindTLSRoute, "tlsroutes", "v1alpha3", "v1alpha2")
	tcpRoutes          = gatewayAPI(model.KindTCPRoute, "tcproutes", "v1alpha2")
	udpRoutes          = gatewayAPI(model.KindUDPRoute, "udproutes", "v1alpha2")
	referenceGrants    = gatewayAPI(model.KindReferenceGrant, "referencegrants", "v1beta1")
	backendTLSPolicies = gatewayAPI(model.KindBackendTLSPolicy, "backendtlspolicies", "v1alpha3")

	kinds = []*kind{
		leases, endpointSlices, ingresses, ingressClasses, services, secrets, configMaps, events, namespaces, nodes, crds, policies,
		gatewayClasses, gateways, listenerSets, httpRoutes, grpcRoutes, tlsRoutes, tcpRoutes, udpRoutes, referenceGrants, backendTLSPolicies,
	}
)

func builtIn(name model.Kind, plural string, group schema.GroupVersion, install func(*runtime.Scheme) error) *kind {
	return &kind{name: name, plural: plural, group: group, install: install}
}

func core(name model.Kind, plural string) *kind {
	return builtIn(name, plural, corev1.SchemeGroupVersion, corev1.AddToScheme)
}

func gatewayAPI(name model.Kind, plural string, older ...string) *kind {
	return &kind{name: name, plural: plural, group: schema.GroupVersion(gatewayv1.GroupVersion), install: gatewayv1.Install, crd: true, older: older}
}

func clusterScoped(k *kind) *kind {
	k.clusterScoped = true
	return k
}

// accept returns the Accept header for a list or a watch of the kind.
func (k *kind) accept(watch bool) string {
	const metadata = runtime.ContentTypeJSON + ";g=meta.k8s.io;v=v1;as=PartialObjectMetadata"
	switch {
	case !k.metadataOnly:
		return runtime.ContentTypeProtobuf + ", " + runtime.ContentTypeJSON
	case watch:
		return metadata
	}
	return metadata + "List"
}

// versions returns the group with each of the kind's versions, newest first.
func (k *kind) versions() []schema.GroupVersion {
	all := []schema.GroupVersion{k.group}
	for _, version := range k.older {
		all = append(all, schema.GroupVersion{Group: k.group.Group, Version: version})
	}
	return all
}

// apiVersionOf returns the group and version of one of the kinds, as an object reference has them.
func apiVersionOf(name model.Kind) string {
	for _, k := range kinds {
		if k.name == name {
			return k.group.String()
		}
	}
	return ""
}

// codecs returns codecs for the groups of these kinds alone. client-go's typed clientsets
// would link every API group into the binary.
var codecs = sync.OnceValue(func() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	for _, k := range kinds {
		utilruntime.Must(k.install(scheme))
		for _, older := range k.versions()[1:] {
			for _, name := range []string{string(k.name), string(k.name) + "List"} {
				empty, err := scheme.New(k.group.WithKind(name))
				utilruntime.Must(err)
				scheme.AddKnownTypeWithName(older.WithKind(name), empty)
			}
			metav1.AddToGroupVersion(scheme, older)
		}
	}
	return serializer.NewCodecFactory(scheme).WithoutConversion()
})
