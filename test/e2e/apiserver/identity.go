package apiserver

import (
	"fmt"
	"slices"
	"testing"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/controlplane"
	"github.com/lbd/lbd/test/internal/rig"
	"github.com/lbd/lbd/test/internal/rig/kuberig"
)

// apiPath is a way to reach the API: directly, or through lbd.
type apiPath struct {
	name    string
	from    *lab.Host
	address string
	// peer is the first name in the certificate at the other end.
	peer string
}

// frontProxyRig is a cluster behind lbd with `identity: front-proxy`.
type frontProxyRig struct {
	*kuberig.Cluster
	// direct leads to a server with kubeadm's flags, and strict to one that has
	// --anonymous-auth=false.
	proxied, direct, strict apiPath
}

func newFrontProxyRig(t *testing.T) *frontProxyRig {
	t.Helper()
	// kubeadm leaves this out, and a certificate's UID then cannot be passed on.
	const uids = "--requestheader-uid-headers=X-Remote-Uid"
	r := rig.New(t, rig.Mode{Forward: l4.NAT, Hook: l4.HookXDP, Balance: l4.LeastConn})
	c := kuberig.NewClusterWith(r, 2, uids)
	strict := c.StartServer(uids, "--anonymous-auth=false")
	client := c.UseL7Example()
	r.Config.SetPoolKey("health", fmt.Sprintf("{path: /readyz, tokenFile: %q}", r.Write("probe.token", []byte(controlplane.UserToken+"\n"))))
	c.AwaitServing()
	r.StartLBD()
	r.AwaitState(rig.Ready, "cp-1", "cp-2", "cp-3")
	return &frontProxyRig{
		Cluster: c,
		proxied: apiPath{"l7", client, kuberig.APIVIP(r), rig.ProxyName},
		direct:  apiPath{"direct", client, c.Servers[0].Address, c.Servers[0].Name},
		strict:  apiPath{"strict", client, strict.Address, strict.Name},
	}
}

// balanceOver gives the other servers a weight of 0.
func (f *frontProxyRig) balanceOver(names ...string) {
	r := f.Rig
	r.T.Helper()
	for i, m := range r.Config.Members {
		r.Config.Members[i].Weight = 0
		if slices.Contains(names, m.Name) {
			r.Config.Members[i].Weight = 1
		}
	}
	r.Reload()
	r.AwaitState(rig.Ready, names...)
}

// directAndProxied runs a test direct, which shows that it expects the right thing, and
// then through the L7 tier.
func (f *frontProxyRig) directAndProxied(t *testing.T, test func(*testing.T, apiPath)) {
	t.Helper()
	for _, w := range []apiPath{f.direct, f.proxied} {
		t.Run(w.name, func(t *testing.T) { test(t, w) })
	}
}

// httpVersion is a version as it is spelt in a response.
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
