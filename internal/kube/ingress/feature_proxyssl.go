package ingress

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/tlsoptions"
)

var proxySSLOptions = []string{
	"proxy-ssl-ciphers", "proxy-ssl-name", "proxy-ssl-protocols", "proxy-ssl-server-name", "proxy-ssl-verify", "proxy-ssl-verify-depth",
}

var proxySSLFeature = feature{
	annotations: append([]string{"proxy-ssl-secret"}, proxySSLOptions...),
	settings:    []string{"proxy-ssl-location-only"},
	read:        readProxySSL,
}

// defaultProxySSLName is the name of ingress-nginx's only upstream block, which nginx expects in a pod's certificate by default.
const defaultProxySSLName = "upstream_balancer"

// proxySSL is what an Ingress's proxy-ssl annotations ask for.
type proxySSL struct {
	secret key
	// name is the server name that the pod's certificate must have if verify is set, and that is sent as SNI if sendName
	// is set. It may have variables until it is applied to a route.
	name             string
	verify, sendName bool
	depth            int
	versions         tlsoptions.Versions
	// ciphers is a valid cipher list, or empty.
	ciphers string
}

// backendTLS holds a pool's TLS settings, and a text for the pool's name that distinguishes it from pools with other settings.
type backendTLS struct {
	config *tls.Config
	id     string
}

// readProxySSL returns a [routeChange] even for an Ingress with no proxy-ssl annotations, since it may inherit them from
// another Ingress for the same host.
func readProxySSL(in *parsedIngress, a annotations) routeChange {
	locationOnly := in.switchOf(in.settings(), "proxy-ssl-location-only", false)
	if a["proxy-ssl-secret"] == "" {
		in.warnUnused(a, proxySSLOptions, "proxy-ssl-secret")
		return useProxySSL
	}
	switch backendProtocol(strings.ToUpper(a["backend-protocol"])) {
	case protocolHTTPS, protocolAutoHTTP:
		// This call makes the Ingress unserved if the name is invalid. Only these protocols use the Secret, so the
		// others skip it.
		in.objectName(a, "proxy-ssl-secret")
	case protocolGRPCS:
		in.warn(model.IgnoredAnnotation, annotationPrefix+"proxy-ssl-secret has no effect with the protocol GRPCS, in ingress-nginx too", "remove it")
	default:
	}
	secret, f := parseObjectName(a["proxy-ssl-secret"], in.ref.Namespace, in.settings().is(crossNamespaceSetting, true))
	if f != nil {
		return useProxySSL
	}
	in.proxySSL = &proxySSL{
		secret: secret, name: cmp.Or(a["proxy-ssl-name"], defaultProxySSLName), depth: in.verifyDepth(a, "proxy-ssl-verify-depth"),
		verify: in.onOrOff(a, "proxy-ssl-verify"), sendName: in.onOrOff(a, "proxy-ssl-server-name"), versions: in.tlsVersions(a, "proxy-ssl-protocols"),
	}
	if in.cipherSuites(a, "proxy-ssl-ciphers") != nil {
		in.proxySSL.ciphers = a["proxy-ssl-ciphers"]
	}
	if !locationOnly {
		in.hostWide = append(in.hostWide, hostProxySSL)
	}
	return useProxySSL
}

func (in *parsedIngress) onOrOff(a annotations, name string) bool {
	if value := a[name]; value != "" && value != "on" && value != "off" {
		in.ignoreValue(a, name, "is neither on nor off", "it counts as off, in ingress-nginx too", "write one of those")
	}
	return a[name] == "on"
}

