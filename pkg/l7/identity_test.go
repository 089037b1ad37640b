package l7_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/pkg/l7"
)

// issue signs a certificate that is valid now, unless template says otherwise. A nil issuer makes a root.
func issue(t *testing.T, issuer *tls.Certificate, template x509.Certificate) *tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	if template.NotAfter.IsZero() {
		template.NotAfter = time.Now().Add(time.Hour)
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: &template, PrivateKey: key}
	}
	template.BasicConstraintsValid = true
	raw, err := x509.CreateCertificate(rand.Reader, &template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	must(t, err)
	leaf, err := x509.ParseCertificate(raw)
	must(t, err)
	return &tls.Certificate{Certificate: append([][]byte{raw}, issuer.Certificate...), Leaf: leaf, PrivateKey: key}
}

func subject(name string, groups ...string) x509.Certificate {
	return x509.Certificate{Subject: pkix.Name{CommonName: name, Organization: groups}}
}

func authority(t *testing.T, issuer *tls.Certificate, name string) *tls.Certificate {
	return issue(t, issuer, x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true})
}

func trusting(ca *tls.Certificate) option {
	return func(r *rig) {
		r.service.TLS = r.service.TLS.Clone()
		r.service.TLS.ClientAuth, r.service.TLS.ClientCAs = tls.RequestClientCert, nil
		if ca != nil {
			r.service.TLS.ClientCAs = x509.NewCertPool()
			r.service.TLS.ClientCAs.AddCert(ca.Leaf)
		}
	}
}

const credentialHeader = "X-Remote-Extra-Authentication.kubernetes.io%2fcredential-Id"

// whoami answers with the name in the connection's certificate, and with the credentials in the headers.
func whoami(w http.ResponseWriter, r *http.Request) {
	var seen []string
	for _, certificate := range r.TLS.PeerCertificates {
		seen = append(seen, "by "+certificate.Subject.CommonName)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		if name != credentialHeader && (strings.Contains(strings.ToLower(name), "remote") || name == "Authorization") {
			seen = append(seen, fmt.Sprint(strings.TrimPrefix(name, "X-Remote-"), r.Header[name]))
		}
	}
	w.Header()["Credential"], w.Header()["Via"] = r.Header[credentialHeader], []string{r.RemoteAddr}
	fmt.Fprint(w, strings.Join(seen, " "))
}

func frontProxyPool(t *testing.T, back wire) l7.Pool {
	server := httptest.NewUnstartedServer(http.HandlerFunc(whoami))
	server.TLS, server.EnableHTTP2 = &tls.Config{ClientAuth: tls.RequestClientCert}, back.h2
	server.StartTLS()
	t.Cleanup(server.Close)
	pool := back.pool("p", netip.MustParseAddrPort(server.Listener.Addr().String()))
	pool.Identity, pool.TLS.Certificates = l7.FrontProxy, []tls.Certificate{*issue(t, nil, subject("lbd"))}
	pool.TLS.ClientSessionCache = tls.NewLRUClientSessionCache(0)
	return pool
}

// presenting gives the rig a new client, which shows a certificate unless that is nil.
func (r *rig) presenting(certificate *tls.Certificate) *rig {
	if r.client = r.front.client(r.t); certificate != nil {
		r.client.Transport.(*http.Transport).TLSClientConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return certificate, nil
		}
	}
	return r
}

const refusedCertificate = "Authorization[Bearer lbd-refused-the-client-certificate]"

