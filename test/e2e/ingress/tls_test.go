package ingress

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/objects"
	"github.com/lbd/lbd/test/internal/pki"
	"github.com/lbd/lbd/test/internal/rig"
)

// secureIngress sends a host to a Service, with the Secret that has the host's name.
func secureIngress(host, to string, annotations objects.Annotations) *networkingv1.Ingress {
	ingress := objects.Ingress(host, annotations, objects.Whole(host, to))
	ingress.Spec.TLS = []networkingv1.IngressTLS{{Hosts: []string{host}, SecretName: host}}
	return ingress
}

// renew puts a new certificate in the Secret that has a host's name.
func (g *ingressRig) renew(host string) *pki.Certificate {
	g.T.Helper()
	certificate := g.issue(host)
	g.putSecret(host, certificate.CertPEM, certificate.KeyPEM)
	return certificate
}

// presents checks the certificate that a new connection gets.
func (g *ingressRig) presents(host string, want *pki.Certificate) error {
	request, err := http.NewRequestWithContext(g.T.Context(), http.MethodGet, "https://"+host, nil)
	if err != nil {
		return err
	}
	via := g.web.Clone()
	via.DisableKeepAlives, via.TLSHandshakeTimeout, via.ResponseHeaderTimeout = true, rig.Patience, rig.Patience
	response, err := via.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if !response.TLS.PeerCertificates[0].Equal(want.TLS.Leaf) {
		return errors.New("lbd presents another certificate for " + host)
	}
	return nil
}

func TestIngressSecretsAreServedAndRenewed(t *testing.T) {
	rig.Parallel(t)
	g := newIngressRig(t)
	g.addServices("first", "second", "third")
	g.put(secureIngress("one.test", "first", nil), secureIngress("two.test", "second", objects.Annotations{"ssl-redirect": "false"}),
		objects.Ingress("plain", nil, objects.Whole("plain.test", "third")))
	certificates := map[string]*pki.Certificate{"one.test": g.renew("one.test"), "two.test": g.renew("two.test")}
	g.sync()
	for host, want := range certificates {
		eventually.Succeeds(t, rig.Patience, func() error { return g.presents(host, want) })
	}
	g.expect("https://one.test", "first")
	g.expect("https://two.test", "second")

	g.expect("http://two.test", "second")
	g.expect("http://plain.test", "third")
	const target = "/a%20b?c=d"
	if got := g.visit("http://one.test:" + rig.WebPort + target); got.by != "308" || got.header.Get("Location") != "https://one.test"+target {
		t.Errorf("a cleartext request got %s with %v, want a redirect", got.by, got.header)
	}

	g.underLoad(func() {
		renewed, written := g.renew("one.test"), time.Now()
		eventually.Succeeds(t, rig.Patience, func() error { return g.presents("one.test", renewed) })
		t.Logf("the new certificate was served after %v", rig.Round(time.Since(written)))
	}, "https://one.test")

	own := g.issue("one.test")
	g.configure(fmt.Sprintf("certificates: [{certFile: %q, keyFile: %q}]", own.CertFile, own.KeyFile))
	g.Reload()
	rig.Check(t, g.presents("one.test", own))
	rig.Check(t, g.presents("two.test", certificates["two.test"]))
}
