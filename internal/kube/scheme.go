package kube

import (
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/lbd/lbd/internal/kube/ingress"
)

// newCodecs knows only the groups that lbd reads. The typed clientsets would
// link in every group that there is.
func newCodecs() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	utilruntime.Must(coordinationv1.AddToScheme(scheme))
	utilruntime.Must(discoveryv1.AddToScheme(scheme))
	utilruntime.Must(corev1.AddToScheme(scheme))
	utilruntime.Must(networkingv1.AddToScheme(scheme))
	scheme.AddKnownTypeWithName(policies.group.WithKind(string(ingress.KindPolicy)), &ingress.Policy{})
	scheme.AddKnownTypeWithName(policies.group.WithKind(string(ingress.KindPolicy)+"List"), &ingress.PolicyList{})
	metav1.AddToGroupVersion(scheme, policies.group)
	return serializer.NewCodecFactory(scheme).WithoutConversion()
}
