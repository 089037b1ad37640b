package test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/controlplane"
)

// way is a path to the API.
type way struct {
	name    string
	from    *lab.Host
	address string
	// peer is the first name in the certificate at the other end.
	peer string
}

// frontProxyRig is a cluster behind lbd with `identity: front-proxy`.
type frontProxyRig struct {
	*cluster
	// direct leads to a server with kubeadm's flags, and strict to one that has
	// --anonymous-auth=false.
	proxied, direct, strict way
}

func TestCallersFareThroughL7AsTheyDoDirect(t *testing.T) {
	f := newFrontProxyRig(t)
	callers := f.callers(t)
	kubelet := f.addKubelet()

	t.Run("identities do not mix", func(t *testing.T) { f.testMixedCallers(t, callers) })
	t.Run("expiry on an open connection", f.testExpiry)
	t.Run("reloads", f.testReloads)
	t.Run("renewals on disk", f.testRenewals)
	t.Run("kubectl get -w", f.testWatch)
	t.Run("kubectl apply", f.testLargeApply)
	t.Run("kubectl logs -f", func(t *testing.T) { f.testLogs(t, kubelet) })
	t.Run("kubectl exec", f.testExec)
	t.Run("kubectl port-forward", f.testPortForward)

	// The servers differ on anonymous callers, so now lbd gets one kind at a time.
	f.balanceOver("cp-1", "cp-2")
	t.Run("answers", func(t *testing.T) { f.testAnswers(t, f.direct, callers) })
	t.Run("kubectl auth whoami", func(t *testing.T) { f.testWhoAmI(t, f.direct, callers) })
	t.Run("passthrough", func(t *testing.T) { f.testPassthrough(t, callers) })
	f.balanceOver("cp-3")
	t.Run("answers without anonymous auth", func(t *testing.T) { f.testAnswers(t, f.strict, strictly(callers)) })
	t.Run("kubectl auth whoami without anonymous auth", func(t *testing.T) { f.testWhoAmI(t, f.strict, strictly(callers)) })

	// So far only the upgrades have reached a server in HTTP/1.1.
	f.rig.config.setPoolKey("protocol", "http1")
	f.rig.reload()
	t.Run("kubectl get -w from an HTTP1 pool", f.testWatch)
	t.Run("kubectl logs -f from an HTTP1 pool", func(t *testing.T) { f.testLogs(t, kubelet) })
}

func newFrontProxyRig(t *testing.T) *frontProxyRig {
	t.Helper()
	// kubeadm leaves this out, and a certificate's UID then cannot be passed on.
	const uids = "--requestheader-uid-headers=X-Remote-Uid"
	r := newRig(t, mode{l4.NAT, l4.HookXDP, l4.LeastConn})
	c := newClusterWith(r, 2, uids)
	strict := c.addServer(uids, "--anonymous-auth=false")
	client := c.useL7Example()
	r.config.setPoolKey("health", fmt.Sprintf("{path: /readyz, tokenFile: %q}", r.write("probe.token", []byte(controlplane.UserToken+"\n"))))
	c.awaitServing()
	r.startLBD()
	r.awaitState(ready, "cp-1", "cp-2", "cp-3")
	return &frontProxyRig{
		cluster: c,
		proxied: way{"l7", client, r.apiVIP(), proxyName},
		direct:  way{"direct", client, c.servers[0].Address, c.servers[0].Name},
		strict:  way{"strict", client, strict.Address, strict.Name},
	}
}

// balanceOver gives the other servers a weight of 0.
func (f *frontProxyRig) balanceOver(names ...string) {
	r := f.rig
	r.t.Helper()
	for i, m := range r.config.members {
		r.config.members[i].weight = 0
		if slices.Contains(names, m.name) {
			r.config.members[i].weight = 1
		}
	}
	r.reload()
	r.awaitState(ready, names...)
}

// bothWays runs a test direct, which shows that it expects the right thing, and
// then through the L7 tier.
func (f *frontProxyRig) bothWays(t *testing.T, test func(*testing.T, way)) {
	t.Helper()
	for _, w := range []way{f.direct, f.proxied} {
		t.Run(w.name, func(t *testing.T) { test(t, w) })
	}
}

// httpVersion is named as in a response.
type httpVersion string

const (
	overHTTP1 httpVersion = "HTTP/1.1"
	overHTTP2 httpVersion = "HTTP/2.0"
)

var httpVersions = []httpVersion{overHTTP2, overHTTP1}

func inBothVersions(t *testing.T, test func(*testing.T, httpVersion)) {
	t.Helper()
	for _, version := range httpVersions {
		t.Run(string(version[len("HTTP/"):]), func(t *testing.T) { test(t, version) })
	}
}

// issue makes a client's certificate.
func issue(t *testing.T, by *controlplane.Authority, subject controlplane.Subject) *controlplane.Certificate {
	t.Helper()
	certificate, err := by.IssueClient(subject)
	check(t, err)
	return certificate
}
