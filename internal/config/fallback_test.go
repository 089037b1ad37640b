package config

import (
	"strings"
	"testing"
)

const passthrough = `version: 1
node: {hook: tc}
services:
  - name: web
    listen: 10.0.0.100:443
    pool: web
    l7:
      fallback: passthrough
      select: {}
      tls: {certificates: [{certFile: lbd.crt, keyFile: lbd.key}], clientCAFile: ca.crt, clientAuth: optional}
      routes: [{pathPrefix: /new, canary: {pool: next}}]
pools:
  - {name: web, backends: [{address: 10.0.0.11:443}], tls: {serverName: web}}
  - {name: next, backends: [{address: 10.0.0.12:443}]}
`

func TestFlowsStayAtL4OnlyWhereThatIsSafeAndWorks(t *testing.T) {
	inTempDir(t)
	for _, name := range []string{"lbd", "ca", "proxy"} {
		writeKeyPair(t, name)
	}
	const (
		serverTLS  = "tls: {certificates: [{certFile: lbd.crt, keyFile: lbd.key}], clientCAFile: ca.crt, clientAuth: optional}"
		poolTLS    = ", tls: {serverName: web}"
		clientCert = ", tls: {certFile: proxy.crt, keyFile: proxy.key}"
		atFallback = "8:17: services[0].l7.fallback"
		atSelect   = "9:15: services[0].l7.select"
	)
	edited := func(edit []string) string { return strings.NewReplacer(edit...).Replace(passthrough) }

	for _, edit := range [][]string{
		nil,
		{serverTLS, "", poolTLS, ""},
		{poolTLS, clientCert + ", identity: front-proxy"},
		{"select: {}", "select: {percent: 50}"},
		{"10.0.0.11:443", "127.0.0.1:443"},
		{"10.0.0.100:443", "[10.0.0.100:443, 127.0.0.1:443]"},
		{"10.0.0.11:443", `"[fd00::11]:443"`, "    l7:", "    forward: ipip\n    l7:"},
	} {
		if mustLoad(t, edited(edit)).Services[0].OnlyL7() {
			t.Errorf("with %q, the L4 tier would get no weights", edit)
		}
	}
	if !mustLoad(t, edited([]string{"passthrough", "refuse", "optional", "require"})).Services[0].OnlyL7() {
		t.Error("a guarded service has flows at L4")
	}

	for _, tc := range []struct {
		edit     []string
		at, want string
	}{
		{[]string{"optional", "require"}, atFallback, "would get round tls.clientAuth: require"},
		{[]string{"optional", "require", "passthrough", "refuse", "select: {}", "select: {percent: 99}"}, atSelect, "would get round tls.clientAuth: require"},
		{[]string{"optional", "require", "passthrough", "refuse", "select: {}", "select: {sources: [10.1.0.0/16]}"}, atSelect, "would get round"},
		{[]string{"hook: tc", "hook: userspace"}, atFallback, "needs the kernel's data path"},
		{[]string{"    pool: web", "", "canary: {pool: next}", "pool: web"}, "4:5: services[0]", "the flows that l7.fallback passes through"},
		{[]string{"    pool: web", "    pool: wbe"}, "6:11: services[0].pool", "unknown pool"},
		{[]string{"canary: {pool: next}", "pool: next"}, atFallback, `the requests for pool "next" to pool "web"`},
		{[]string{"select: {}", "ingress: {class: lbd}", "node: {hook: tc}", "kubernetes: {}"}, atFallback, "the Ingresses' requests"},
		{[]string{poolTLS, ""}, atFallback, "the clients' TLS"},
		{[]string{serverTLS, ""}, atFallback, "the clients' cleartext"},
		{[]string{poolTLS, clientCert}, atFallback, "without the client certificate of pools[0].tls.certFile"},
		{[]string{"10.0.0.100:443", "127.0.0.1:443"}, atFallback, "the node's own clients"},
		{[]string{"10.0.0.11:443", "127.0.0.1:8443"}, atFallback, `cannot reach pool "web" from 10.0.0.100:443`},
		{[]string{"10.0.0.100:443", `[10.0.0.100:443, "[fd00::100]:443"]`}, atFallback, "from [fd00::100]:443"},
		{[]string{"10.0.0.11:443", "10.0.0.11:8443", "    l7:", "    forward: dsr\n    l7:"}, "7:14: services[0].forward", "cannot change the port"},
	} {
		_, err := loadText(t, edited(tc.edit))
		wantProblem(t, err, "lbd.yaml:"+tc.at, tc.want)
	}
}
