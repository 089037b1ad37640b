package gateway

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/model"
)

// backendTLSCache holds the BackendTLSPolicies of one translation, and what is costly to make from them.
type backendTLSCache struct {
	// byService holds the policies that name each Service, oldest first, and winners the oldest for each target.
	byService map[resource.Key][]*tlsPolicy
	winners   map[policyTarget]*tlsPolicy
	roots     resource.Cache[resource.Key, *x509.CertPool]
	configs   resource.Cache[backendTLSKey, *backendTLS]
}

// policyTarget is a Service's port by its name, or the whole Service if port is empty.
type policyTarget struct {
	service resource.Key
	port    string
}

// tlsPolicy is a BackendTLSPolicy. Its other fields are set by [translation.readTLSPolicy], once a route needs it.
type tlsPolicy struct {
	*gatewayv1.BackendTLSPolicy
	read, usable bool
	// roots is nil for the system's CAs.
	roots *x509.CertPool
	// names is the hostname and the subjectAltNames as text.
	names  string
	faults faults
}

// clientCertificate is what a Gateway shows to its backends. It is zero if the Gateway names none.
type clientCertificate struct {
	secret      model.Origin
	certificate *tls.Certificate
	invalid     bool
}

type backendTLSKey struct {
	names  string
	roots  *x509.CertPool
	client clientCertificate
}

// backendTLS holds a pool's TLS settings. id is part of the pool's name, so that pools which check other names or show
// another Secret share no connection. The L7 tier itself renews connections when the CAs or the certificate change.
type backendTLS struct {
	config *tls.Config
	id     string
}

// equal reports whether both check a pod in the same way, and show it the same Secret. The zero value stands for cleartext.
func (b *backendTLS) equal(other *backendTLS) bool {
	return b.id == other.id && (b.config == other.config || b.config.RootCAs.Equal(other.config.RootCAs))
}

func (c *backendTLSCache) next(objects resource.Set) {
	c.roots.Next()
	c.configs.Next()
	c.byService, c.winners = map[resource.Key][]*tlsPolicy{}, map[policyTarget]*tlsPolicy{}
	byAge := func(a, b *gatewayv1.BackendTLSPolicy) int { return resource.CompareAge(a, b) }
	for _, object := range slices.SortedFunc(slices.Values(objects.BackendTLSPolicies), byAge) {
		policy := &tlsPolicy{BackendTLSPolicy: object}
		for target := range policy.targets {
			c.winners[target] = cmp.Or(c.winners[target], policy)
			if all := c.byService[target.service]; len(all) == 0 || all[len(all)-1] != policy {
				c.byService[target.service] = append(all, policy)
			}
		}
	}
}

// targets yields the policy's targets that are Services.
func (p *tlsPolicy) targets(yield func(policyTarget) bool) {
	for _, ref := range p.Spec.TargetRefs {
		target := policyTarget{resource.Key{Namespace: p.Namespace, Name: string(ref.Name)}, string(ptr.Deref(ref.SectionName, ""))}
		if ref.Group == "" && ref.Kind == "Service" && !yield(target) {
			return
		}
	}
}

// policyFor returns the policy in force for a port, or nil. An invalid policy stays in force, so that its port fails closed.
func (c *backendTLSCache) policyFor(service resource.Key, port *corev1.ServicePort) *tlsPolicy {
	return cmp.Or(c.winners[policyTarget{service, port.Name}], c.winners[policyTarget{service: service}])
}

// readTLSPolicy finds a policy's CAs and its faults, unless it has done so in this translation.
func (t *translation) readTLSPolicy(p *tlsPolicy) {
	if p.read {
		return
	}
	v := &p.Spec.Validation
	p.read, p.names = true, fmt.Sprintf("%q %q", v.Hostname, v.SubjectAltNames)
	invalid := func(cause, fix string) {
		p.faults.add(newFault(gatewayv1.PolicyConditionAccepted, gatewayv1.PolicyReasonInvalid, cause+", so requests to its Service fail", fix))
	}
	switch wellKnown := ptr.Deref(v.WellKnownCACertificates, ""); {
	case v.Hostname == "":
		invalid("the policy has no hostname", "give the name in the pods' certificates")
	case (wellKnown == "") == (len(v.CACertificateRefs) == 0):
		invalid("the policy has both or neither of caCertificateRefs and wellKnownCACertificates", "give one of them")
	case wellKnown == "":
		p.roots = t.policyRoots(p)
		p.usable = p.roots != nil
	case wellKnown != gatewayv1.WellKnownCACertificatesSystem:
		invalid("lbd does not know the wellKnownCACertificates "+resource.Quote(string(wellKnown)), "write System, or give caCertificateRefs")
	default:
		p.usable = true
	}
}

