package service

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lbd/lbd/internal/kube/endpoint"
	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
)

// readProxyProtocol reads which PROXY header the pods expect. If that cannot be told, the TCP ports refuse their clients:
// a pod that got no header from lbd would believe one that a client had written.
func (lb *loadBalancer) readProxyProtocol() {
	text := strings.TrimSpace(lb.Annotations[resource.ProxyProtocolAnnotation])
	switch version := l4.ProxyProtocol(strings.ToLower(text)); version {
	case "", l4.NoProxyProtocol, l4.ProxyProtocolV1, l4.ProxyProtocolV2:
		lb.proxyProtocol = version
	default:
		lb.tcpClosed = true
		lb.faults = append(lb.faults, fault{
			InvalidProxyProtocol, fmt.Sprintf("the annotation %s is %s, so the TCP ports refuse their clients", resource.ProxyProtocolAnnotation, resource.Quote(text)),
			"write v1, v2 or none",
		})
	}
}

// checkClientAddress returns a fault if the Service asks for its pods to see their clients' addresses, and some will not.
// With the value none, the annotation says that they need not.
func (lb *loadBalancer) checkClientAddress() fault {
	const cause = "externalTrafficPolicy is Local, but the pods see lbd's address and not the client's"
	switch {
	case lb.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal, lb.proxyProtocol == l4.NoProxyProtocol:
		return fault{}
	case lb.hasPort(corev1.ProtocolUDP) && (lb.proxyProtocol != "" || !lb.hasPort(corev1.ProtocolTCP)):
		return fault{model.ClientAddressLost, cause + " on the UDP ports", "set the policy to Cluster if they do not need it, since lbd cannot pass it on over UDP"}
	case lb.proxyProtocol == "":
		return fault{model.ClientAddressLost, cause, fmt.Sprintf(
			"have them accept the PROXY protocol and set the annotation %s to v2, or set it to none if they do not need the address", resource.ProxyProtocolAnnotation)}
	}
	return fault{}
}

func (lb *loadBalancer) hasPort(protocol corev1.Protocol) bool {
	return slices.ContainsFunc(lb.Spec.Ports, func(port corev1.ServicePort) bool { return endpoint.ProtocolOf(&port) == protocol })
}
