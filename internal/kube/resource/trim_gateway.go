package resource

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/gateway-api/pkg/consts"
)

// versionOf is [IdentityOf] with the object's generation, which its conditions must name.
func versionOf(o metav1.Object) metav1.ObjectMeta {
	kept := IdentityOf(o)
	kept.Generation = o.GetGeneration()
	return kept
}

// TrimGatewayClass keeps a GatewayClass's spec.
func TrimGatewayClass(o *gatewayv1.GatewayClass) *gatewayv1.GatewayClass {
	return &gatewayv1.GatewayClass{ObjectMeta: versionOf(o), Spec: o.Spec}
}

// TrimGateway keeps a Gateway's spec, and the addresses in its status.
func TrimGateway(o *gatewayv1.Gateway) *gatewayv1.Gateway {
	return &gatewayv1.Gateway{ObjectMeta: versionOf(o), Spec: o.Spec, Status: gatewayv1.GatewayStatus{Addresses: o.Status.Addresses}}
}

// TrimListenerSet keeps a ListenerSet's spec.
func TrimListenerSet(o *gatewayv1.ListenerSet) *gatewayv1.ListenerSet {
	return &gatewayv1.ListenerSet{ObjectMeta: versionOf(o), Spec: o.Spec}
}

// TrimHTTPRoute keeps the route's spec.
func TrimHTTPRoute(o *gatewayv1.HTTPRoute) *gatewayv1.HTTPRoute {
	return &gatewayv1.HTTPRoute{ObjectMeta: versionOf(o), Spec: o.Spec}
}

// TrimGRPCRoute keeps the route's spec.
func TrimGRPCRoute(o *gatewayv1.GRPCRoute) *gatewayv1.GRPCRoute {
	return &gatewayv1.GRPCRoute{ObjectMeta: versionOf(o), Spec: o.Spec}
}

// TrimTLSRoute keeps the route's spec.
func TrimTLSRoute(o *gatewayv1.TLSRoute) *gatewayv1.TLSRoute {
	return &gatewayv1.TLSRoute{ObjectMeta: versionOf(o), Spec: o.Spec}
}

// TrimTCPRoute keeps the route's spec.
func TrimTCPRoute(o *gatewayv1.TCPRoute) *gatewayv1.TCPRoute {
	return &gatewayv1.TCPRoute{ObjectMeta: versionOf(o), Spec: o.Spec}
}

// TrimUDPRoute keeps the route's spec.
func TrimUDPRoute(o *gatewayv1.UDPRoute) *gatewayv1.UDPRoute {
	return &gatewayv1.UDPRoute{ObjectMeta: versionOf(o), Spec: o.Spec}
}

// TrimReferenceGrant keeps the grant's spec.
func TrimReferenceGrant(o *gatewayv1.ReferenceGrant) *gatewayv1.ReferenceGrant {
	return &gatewayv1.ReferenceGrant{ObjectMeta: versionOf(o), Spec: o.Spec}
}

// TrimBackendTLSPolicy keeps the policy's spec.
func TrimBackendTLSPolicy(o *gatewayv1.BackendTLSPolicy) *gatewayv1.BackendTLSPolicy {
	return &gatewayv1.BackendTLSPolicy{ObjectMeta: versionOf(o), Spec: o.Spec}
}

// TrimNamespace keeps a Namespace's labels.
func TrimNamespace(o *corev1.Namespace) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: o.Name, Labels: o.Labels}}
}

// TrimCRD keeps the version of one of Gateway API's CRDs. It returns nil for any other CRD.
func TrimCRD(o *metav1.PartialObjectMetadata) *metav1.PartialObjectMetadata {
	if _, group, _ := strings.Cut(o.Name, "."); group != gatewayv1.GroupName {
		return nil
	}
	version := map[string]string{consts.BundleVersionAnnotation: o.Annotations[consts.BundleVersionAnnotation]}
	return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: o.Name, Annotations: version}}
}
