package test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/test/internal/controlplane"
)

const (
	apiPort  = controlplane.Port
	apiName  = controlplane.ServerName
	apiToken = controlplane.AdminToken
	// proxyName is the first name in lbd's own certificate.
	proxyName = "lbd"

	// apiPatience bounds the start or the stop of a server.
	apiPatience = 2 * time.Minute
)

var asAdmin = controlplane.Credentials{Token: apiToken}

// cluster is a control plane in a rig.
type cluster struct {
	*controlplane.Plane
	rig     *rig
	servers []*apiserver
}

type apiserver struct {
	*controlplane.Server
	rig *rig
}

// newCluster starts n servers with the graceful flags, and makes them the
// config's pool. It does not wait for them.
func newCluster(r *rig, n int) *cluster {
	r.t.Helper()
	return newClusterWith(r, n, controlplane.GracefulFlags()...)
}

// newClusterWith is [newCluster] with kubeadm's defaults, and then flags.
func newClusterWith(r *rig, n int, flags ...string) *cluster {
	r.t.Helper()
	etcd := r.lab.Host("etcd")
	r.lan.Join(etcd, "eth0", etcdIP+"/24")
	plane, err := controlplane.New(controlplane.Options{Dir: r.t.TempDir(), EtcdHost: etcd, EtcdIP: etcdIP})
	checkInstalled(r.t, err)
	r.t.Cleanup(plane.Close)

	c := &cluster{Plane: plane, rig: r}
	for range n {
		c.addServer(flags...)
	}
	r.config.port = apiPort
	r.config.pool = []string{
		fmt.Sprintf("tls: {caFile: %q, serverName: %s}", plane.CA.CertFile, apiName),
		"health: {path: /readyz}",
	}
	return c
}

// checkInstalled is [check] for an error that may be about a missing program.
func checkInstalled(t *testing.T, err error) {
	t.Helper()
	if errors.Is(err, controlplane.ErrNotInstalled) {
		labtest.Skip(t, err.Error())
	}
	check(t, err)
}

// addServer starts one more, and puts it in the config's pool.
func (c *cluster) addServer(flags ...string) *apiserver {
	r := c.rig
	r.t.Helper()
	host, ip := r.addServer("cp-")
	server, err := c.AddServer(host, ip, flags...)
	check(r.t, err)
	r.showOnFailure(server.Name, server.LogFile)
	s := &apiserver{Server: server, rig: r}
	s.start()
	c.servers = append(c.servers, s)
	return s
}

// awaitServing waits for each server's own /readyz. It needs no lbd.
func (c *cluster) awaitServing() {
	c.rig.t.Helper()
	ctx, cancel := context.WithTimeout(c.rig.t.Context(), apiPatience)
	defer cancel()
	for _, s := range c.servers {
		check(c.rig.t, s.AwaitReady(ctx))
	}
}

// apiVIP is where clients reach the servers through lbd.
func (r *rig) apiVIP() string { return net.JoinHostPort(r.config.vip, apiPort) }

// useAPI lets lbd call the servers of its pool, with some credentials.
func (c *cluster) useAPI(as controlplane.Credentials) {
	r := c.rig
	r.t.Helper()
	kubeconfig, err := c.WriteKubeconfig(r.apiVIP(), as)
	check(r.t, err)
	r.config.kubernetes = []string{fmt.Sprintf("kubeconfig: %q", kubeconfig), "pool: pool"}
}

// useL7Example makes the config that of examples/kube-api-l7.yaml, but for the
// rig's names and mode. It returns a host whose connections are selected for
// the L7 tier; the rig's own client passes through the kernel.
func (c *cluster) useL7Example() (selected *lab.Host) {
	r := c.rig
	r.t.Helper()
	own, err := c.CA.IssueServing(proxyName, vip, secondVIP)
	check(r.t, err)
	r.config.l7 = []string{
		fmt.Sprintf("select: {sources: [%s]}", remoteNetwork),
		"fallback: passthrough",
		fmt.Sprintf("tls: {certificates: [{certFile: %q, keyFile: %q}], clientCAFile: %q}", own.CertFile, own.KeyFile, c.CA.CertFile),
		"moveWatches: true",
	}
	r.config.setPoolKey("tls", fmt.Sprintf("{caFile: %q, serverName: %s, certFile: %q, keyFile: %q}",
		c.CA.CertFile, apiName, c.FrontProxy.CertFile, c.FrontProxy.KeyFile))
	r.config.setPoolKey("identity", "front-proxy")
	r.config.setPoolKey("lease", "{selector: apiserver.kubernetes.io/identity=kube-apiserver}")
	c.useAPI(asAdmin)
	return r.addRemoteClient()
}

// kubectl calls address from a host.
func (c *cluster) kubectl(from *lab.Host, address string, as controlplane.Credentials) *controlplane.Kubectl {
	c.rig.t.Helper()
	kubectl, err := c.Kubectl(from, address, as)
	checkInstalled(c.rig.t, err)
	return kubectl
}

func (s *apiserver) start() {
	s.rig.t.Helper()
	check(s.rig.t, s.Start())
}

// awaitReady waits until lbd finds the server ready.
func (s *apiserver) awaitReady() {
	s.rig.t.Helper()
	eventually.Succeeds(s.rig.t, apiPatience, func() error { return s.rig.hasState(s.Name, ready) })
}
