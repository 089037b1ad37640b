package kube

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayx "sigs.k8s.io/gateway-api/apisx/v1alpha1"

	"github.com/lbd/lbd/internal/kube/ingress"
)

// These keep what package ingress reads. That saves memory, and makes a change to
// anything else, such as a status, no news. None keeps its argument, which may be
// part of a whole page.

func identityOf(o object) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: o.GetNamespace(), Name: o.GetName(), UID: o.GetUID(), CreationTimestamp: o.GetCreationTimestamp()}
}

func trimIngress(o *networkingv1.Ingress) *networkingv1.Ingress {
	kept := &networkingv1.Ingress{ObjectMeta: identityOf(o), Spec: o.Spec}
	for key, value := range o.Annotations {
		if ingress.ReadsAnnotation(key) {
			metav1.SetMetaDataAnnotation(&kept.ObjectMeta, key, value)
		}
	}
	return kept
}

func trimService(o *corev1.Service) *corev1.Service {
	return &corev1.Service{ObjectMeta: identityOf(o), Spec: corev1.ServiceSpec{Type: o.Spec.Type, Ports: o.Spec.Ports}}
}

func trimSlice(o *discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
	kept := &discoveryv1.EndpointSlice{
		ObjectMeta: identityOf(o), AddressType: o.AddressType, Ports: o.Ports,
		Endpoints: make([]discoveryv1.Endpoint, len(o.Endpoints)),
	}
	kept.Labels = map[string]string{discoveryv1.LabelServiceName: o.Labels[discoveryv1.LabelServiceName]}
	for i, e := range o.Endpoints {
		kept.Endpoints[i] = discoveryv1.Endpoint{Addresses: e.Addresses, Conditions: e.Conditions, Hostname: e.Hostname}
		if e.TargetRef != nil {
			kept.Endpoints[i].TargetRef = &corev1.ObjectReference{Name: e.TargetRef.Name}
		}
	}
	return kept
}

// trimSecret returns nil for one that cannot be a certificate.
func trimSecret(o *corev1.Secret) *corev1.Secret {
	certificate, hasCertificate := o.Data[corev1.TLSCertKey]
	key, hasKey := o.Data[corev1.TLSPrivateKeyKey]
	if !hasCertificate || !hasKey {
		return nil
	}
	return &corev1.Secret{
		ObjectMeta: identityOf(o), Type: o.Type,
		Data: map[string][]byte{corev1.TLSCertKey: certificate, corev1.TLSPrivateKeyKey: key},
	}
}

func trimPolicy(o *gatewayx.XBackendTrafficPolicy) *gatewayx.XBackendTrafficPolicy {
	return &gatewayx.XBackendTrafficPolicy{ObjectMeta: identityOf(o), Spec: o.Spec}
}