// policyRoots returns the CAs of a policy's valid references, or nil if there are none, and adds the faults of the others.
func (t *translation) policyRoots(p *tlsPolicy) *x509.CertPool {
	var refs []gatewayv1.ObjectReference
	for _, ref := range p.Spec.Validation.CACertificateRefs {
		refs = append(refs, gatewayv1.ObjectReference{Group: ref.Group, Kind: ref.Kind, Name: ref.Name})
	}
	bundles, found := t.caBundles(resource.OriginOf(model.KindBackendTLSPolicy, p), refs, string(gatewayv1.BackendTLSPolicyReasonInvalidKind))
	p.faults = append(p.faults, found...)
	if len(bundles) == 0 {
		p.faults.add(newFault(gatewayv1.PolicyConditionAccepted, gatewayv1.BackendTLSPolicyReasonNoValidCACertificate,
			"the policy has no valid CA, so requests to its Service fail", "correct its caCertificateRefs"))
		return nil
	}
	return t.backends.tls.roots.Get(resource.KeyOf(p), func() *x509.CertPool { return certPoolOf(bundles) }, bundles...)
}

// readBackendTLS reads the client certificate that a Gateway shows to backends, and adds its faults.
func (t *translation) readBackendTLS(g *gateway) {
	if g.Spec.TLS == nil || g.Spec.TLS.Backend == nil || g.Spec.TLS.Backend.ClientCertificateRef == nil {
		return
	}
	pair, f := t.keyPair(g.origin, *g.Spec.TLS.Backend.ClientCertificateRef, string(gatewayv1.GatewayReasonInvalidClientCertificateRef))
	if g.client = (clientCertificate{secret: pair.Origin, certificate: pair.Certificate, invalid: f != nil}); f != nil {
		g.faults.add(newFault(f.condition, f.reason, f.cause+", so requests to backends with a BackendTLSPolicy fail", f.fix).causedBy(f.about))
	}
}

// reasonInvalidBackendTLS is lbd's own reason for a backend whose BackendTLSPolicy it cannot follow.
const reasonInvalidBackendTLS gatewayv1.RouteConditionReason = "InvalidBackendTLS"

// checkTLSPolicy returns the fault of a route's backend if its policy, which may be nil, cannot be used.
func (t *translation) checkTLSPolicy(p *tlsPolicy) *fault {
	if p == nil {
		return nil
	}
	if t.readTLSPolicy(p); p.usable {
		return nil
	}
	return backendFault(reasonInvalidBackendTLS, fmt.Sprintf("a backend's BackendTLSPolicy %s is invalid", resource.KeyOf(p)), "see that policy's conditions").
		causedBy(p.faults[0].about)
}

// backendTLS returns the settings for a Gateway's connections under a policy, or nil if there can be no such connections.
func (t *translation) backendTLS(g *gateway, p *tlsPolicy) *backendTLS {
	if t.readTLSPolicy(p); !p.usable || g.client.invalid {
		return nil
	}
	k := backendTLSKey{p.names, p.roots, g.client}
	return t.backends.tls.configs.Get(k, func() *backendTLS { return newBackendTLS(k, p.Spec.Validation) })
}

func newBackendTLS(k backendTLSKey, v gatewayv1.BackendTLSPolicyValidation) *backendTLS {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: string(v.Hostname), RootCAs: k.roots}
	if certificate := k.client.certificate; certificate != nil {
		// Without GetClientCertificate, crypto/tls would not send a certificate whose CA the pod does not list.
		config.Certificates = []tls.Certificate{*certificate}
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil }
	}
	if names := v.SubjectAltNames; len(names) > 0 {
		// lbd verifies the pod itself, since crypto/tls would demand the name that it sends as SNI.
		config.InsecureSkipVerify = true
		config.VerifyConnection = func(state tls.ConnectionState) error { return verifyAltNames(state.PeerCertificates, k.roots, names) }
	}
	return &backendTLS{config, fmt.Sprintf("%.8x", sha256.Sum256([]byte(k.names+k.client.secret.String())))}
}

// verifyAltNames checks the certificates that a pod sent, leaf first.
func verifyAltNames(sent []*x509.Certificate, roots *x509.CertPool, names []gatewayv1.SubjectAltName) error {
	leaf, options := sent[0], x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, c := range sent[1:] {
		options.Intermediates.AddCert(c)
	}
	if _, err := leaf.Verify(options); err != nil {
		return err
	}
	if !slices.ContainsFunc(names, func(name gatewayv1.SubjectAltName) bool { return hasAltName(leaf, name) }) {
		return errors.New("the pod's certificate has none of the BackendTLSPolicy's subjectAltNames")
	}
	return nil
}

func hasAltName(leaf *x509.Certificate, name gatewayv1.SubjectAltName) bool {
	switch suffix, isWildcard := strings.CutPrefix(string(name.Hostname), "*"); {
	case name.Type == gatewayv1.URISubjectAltNameType:
		return slices.ContainsFunc(leaf.URIs, func(uri *url.URL) bool { return uri.String() == string(name.URI) })
	case name.Type != gatewayv1.HostnameSubjectAltNameType:
		return false
	case isWildcard:
		return slices.ContainsFunc(leaf.DNSNames, func(host string) bool { return strings.HasSuffix(strings.ToLower(host), suffix) })
	default:
		return leaf.VerifyHostname(string(name.Hostname)) == nil
	}
}
