package service

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lbd/lbd/internal/model"
)

// The types of a Service's conditions.
const (
	// Programmed says whether lbd serves the Service as it is written.
	Programmed = "lbd/Programmed"
	// ClientAddressPreserved is present, and false, while the pods do not see their clients' addresses although the Service asks for that.
	ClientAddressPreserved = "lbd/ClientAddressPreserved"
)

// These are the reasons of a false [Programmed] condition, besides each [model.AddressFailure].
const (
	Pending              model.Reason = "Pending"
	InvalidAddress       model.Reason = "InvalidAddress"
	InvalidSourceRange   model.Reason = "InvalidSourceRange"
	InvalidProxyProtocol model.Reason = "InvalidProxyProtocol"
	UnsupportedProtocol  model.Reason = "UnsupportedProtocol"
	TooManyPorts         model.Reason = "TooManyPorts"
	NoNodePort           model.Reason = "NoNodePort"
)

// fault is something that keeps a Service from being served as it is written. See [model.Problem].
type fault struct {
	reason     model.Reason
	cause, fix string
}

// status returns the Service's status. Its condition tells of the first fault.
func (lb *loadBalancer) status(assigned model.Assignment, ports []corev1.PortStatus, faults []fault) *corev1.ServiceStatus {
	if !slices.ContainsFunc(ports, func(p corev1.PortStatus) bool { return p.Error != nil }) {
		ports = nil
	}
	status := &corev1.ServiceStatus{}
	for _, addr := range assigned.Addresses {
		// Under the mode VIP, kube-proxy would take the address's traffic on every node, and under IPVS it would
		// also put the address there, so that lbd could neither add nor announce it.
		status.LoadBalancer.Ingress = append(status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: addr.String(), IPMode: new(corev1.LoadBalancerIPModeProxy), Ports: ports})
	}
	condition := metav1.Condition{Type: Programmed, Status: metav1.ConditionTrue, Reason: "Programmed", Message: "lbd serves every port", ObservedGeneration: lb.Generation}
	if len(faults) > 0 {
		condition = lb.falseCondition(Programmed, faults[0])
	} else if len(assigned.Addresses) == 0 {
		condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, string(Pending), "lbd is claiming an address"
	}
	status.Conditions = []metav1.Condition{condition}
	return status
}

func (lb *loadBalancer) falseCondition(conditionType string, f fault) metav1.Condition {
	return metav1.Condition{Type: conditionType, Status: metav1.ConditionFalse, Reason: string(f.reason), Message: f.cause + "; " + f.fix, ObservedGeneration: lb.Generation}
}
