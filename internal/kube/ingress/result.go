package ingress

import (
	"crypto/tls"
	"strings"

	"github.com/lbd/lbd/internal/endpoint"
	"github.com/lbd/lbd/pkg/l7"
)

// Result is what the objects add up to. Nothing in it may be changed. From one
// call of [Translator.Translate] to the next, the Result, each Class, each Pool
// and each tls.Certificate is the same pointer unless its content differs.
type Result struct {
	// Classes has an entry for each class that was asked for.
	Classes map[string]*Class
	// Pools holds those that any route names, in the order of their names.
	Pools []*Pool
	// Problems holds each once, in the order of their objects.
	Problems []Problem
}

// Class is what the Ingresses of one class add up to.
type Class struct {
	// Routes is in the order in which they are to be tried.
	Routes []Route
	// Certificates is keyed by host, as in "a.example.com" or "*.example.com".
	// Each has its Leaf.
	Certificates map[string]*tls.Certificate
	// Ingresses holds all of the class, served or not, in the order of their names.
	Ingresses []Ref
	// Unserved holds those of them that a problem keeps from serving anything, in the same order.
	Unserved []Ref
}

// Certificate returns the one for a client's server name, or nil.
func (c *Class) Certificate(serverName string) *tls.Certificate {
	name := strings.ToLower(strings.TrimSuffix(serverName, "."))
	if certificate := c.Certificates[name]; certificate != nil {
		return certificate
	}
	return c.Certificates[wildcardOver(name)]
}

// wildcardOver returns the wildcard that matches a host, or else no valid host.
func wildcardOver(host string) string {
	_, parent, _ := strings.Cut(host, ".")
	return "*." + parent
}

// Route is a route and where it came from.
type Route struct {
	// Route names its Pool, is Unavailable, or both. Its Name is like "ingress:shop/web:example.com/api/*".
	// No file can give that: a name there has no slash, or begins with a host.
	l7.Route
	Ingress Ref
	// CanaryIngress is zero without a Canary.
	CanaryIngress Ref
}

// Protocol is a value of the backend-protocol annotation.
type Protocol string

// The protocols.
const (
	HTTP  Protocol = "HTTP"
	HTTPS Protocol = "HTTPS"
	GRPC  Protocol = "GRPC"
	GRPCS Protocol = "GRPCS"
)

// L7 returns what [l7.Pool.Protocol] is to be.
func (p Protocol) L7() l7.Protocol {
	if p == GRPC || p == GRPCS {
		return l7.H2
	}
	return l7.HTTP1
}

// TLS returns what [l7.Pool.TLS] is to be.
func (p Protocol) TLS() *tls.Config {
	if p == HTTPS || p == GRPCS {
		return unverified
	}
	return nil
}

// unverified is how ingress-nginx reaches a pod: an Ingress names no CA to check it by.
var unverified = &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: true}

// Pool is one port of a Service, spoken to in one protocol.
type Pool struct {
	// Name is like "shop/web:80", or "shop/web:443+https" unless the Protocol is
	// HTTP. No pool in a file has a slash.
	Name string
	// Port is the Service's number for it, or what the Ingress says if it has no such port.
	Namespace, Service, Port string
	Protocol                 Protocol
	// Endpoints is in the order of the addresses, and has each once.
	Endpoints []endpoint.Endpoint
	// Budget is the default unless Policy is set.
	Budget l7.RetryBudget
	Policy Ref
}

// Problem is the content of a Warning Event. It is comparable, and stays the same
// while its cause does.
type Problem struct {
	Object Ref
	Reason Reason
	// Message names the cause and the next step, in at most 1,024 bytes.
	Message string
}

// Reason is an Event's.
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
	OrphanCanary          Reason = "OrphanCanary"
	InvalidPolicy         Reason = "InvalidPolicy"
)
