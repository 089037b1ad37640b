package ingress

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
)

// secret adds one whose certificate has the Secret's name as its common name.
func (c *cluster) secret(t testing.TB, name string, hosts ...string) *corev1.Secret {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(rand.Reader)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: hosts}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	key, _ := x509.MarshalPKCS8PrivateKey(private)
	s := &corev1.Secret{ObjectMeta: c.meta(name), Type: corev1.SecretTypeTLS, Data: map[string][]byte{
		corev1.TLSCertKey:       pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		corev1.TLSPrivateKeyKey: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
	}}
	c.Secrets = append(c.Secrets, s)
	return s
}

func withTLS(ing *networkingv1.Ingress, secret string, hosts ...string) *networkingv1.Ingress {
	ing.Spec.TLS = append(ing.Spec.TLS, networkingv1.IngressTLS{SecretName: secret, Hosts: hosts})
	return ing
}

func TestTLS(t *testing.T) {
	const a, b, wild = "a.test/ Prefix a", "b.test/ Prefix a", "*.test/ Prefix a"
	for name, test := range map[string]struct {
		build func(c *cluster)
		// certificates has the Secret for each server name, and answers what cleartext gets.
		certificates, answers map[string]string
		problems              []string
	}{
		"only the listed host": {
			func(c *cluster) { withTLS(c.ingress("web", a, b, "/ Prefix a"), "one", "a.test") },
			answers{"a.test": "one", "A.Test.": "one", "b.test": "", "": ""},
			answers{"a.test/": "308", "b.test/": "a", "c.test/": "a"},
			nil,
		},
		"exact before wildcard": {
			func(c *cluster) { withTLS(withTLS(c.ingress("web", a, wild), "all", "*.test"), "one", "a.test") },
			answers{"a.test": "one", "b.test": "all", "a.b.test": "", "test": ""},
			answers{"b.test/": "308"},
			nil,
		},
		"no hosts listed": {
			func(c *cluster) { withTLS(c.ingress("web", a, b), "one") },
			answers{"a.test": "one", "b.test": ""},
			answers{"a.test/": "308", "b.test/": "308"},
			nil,
		},
		"no hosts at all": {
			func(c *cluster) { withTLS(c.ingress("web", "default a"), "one") },
			answers{"a.test": "one"},
			answers{"a.test/": "a"},
			nil,
		},
		"a common name": {
			func(c *cluster) { withTLS(c.ingress("web", b), "b.test", "b.test") }, answers{"b.test": "b.test"}, nil, nil,
		},
		"no Secret named": {
			func(c *cluster) { withTLS(c.ingress("web", a), "", "a.test") }, answers{"a.test": ""}, answers{"a.test/": "308"}, nil,
		},
		"the redirect is the host's, but for those who decline": {
			func(c *cluster) {
				c.ingress("plain", "a.test/plain Prefix a", "b.test/ Prefix a")
				c.ingress("off", "a.test/off Prefix a", "ssl-redirect=false")
				c.ingress("odd", "a.test/odd Prefix a", "ssl-redirect=no")
				c.ingress("solver", "a.test/.well-known/acme-challenge/token Exact a")
				withTLS(c.ingress("web", a), "all", "*.test")
			},
			answers{"a.test": "all"},
			answers{"a.test/plain": "308", "b.test/": "308", "a.test/off": "a", "a.test/odd": "308", "a.test/.well-known/acme-challenge/token": "a"},
			[]string{"odd InvalidAnnotation counts as true"},
		},
		"missing": {
			func(c *cluster) { withTLS(c.ingress("web", a, "ssl-redirect=false"), "theirs", "a.test") },
			answers{"a.test": ""},
			answers{"a.test/": "a"},
			[]string{"web InvalidCertificate shop/theirs does not exist"},
		},
		"bad, and still no cleartext": {
			func(c *cluster) {
				c.Secrets[0].Data[corev1.TLSPrivateKeyKey] = c.Secrets[1].Data[corev1.TLSPrivateKeyKey]
				withTLS(c.ingress("web", a), "one", "a.test")
			},
			answers{"a.test": ""},
			answers{"a.test/": "308"},
			[]string{"web InvalidCertificate does not match"},
		},
		"for another name": {
			func(c *cluster) { withTLS(c.ingress("web", b), "one", "b.test") },
			answers{"b.test": "", "a.test": ""},
			nil,
			[]string{"web InvalidCertificate is not for b.test"},
		},
		"the oldest usable one of a namespace": {
			func(c *cluster) {
				withTLS(c.ingress("z", a), "gone", "a.test")
				withTLS(c.ingress("y"), "one", "a.test")
				withTLS(c.ingress("x"), "one", "a.test")
				withTLS(c.ingress("w"), "all", "a.test")
			},
			answers{"a.test": "one"},
			nil,
			[]string{"w Conflict shop/y already gives a.test", "z InvalidCertificate does not exist"},
		},
		"a newer namespace takes nothing": {
			func(c *cluster) {
				withTLS(c.ingress("web", a, b), "gone", "a.test")
				withTLS(c.ingress("other/new", "b.test/new Prefix a"), "theirs", "a.test", "b.test")
			},
			answers{"a.test": "", "b.test": ""},
			answers{"b.test/": "a", "b.test/new": "308"},
			[]string{"new Conflict shop/web has the host a.test", "new Conflict shop/web has the host b.test", "web InvalidCertificate gone"},
		},
		"nor from a wildcard, but for a host that it routes": {
			func(c *cluster) {
				withTLS(c.ingress("web", wild), "all", "*.test")
				withTLS(c.ingress("other/new", b), "theirs", "a.test", "b.test", "*.test")
			},
			answers{"a.test": "all", "b.test": "theirs", "c.test": "all"},
			nil,
			[]string{"new Conflict has the host *.test", "new Conflict has the host a.test"},
		},
		"nor redirects another's host by a wildcard": {
			func(c *cluster) {
				c.ingress("web", a)
				withTLS(c.ingress("other/new", wild), "theirs", "*.test")
			},
			answers{"b.test": "theirs"},
			answers{"a.test/": "a", "b.test/": "308"},
			nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := new(cluster).services("a", "other/a")
			c.secret(t, "one", "A.test")
			c.secret(t, "all", "*.test")
			c.secret(t, "b.test")
			c.secret(t, "other/theirs", "*.test")
			test.build(c)

			r, got := c.translate(), map[string]string{}
			for name := range test.certificates {
				got[name] = ""
				if certificate := r.RouteTables["lbd"].Certificate(name); certificate != nil {
					got[name] = c.meta(certificate.Leaf.Subject.CommonName).Name
				}
			}
			equal(t, "certificates", got, test.certificates)
			expectProblems(t, r, test.problems...)
			c.serve(t, test.answers)
		})
	}
}
