package config

import (
	"strings"
	"testing"

	"github.com/lbd/lbd/pkg/l7"
)

// frontProxy has its pool api reached in each way: as a service's pool, as a
// canary, and at L4, which needs no CA.
const frontProxy = `version: 1
services:
  - {name: a, listen: 10.0.0.100:1, pool: api, l7: {tls: {certificates: &own [{certFile: lbd.crt, keyFile: lbd.key}], clientCAFile: both.crt}}}
  - {name: b, listen: 10.0.0.100:2, pool: web, l7: {routes: [{canary: {pool: api}}], tls: {certificates: *own, clientCAFile: turned.crt}}}
  - {name: c, listen: 10.0.0.100:3, pool: api}
  - {name: d, listen: 10.0.0.100:4, pool: web, l7: {}}
pools:
  - name: api
    backends: [{address: 10.0.0.11:6443}]
    tls: {certFile: proxy.crt, keyFile: proxy.key}
    identity: Front-Proxy
    health: {certFile: probe.crt, keyFile: probe.key}
  - name: web
    backends: [{address: 10.0.0.11:443}]
    tls: {certFile: web.crt, keyFile: web.key}
    health: {path: /}
`

func TestFrontProxy(t *testing.T) {
	inTempDir(t)
	for _, name := range []string{"lbd", "ca", "next", "proxy", "probe", "web", "system:scheduler"} {
		writeKeyPair(t, name)
	}
	// What the files hold counts, and not their names or their order.
	write(t, "both.crt", contentOf(t, "ca.crt")+contentOf(t, "next.crt"))
	write(t, "turned.crt", contentOf(t, "next.crt")+contentOf(t, "ca.crt"))
	write(t, "copy.pem", contentOf(t, "proxy.crt")+contentOf(t, "proxy.key"))
	write(t, "wide.crt", contentOf(t, "proxy.crt")+contentOf(t, "system:scheduler.crt"))
	const copied = "certFile: copy.pem, keyFile: copy.pem"

	cfg := mustLoad(t, frontProxy)
	if api, web := cfg.Pool("api").Identity, cfg.Pool("web").Identity; api != l7.FrontProxy || web != l7.NoIdentity {
		t.Errorf("the identities are %q and %q", api, web)
	}
	expectUsable(t, cfg)
	mustLoad(t, strings.NewReplacer("both.crt", "wide.crt", "turned.crt", "wide.crt").Replace(frontProxy))

	for _, tc := range []struct {
		edit     []string
		at, want string
	}{
		{[]string{"tls: {certFile: proxy.crt, keyFile: proxy.key}", "", "certFile: probe.crt, keyFile: probe.key", ""}, "8:5: pools[0]", `missing key "tls"`},
		{[]string{"certFile: proxy.crt, keyFile: proxy.key", ""}, "10:10: pools[0].tls", `missing key "certFile"`},
		{[]string{"certFile: proxy.crt, ", ""}, "10:20: pools[0].tls.keyFile", "go together"},
		{[]string{"Front-Proxy", "frontproxy"}, "11:15: pools[0].identity", `did you mean "front-proxy"`},
		{[]string{", clientCAFile: both.crt", ""}, "3:58: services[0].l7.tls", `missing key "clientCAFile"`},
		{[]string{", clientCAFile: turned.crt", ""}, "4:91: services[1].l7.tls", `missing key "clientCAFile"`},
		{[]string{"clientCAFile: both.crt", "clientCaFile: both.crt"}, "3:", `did you mean "clientCAFile"`},
		{[]string{"l7: {}", "l7: {routes: [{pool: api}]}"}, "6:52: services[3].l7", `missing key "tls"`},
		{[]string{"turned.crt", "ca.crt"}, "4:", "other certificates than services[0].l7.tls.clientCAFile (line 3)"},
		{[]string{"both.crt", "wide.crt", "turned.crt", "wide.crt", "proxy.", "system:scheduler."}, "10:21: pools[0].tls.certFile", "an ordinary client certificate"},
		{[]string{"both.crt", "ca.key"}, "3:", "holds no certificate"},
		{[]string{"certFile: probe.crt, keyFile: probe.key", copied}, "12:24: pools[0].health.certFile", "probes must not carry"},
		{[]string{"path: /", copied}, "16:24: pools[1].health.certFile", "probes must not carry"},
		{[]string{"certFile: web.crt, keyFile: web.key", copied}, "15:21: pools[1].tls.certFile", "could claim to be anyone"},
	} {
		_, err := loadText(t, strings.NewReplacer(tc.edit...).Replace(frontProxy))
		wantProblem(t, err, "lbd.yaml:"+tc.at, tc.want)
	}
}
