// Package objects makes the Ingresses, Services and EndpointSlices of tests and
// benchmarks, and writes them to a cluster.
package objects

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Class is that of every [Ingress].
const Class = "lbd"

// The path types.
const (
	Exact    = networkingv1.PathTypeExact
	Prefix   = networkingv1.PathTypePrefix
	Specific = networkingv1.PathTypeImplementationSpecific
)

// Annotations are those of ingress-nginx, without their prefix.
type Annotations map[string]string

// Path is one path of a host.
type Path struct {
	Host string
	Type networkingv1.PathType
	Path string
	// To is a Service as [Backend] takes it.
	To string
}

// Whole is every path of a host.
func Whole(host, to string) Path { return Path{host, Prefix, "/", to} }

// Backend takes "SERVICE:PORT", with a port's name or number, or "SERVICE" for port 80.
func Backend(to string) *networkingv1.IngressBackend {
	name, port, ok := strings.Cut(to, ":")
	if !ok {
		port = "80"
	}
	parsed := intstr.Parse(port)
	return &networkingv1.IngressBackend{Service: &networkingv1.IngressServiceBackend{
		Name: name, Port: networkingv1.ServiceBackendPort{Name: parsed.StrVal, Number: parsed.IntVal},
	}}
}

// Ingress has a rule for each run of paths with one host.
func Ingress(name string, annotations Annotations, paths ...Path) *networkingv1.Ingress {
	ingress := &networkingv1.Ingress{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}},
		Spec:       networkingv1.IngressSpec{IngressClassName: new(Class)},
	}
	for key, value := range annotations {
		ingress.Annotations["nginx.ingress.kubernetes.io/"+key] = value
	}
	var rule *networkingv1.HTTPIngressRuleValue
	for i, p := range paths {
		if i == 0 || p.Host != paths[i-1].Host {
			rule = &networkingv1.HTTPIngressRuleValue{}
			ingress.Spec.Rules = append(ingress.Spec.Rules,
				networkingv1.IngressRule{Host: p.Host, IngressRuleValue: networkingv1.IngressRuleValue{HTTP: rule}})
		}
		rule.Paths = append(rule.Paths, networkingv1.HTTPIngressPath{Path: p.Path, PathType: &p.Type, Backend: *Backend(p.To)})
	}
	return ingress
}

// Port is a Service's port, and the one at which its pods listen.
type Port struct {
	Name           string
	Number, Target int32
}

// Service is headless, so that it needs no address from the control plane's small range.
func Service(name string, ports ...Port) *corev1.Service {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone}}
	for _, p := range ports {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: p.Name, Port: p.Number, TargetPort: intstr.FromInt32(p.Target)})
	}
	return service
}

// Slice is the EndpointSlice that a controller would write for a Service.
func Slice(service string, ports []Port, endpoints ...discoveryv1.Endpoint) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: service + "-slice", Labels: map[string]string{discoveryv1.LabelServiceName: service}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints:   endpoints,
	}
	for _, p := range ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &p.Name, Port: &p.Target})
	}
	return slice
}

// Endpoint is a ready pod.
func Endpoint(pod, ip string) discoveryv1.Endpoint {
	return discoveryv1.Endpoint{
		Addresses:  []string{ip},
		TargetRef:  &corev1.ObjectReference{Kind: "Pod", Name: pod},
		Conditions: discoveryv1.EndpointConditions{Ready: new(true), Serving: new(true), Terminating: new(false)},
	}
}
