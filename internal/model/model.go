// Package model describes what lbd is to serve: services with their listen addresses, routes,
// pools and certificates. It is plain data. Each source, such as the config file or the
// cluster's Ingresses, produces a [Model], and package reconcile merges them.
package model

// Model is what one source asks lbd to serve. It must not be changed once the reconciler has it. If a source passes the same
// pointer again for a pool, a route table or the whole model, the reconciler treats that part as unchanged and skips it.
type Model struct {
	Services []Service
	Pools    []*Pool
	// RouteTables holds the routes that services take from the cluster, by [Service.TableName].
	RouteTables map[string]*RouteTable
	// Problems lists what is wrong with the source's objects.
	Problems []Problem
}

// Kind is the kind of a Kubernetes object.
type Kind string

// The kinds that an [Origin] can have.
const (
	KindIngress   Kind = "Ingress"
	KindService   Kind = "Service"
	KindSecret    Kind = "Secret"
	KindConfigMap Kind = "ConfigMap"
	KindPolicy    Kind = "XBackendTrafficPolicy"

	KindGatewayClass     Kind = "GatewayClass"
	KindGateway          Kind = "Gateway"
	KindListenerSet      Kind = "ListenerSet"
	KindHTTPRoute        Kind = "HTTPRoute"
	KindGRPCRoute        Kind = "GRPCRoute"
	KindTLSRoute         Kind = "TLSRoute"
	KindTCPRoute         Kind = "TCPRoute"
	KindUDPRoute         Kind = "UDPRoute"
	KindBackendTLSPolicy Kind = "BackendTLSPolicy"
	KindReferenceGrant   Kind = "ReferenceGrant"
)

// Origin names the Kubernetes object that a part of a model comes from, and stays the same
// across that object's versions. The zero value stands for the config file.
type Origin struct {
	Kind            Kind
	Namespace, Name string
	UID             string
}

// IsFile reports whether the origin is the config file.
func (o Origin) IsFile() bool { return o == Origin{} }

// String returns "namespace/name". The namespace is empty for a kind that has none.
func (o Origin) String() string { return o.Namespace + "/" + o.Name }

// Problem is something wrong with an object, which lbd reports in a Warning Event and in
// `lbd status`. It is comparable, and stays the same while its cause does.
type Problem struct {
	Object Origin
	Reason Reason
	// Cause says what is wrong, and Fix what to do about it. Each is a clause, with no capital and no full stop.
	Cause, Fix string
	// About is the kind of another object that the cause lies in, such as a Secret that Object names. It may be empty.
	About Kind
	// Differs marks an [IgnoredAnnotation] that would change the outcome of a request in ingress-nginx.
	Differs bool
	// Service names the service that is not in force as its object asks, if that is the problem. No translator sets it.
	Service string
}

// Message returns the cause and the fix as one text, for an Event or the log.
func (p Problem) Message() string { return p.Cause + "; " + p.Fix }

// ChangesNothing reports whether the problem is only an ignored annotation that would not change the outcome of a request
// in ingress-nginx either.
func (p Problem) ChangesNothing() bool { return p.Reason == IgnoredAnnotation && !p.Differs }

// Reason is the reason of a [Problem]'s Event.
type Reason string

// The reasons.
const (
	UnsupportedAnnotation Reason = "UnsupportedAnnotation"
	InvalidAnnotation     Reason = "InvalidAnnotation"
	IgnoredAnnotation     Reason = "IgnoredAnnotation"
	InvalidRule           Reason = "InvalidRule"
	InvalidBackend        Reason = "InvalidBackend"
	InvalidCertificate    Reason = "InvalidCertificate"
	Conflict              Reason = "Conflict"
	Refused               Reason = "Refused"
	PortClosed            Reason = "PortClosed"
	ClientAddressLost     Reason = "ClientAddressLost"
	OrphanCanary          Reason = "OrphanCanary"
	InvalidPolicy         Reason = "InvalidPolicy"
)