func useProxySSL(r *routeBuilder) {
	if r.protocol != protocolHTTPS && r.protocol != protocolAutoHTTP {
		return
	}
	settings := r.main.proxySSL
	// A route with no proxy-ssl settings inherits those of its host, but only from an Ingress in its own namespace. One
	// namespace's client certificate is never presented to another namespace's pods.
	if holder := r.table.hostSettings[hostProxySSL][r.Host]; settings == nil && holder != nil && holder.ref.Namespace == r.main.ref.Namespace {
		if secret := r.secret(holder.proxySSL.secret); secret != nil && len(secret.Data[resource.CAKey]) > 0 {
			settings = holder.proxySSL
		}
	}
	if settings == nil {
		return
	}
	p := *settings
	if p.name = r.expandServerName(p.name); (p.verify || p.sendName) && strings.ContainsAny(p.name, "$* \t\r\n") {
		r.failClosed(model.InvalidAnnotation, annotationPrefix+"proxy-ssl-name has a value that lbd cannot use",
			fmt.Sprintf("%sproxy-ssl-name gives %s, which is not one name", annotationPrefix, resource.Quote(p.name)), "write the name in the pods' certificates")
		return
	}
	var f *fault
	if r.backendTLS, f = fromSecret(&r.table.tls.secrets.backendTLS, p, r.secret(p.secret), p.load); f != nil {
		r.failClosedOn(model.KindSecret, "the Secret in "+annotationPrefix+"proxy-ssl-secret cannot be used", fmt.Sprintf("the Secret %s %s", p.secret, f.cause), f.fix)
	}
}

// expandServerName fills in the variables that have the same value for all of a route's requests.
func (r *routeBuilder) expandServerName(name string) string {
	return variableSyntax.ReplaceAllStringFunc(name, func(written string) string {
		switch strings.Trim(written, "${}") {
		case "host", "http_host", "best_http_host", "server_name", "ssl_server_name":
			return cmp.Or(r.Host, written)
		case "namespace":
			return r.main.ref.Namespace
		case "service_name":
			return r.rule.backend.service.name
		}
		return written
	})
}

// load returns the TLS settings for the pods.
func (p proxySSL) load(secret *corev1.Secret) (*backendTLS, *fault) {
	if secret == nil {
		return nil, &fault{"does not exist, has neither ca.crt nor tls.crt, or may not be read by lbd", "create it, or correct the name or the roles"}
	}
	config := unverifiedTLS.Clone()
	options := tlsoptions.Options{Versions: p.versions}
	options.CipherSuites, _ = tlsoptions.ParseCiphers(p.ciphers) // An empty list gives nil.
	options.Apply(config)
	if p.sendName {
		config.ServerName = p.name
	}
	if len(secret.Data[corev1.TLSPrivateKeyKey]) > 0 {
		pair := resource.ParseKeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
		if pair.Fault != nil {
			return nil, &fault{pair.Fault.Cause, pair.Fault.Fix}
		}
		// Without GetClientCertificate, crypto/tls would not send a certificate whose CA the pod does not list.
		config.Certificates = []tls.Certificate{*pair.Certificate}
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair.Certificate, nil }
	}
	if p.verify {
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(secret.Data[resource.CAKey]) {
			return nil, &fault{"has no certificate in ca.crt, which proxy-ssl-verify needs", "put the pods' CA there, as PEM"}
		}
		// lbd verifies the pod itself. crypto/tls verifies only the name that it also sends as SNI, and cannot limit the
		// length of the chain.
		config.VerifyConnection = func(state tls.ConnectionState) error { return p.verifyPod(state.PeerCertificates, config.RootCAs) }
	}
	return &backendTLS{config, fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%#v", p)))}, nil
}

// verifyPod checks the certificates that a pod sent, leaf first.
func (p proxySSL) verifyPod(sent []*x509.Certificate, roots *x509.CertPool) error {
	leaf, options := sent[0], x509.VerifyOptions{DNSName: p.name, Roots: roots, Intermediates: x509.NewCertPool()}
	for _, c := range sent[1:] {
		options.Intermediates.AddCert(c)
	}
	if len(leaf.DNSNames) == 0 && strings.EqualFold(leaf.Subject.CommonName, p.name) {
		options.DNSName = "" // OpenSSL accepts the common name if a certificate has no alternative names.
	}
	chains, err := leaf.Verify(options)
	if err == nil && !slices.ContainsFunc(chains, func(chain []*x509.Certificate) bool { return len(chain)-2 <= p.depth }) {
		return errors.New("the pod's certificate has more intermediate CAs than proxy-ssl-verify-depth allows")
	}
	return err
}
