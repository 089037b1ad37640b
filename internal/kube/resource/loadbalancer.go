package resource

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AddressAnnotations lists the annotations by which a Service asks for addresses, in the order in which they are looked for.
// The first is lbd's own, and the others are those of MetalLB, Cilium and kube-vip.
var AddressAnnotations = []string{
	"lbd/addresses",
	"metallb.io/loadBalancerIPs", "metallb.universe.tf/loadBalancerIPs",
	"lbipam.cilium.io/ips", "io.cilium/lb-ipam-ips",
	"kube-vip.io/loadbalancerIPs",
}

// SharingAnnotations is like [AddressAnnotations] for the key under which Services agree to share an address.
var SharingAnnotations = []string{
	"lbd/sharing-key",
	"metallb.io/allow-shared-ip", "metallb.universe.tf/allow-shared-ip",
	"lbipam.cilium.io/sharing-key", "io.cilium/lb-ipam-sharing-key",
}

// ProxyProtocolAnnotation asks for a PROXY header on the TCP connections to a Service's pods.
const ProxyProtocolAnnotation = "lbd/proxy-protocol"

// AutoscalerTaint marks a node that the cluster autoscaler is about to delete.
const AutoscalerTaint = "ToBeDeletedByClusterAutoscaler"

// keepLoadBalancer adds to a trimmed Service what o says of its load balancer.
func keepLoadBalancer(kept, o *corev1.Service) {
	if o.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return
	}
	kept.Generation = o.Generation
	for _, name := range slices.Concat([]string{corev1.AnnotationLoadBalancerSourceRangesKey, ProxyProtocolAnnotation}, AddressAnnotations, SharingAnnotations) {
		if value, has := o.Annotations[name]; has {
			metav1.SetMetaDataAnnotation(&kept.ObjectMeta, name, value)
		}
	}
	to, from := &kept.Spec, &o.Spec
	to.LoadBalancerClass, to.LoadBalancerIP, to.LoadBalancerSourceRanges = from.LoadBalancerClass, from.LoadBalancerIP, from.LoadBalancerSourceRanges
	to.IPFamilies, to.IPFamilyPolicy = from.IPFamilies, from.IPFamilyPolicy
	to.SessionAffinity, to.ExternalTrafficPolicy = from.SessionAffinity, from.ExternalTrafficPolicy
}

// TrimNode keeps a Node's addresses, and what says whether it may get a load balancer's traffic. It keeps none of the
// times that a kubelet keeps renewing.
func TrimNode(o *corev1.Node) *corev1.Node {
	kept := &corev1.Node{ObjectMeta: IdentityOf(o), Status: corev1.NodeStatus{Addresses: o.Status.Addresses}}
	kept.DeletionTimestamp = o.DeletionTimestamp
	if value, has := o.Labels[corev1.LabelNodeExcludeBalancers]; has {
		kept.Labels = map[string]string{corev1.LabelNodeExcludeBalancers: value}
	}
	for _, taint := range o.Spec.Taints {
		if taint.Key == AutoscalerTaint {
			kept.Spec.Taints = []corev1.Taint{{Key: taint.Key}}
		}
	}
	for _, c := range o.Status.Conditions {
		if c.Type == corev1.NodeReady {
			kept.Status.Conditions = []corev1.NodeCondition{{Type: c.Type, Status: c.Status}}
		}
	}
	return kept
}
