// Package resource holds what the translators of Ingresses, Gateways and Services share: the cluster's objects that they
// read, and the form of their results. It does no I/O.
package resource

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	gatewayx "sigs.k8s.io/gateway-api/apisx/v1alpha1"

	"github.com/lbd/lbd/internal/model"
)

// Set holds the cluster's objects in any order, with no name twice in a list. An object is never changed in place:
// its next version is another pointer. A Set is saved in stateDir as JSON.
type Set struct {
	// Ingresses may be of any class.
	Ingresses      []*networkingv1.Ingress      `json:"ingresses"`
	IngressClasses []*networkingv1.IngressClass `json:"ingressClasses"`
	Services       []*corev1.Service            `json:"services"`
	EndpointSlices []*discoveryv1.EndpointSlice `json:"endpointSlices"`
	Secrets        []*corev1.Secret             `json:"secrets"`
	// ConfigMaps holds only the ConfigMaps that other objects name.
	ConfigMaps []*corev1.ConfigMap               `json:"configMaps"`
	Policies   []*gatewayx.XBackendTrafficPolicy `json:"policies"`

	// These kinds are read for Gateway API. Their objects may belong to any controller.
	GatewayClasses     []*gatewayv1.GatewayClass     `json:"gatewayClasses"`
	Gateways           []*gatewayv1.Gateway          `json:"gateways"`
	ListenerSets       []*gatewayv1.ListenerSet      `json:"listenerSets"`
	HTTPRoutes         []*gatewayv1.HTTPRoute        `json:"httpRoutes"`
	GRPCRoutes         []*gatewayv1.GRPCRoute        `json:"grpcRoutes"`
	TLSRoutes          []*gatewayv1.TLSRoute         `json:"tlsRoutes"`
	TCPRoutes          []*gatewayv1.TCPRoute         `json:"tcpRoutes"`
	UDPRoutes          []*gatewayv1.UDPRoute         `json:"udpRoutes"`
	ReferenceGrants    []*gatewayv1.ReferenceGrant   `json:"referenceGrants"`
	BackendTLSPolicies []*gatewayv1.BackendTLSPolicy `json:"backendTLSPolicies"`
	Namespaces         []*corev1.Namespace           `json:"namespaces"`
	// CRDs holds Gateway API's own definitions. They matter only to a status, and so are not saved.
	CRDs []*metav1.PartialObjectMetadata `json:"-"`

	// Nodes is read only where LoadBalancer Services are reached by their node ports.
	Nodes []*corev1.Node `json:"nodes"`
}

// Same reports, in constant time, whether both hold the very same slices. Package kube
// returns a new slice for a kind only when one of its objects has changed.
func (s Set) Same(o Set) bool {
	return Same(s.Ingresses, o.Ingresses) && Same(s.IngressClasses, o.IngressClasses) &&
		Same(s.Services, o.Services) && Same(s.EndpointSlices, o.EndpointSlices) &&
		Same(s.Secrets, o.Secrets) && Same(s.ConfigMaps, o.ConfigMaps) && Same(s.Policies, o.Policies) &&
		Same(s.GatewayClasses, o.GatewayClasses) && Same(s.Gateways, o.Gateways) && Same(s.ListenerSets, o.ListenerSets) &&
		Same(s.HTTPRoutes, o.HTTPRoutes) && Same(s.GRPCRoutes, o.GRPCRoutes) && Same(s.TLSRoutes, o.TLSRoutes) &&
		Same(s.TCPRoutes, o.TCPRoutes) && Same(s.UDPRoutes, o.UDPRoutes) && Same(s.ReferenceGrants, o.ReferenceGrants) &&
		Same(s.BackendTLSPolicies, o.BackendTLSPolicies) && Same(s.Namespaces, o.Namespaces) && Same(s.CRDs, o.CRDs) && Same(s.Nodes, o.Nodes)
}

// SameUsing is like [Set.Same], but passes over the Services that are not among the used objects, and their EndpointSlices.
func (s Set) SameUsing(o Set, used map[model.Origin]bool) bool {
	isUsed := func(namespace, service string) bool {
		return used[model.Origin{Kind: model.KindService, Namespace: namespace, Name: service}]
	}
	rest := o
	rest.Services, rest.EndpointSlices = s.Services, s.EndpointSlices
	return s.Same(rest) &&
		sameAmong(s.Services, o.Services, func(o *corev1.Service) bool { return isUsed(o.Namespace, o.Name) }) &&
		sameAmong(s.EndpointSlices, o.EndpointSlices, func(o *discoveryv1.EndpointSlice) bool {
			return isUsed(o.Namespace, o.Labels[discoveryv1.LabelServiceName])
		})
}

// sameAmong reports whether the objects that count are the same in both lists, and in the same order.
func sameAmong[T any](a, b []*T, counts func(*T) bool) bool {
	among := func(all []*T) []*T {
		return slices.DeleteFunc(slices.Clone(all), func(o *T) bool { return !counts(o) })
	}
	return Same(a, b) || slices.Equal(among(a), among(b))
}

// Len returns the number of objects.
func (s Set) Len() int {
	return len(s.Ingresses) + len(s.IngressClasses) + len(s.Services) + len(s.EndpointSlices) + len(s.Secrets) + len(s.ConfigMaps) +
		len(s.Policies) + len(s.GatewayClasses) + len(s.Gateways) + len(s.ListenerSets) + len(s.HTTPRoutes) + len(s.GRPCRoutes) +
		len(s.TLSRoutes) + len(s.TCPRoutes) + len(s.UDPRoutes) + len(s.ReferenceGrants) + len(s.BackendTLSPolicies) +
		len(s.Namespaces) + len(s.CRDs) + len(s.Nodes)
}

// Same reports whether a and b are the very same slice.
func Same[T any](a, b []T) bool { return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0]) }

// Key names an object of a known kind.
type Key = types.NamespacedName

// KeyOf returns an object's namespace and name.
func KeyOf(o metav1.Object) Key { return Key{Namespace: o.GetNamespace(), Name: o.GetName()} }

// ByKey indexes objects by namespace and name.
func ByKey[T metav1.Object](objects []T) map[Key]T {
	index := make(map[Key]T, len(objects))
	for _, o := range objects {
		index[KeyOf(o)] = o
	}
	return index
}

// OriginOf returns the origin of the parts of a model that come from an object.
func OriginOf(kind model.Kind, o metav1.Object) model.Origin {
	return model.Origin{Kind: kind, Namespace: o.GetNamespace(), Name: o.GetName(), UID: string(o.GetUID())}
}

// CompareAge puts the older object first, which is the one that wins a conflict. Namespace and name break a tie.
func CompareAge(a, b metav1.Object) int {
	if order := a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
}

// CompareOrigins orders objects by kind, namespace and name.
func CompareOrigins(a, b model.Origin) int {
	switch {
	case a.Kind != b.Kind:
		return cmp.Compare(a.Kind, b.Kind)
	case a.Namespace != b.Namespace:
		return cmp.Compare(a.Namespace, b.Namespace)
	}
	return cmp.Compare(a.Name, b.Name)
}
