// Package ingress turns Kubernetes objects into routes, pools and certificates.
// It does no I/O and reads no clock. Whatever the objects hold, the L7 tier
// accepts the result, so a bad object costs only itself.
package ingress

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayx "sigs.k8s.io/gateway-api/apisx/v1alpha1"
)

// Objects is what the cluster holds, in any order, with no name twice in a list.
// An object must never change: its next version is another pointer.
type Objects struct {
	// Ingresses may be of any class.
	Ingresses      []*networkingv1.Ingress
	Services       []*corev1.Service
	EndpointSlices []*discoveryv1.EndpointSlice
	Secrets        []*corev1.Secret
	Policies       []*gatewayx.XBackendTrafficPolicy
}

// Kind is that of an object that can have a [Problem].
type Kind string

// The kinds.
const (
	KindIngress Kind = "Ingress"
	KindPolicy  Kind = "XBackendTrafficPolicy"
)

// PolicyResource is the plural name under which the API serves XBackendTrafficPolicies.
const PolicyResource = "xbackendtrafficpolicies"

// APIVersion returns the kind's group and version.
func (k Kind) APIVersion() string {
	if k == KindPolicy {
		return gatewayx.GroupVersion.String()
	}
	return networkingv1.SchemeGroupVersion.String()
}

// Ref names an object, and stays the same across its versions. The zero value names none.
type Ref struct {
	Kind      Kind      `json:"kind"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid,omitempty"`
}

func refTo(kind Kind, meta *metav1.ObjectMeta) Ref {
	return Ref{Kind: kind, Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID}
}

// String returns "namespace/name".
func (r Ref) String() string { return r.Namespace + "/" + r.Name }

func (r Ref) compare(o Ref) int {
	switch {
	case r.Kind != o.Kind:
		return cmp.Compare(r.Kind, o.Kind)
	case r.Namespace != o.Namespace:
		return cmp.Compare(r.Namespace, o.Namespace)
	}
	return cmp.Compare(r.Name, o.Name)
}

// key names an object of a known kind.
type key struct{ namespace, name string }

func (k key) String() string { return k.namespace + "/" + k.name }

// byKey indexes objects.
func byKey[T metav1.Object](objects []T) map[key]T {
	index := make(map[key]T, len(objects))
	for _, o := range objects {
		index[key{o.GetNamespace(), o.GetName()}] = o
	}
	return index
}