func TestOnlyAGoodCertificateIsVouchedFor(t *testing.T) {
	ca := authority(t, nil, "ca")
	edited := func(edit func(*x509.Certificate)) *tls.Certificate {
		template := subject("ann")
		edit(&template)
		return issue(t, ca, template)
	}
	withUIDs := func(uids ...string) *tls.Certificate {
		return edited(func(c *x509.Certificate) {
			for _, uid := range uids {
				c.Subject.ExtraNames = append(c.Subject.ExtraNames, pkix.AttributeTypeAndValue{Type: asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 57683, 2}, Value: uid})
			}
		})
	}
	ann, foreign := issue(t, ca, subject("ann", "dev", "ops")), issue(t, authority(t, nil, "ca"), subject("ann"))
	cases := []struct {
		name          string
		certificate   *tls.Certificate
		authorization string
		want          string
	}{
		{"good", ann, "", "by lbd Group[dev ops] User[ann]"},
		{"none", nil, "", ""},
		{"a token", nil, "Bearer t", "Authorization[Bearer t]"},
		{"an intermediate", issue(t, authority(t, ca, "team"), subject("bo")), "", "by lbd User[bo]"},
		{"a UID", withUIDs("7"), "", "by lbd Uid[7] User[ann]"},
		{"two UIDs", withUIDs("7", "8"), "", refusedCertificate},
		{"no name", issue(t, ca, subject("", "system:masters")), "", refusedCertificate},
		{"foreign", foreign, "", refusedCertificate},
		{"foreign, with a token", foreign, "bearer t", "Authorization[bearer t]"},
		{"foreign, with no real token", foreign, "Bearer  t", refusedCertificate},
		{"foreign, with a password", foreign, "Basic dA==", refusedCertificate},
		{"expired", edited(func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Hour) }), "", refusedCertificate},
		{"a server's", edited(func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} }), "", refusedCertificate},
		{"a group that would be trimmed", issue(t, ca, subject("ann", "system:masters ")), "", refusedCertificate},
		{"a line break", issue(t, ca, subject("ann\r\nx-remote-group: system:masters")), "", refusedCertificate},
	}
	pairings(t, []wire{h1TLS, h2TLS}, func(t *testing.T, front, back wire) {
		r := start(t, front, frontProxyPool(t, back), oneWorker, trusting(ca))
		for _, c := range cases {
			headers := []string{"X-Remote-User", "root", "x-remote-group", "system:masters", "X_Remote_Extra_Scope", "all", credentialHeader, "forged"}
			if c.authorization != "" {
				headers = append(headers, "Authorization", c.authorization)
			}
			a, credential := r.presenting(c.certificate).get("/", headers...), ""
			if strings.HasPrefix(c.want, "by lbd") {
				credential = fmt.Sprintf("X509SHA256=%x", sha256.Sum256(c.certificate.Leaf.Raw))
			}
			equal(t, c.name, a.body, c.want)
			equal(t, c.name+": status", a.status, http.StatusOK)
			equal(t, c.name+": credential", strings.Join(a.header.Values("Credential"), ","), credential)
		}
	})
}

func TestAConnectionDoesNotOutliveItsCertificate(t *testing.T) {
	t.Parallel()
	ca, template := authority(t, nil, "ca"), subject("ann")
	r := start(t, h2TLS, frontProxyPool(t, h2TLS), trusting(ca))
	template.NotBefore, template.NotAfter = time.Now().Add(2*time.Second), time.Now().Add(4*time.Second)
	certificate := issue(t, ca, template)
	r.presenting(certificate)
	valid := func() bool {
		return time.Now().After(certificate.Leaf.NotBefore) && time.Now().Before(certificate.Leaf.NotAfter)
	}
	for end := template.NotAfter.Add(200 * time.Millisecond); time.Now().Before(end); time.Sleep(eventInterval) {
		if before, got := valid(), r.get("/").body; before == valid() {
			equal(t, "the caller", got, map[bool]string{true: "by lbd User[ann]", false: refusedCertificate}[before])
		}
	}
	equal(t, "connections", len(r.Clients()), 1)
}

func TestAConnectionDoesNotOutliveItsAuthority(t *testing.T) {
	ca := authority(t, nil, "ca")
	r := start(t, h2TLS, frontProxyPool(t, h2TLS), trusting(ca)).presenting(issue(t, ca, subject("ann")))
	for _, trusted := range []*tls.Certificate{ca, authority(t, nil, "next"), ca, nil} {
		trusting(trusted)(r)
		r.apply()
		r.get("/").want(t, http.StatusOK, map[bool]string{true: "by lbd User[ann]", false: refusedCertificate}[trusted == ca])
	}
	equal(t, "connections", len(r.Clients()), 1)
}

func TestAnonymousCallersShareNoConnection(t *testing.T) {
	r := start(t, h2TLS, frontProxyPool(t, h2TLS), oneWorker)
	via := func(pairs ...string) string { return r.presenting(nil).get("/", pairs...).header.Get("Via") }
	shared := via("Authorization", "Bearer a")
	equal(t, "two tokens share one", via("Authorization", "Bearer b") == shared, true)
	equal(t, "an anonymous caller does too", via() == shared, false)
}

func TestWithoutAnIdentityEveryCallerActsAsThePool(t *testing.T) {
	pool := frontProxyPool(t, h2TLS)
	pool.Identity = l7.NoIdentity
	start(t, h2TLS, pool).get("/", "X-Remote-User", "ann").want(t, http.StatusOK, "by lbd User[ann]")
}
