package l7_test

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

func requireCertificates(r *rig) {
	r.service.TLS, r.service.AccessLog = r.service.TLS.Clone(), true
	r.service.TLS.ClientAuth, r.service.TLS.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
}

func TestARefusedCertificateIsLogged(t *testing.T) {
	r := start(t, h1TLS, namedPool(t, "p", 1), requireCertificates)
	for cause, certificates := range map[string][]tls.Certificate{"didn't provide": nil, "failed to verify": r.service.TLS.Certificates} {
		client := h1TLS.client(t)
		client.Transport.(*http.Transport).TLSClientConfig.Certificates = certificates
		equal(t, "the request failed", fetch(client, r.request(http.MethodGet, "/", nil)).err != nil, true)
		eventually.True(t, frametest.Patience, "the log has "+cause, func() bool { return strings.Contains(r.log.String(), cause) })
	}
}

func TestAnOpenConnectionCannotGetRoundANewRequirement(t *testing.T) {
	r := start(t, h1TLS, h1.pool("p", h1.serve(t, named("page"))))
	r.get("/").want(t, 200, "page")
	requireCertificates(r)
	r.apply()
	if a := r.get("/"); a.err == nil { // lbd may have closed the connection by now
		a.want(t, http.StatusForbidden, "lbd: the service now requires a client certificate\n")
	}
}
