package test

import (
	"fmt"
	"net"
	"net/url"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/lab/labtest"
)

const (
	apiPort = "6443"
	// apiName is in every server's certificate, after the server's own name.
	apiName  = "kubernetes"
	apiToken = "test-admin"
	// proxyName is the first name in lbd's own certificate.
	proxyName = "lbd"

	// apiPatience bounds the start or the stop of a server.
	apiPatience = 2 * time.Minute
)

// cluster is a control plane: kube-apiservers on hosts of their own, and etcd
// in the test process.
type cluster struct {
	servers []*apiserver
	// authorities holds the certificate authority of each server, in PEM.
	authorities []byte
}

type apiserver struct {
	rig     *rig
	host    *lab.Host
	args    []string
	process *lab.Process
	// stopping is true from SIGTERM until the next process is ready.
	stopping atomic.Bool
}

// newCluster starts n servers, and makes them the config's pool.
func newCluster(r *rig, n int) *cluster {
	r.t.Helper()
	program, err := exec.LookPath("kube-apiserver")
	if err != nil {
		labtest.Skip(r.t, "this test needs kube-apiserver on PATH; `make test` installs it")
	}
	accountKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	check(r.t, err)
	accountKeyFile := r.write("account.key", accountKey)
	shared := []string{
		"--etcd-servers=" + startEtcd(r),
		"--token-auth-file=" + r.write("tokens.csv", []byte(apiToken+",admin,1,system:masters\n")),
		"--authorization-mode=Node,RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + accountKeyFile,
		"--service-account-signing-key-file=" + accountKeyFile,
		"--service-cluster-ip-range=10.96.0.0/24",
		"--shutdown-delay-duration=10s",
		"--shutdown-send-retry-after",
		"--shutdown-watch-termination-grace-period=5s",
	}

	c := &cluster{}
	for range n {
		host, ip := r.addServer("cp-")
		name := host.String()
		chain, key, err := cert.GenerateSelfSignedCertKey(name, nil, []string{apiName})
		check(r.t, err)
		c.authorities = append(c.authorities, chain...)
		s := &apiserver{rig: r, host: host, args: append([]string{
			name, program, "--advertise-address=" + ip,
			"--tls-cert-file=" + r.write(name+".crt", chain),
			"--tls-private-key-file=" + r.write(name+".key", key),
		}, shared...)}
		s.start()
		c.servers = append(c.servers, s)
	}

	r.config.port = apiPort
	r.config.pool = []string{
		fmt.Sprintf("tls: {caFile: %q, serverName: %s}", r.write("ca.crt", c.authorities), apiName),
		"health: {path: /readyz}",
	}
	return c
}

// startEtcd returns the URL for clients.
func startEtcd(r *rig) string {
	r.t.Helper()
	r.lan.Join(r.lab.Current("etcd"), "eth0", etcdIP+"/24")
	check(r.t, r.lab.Err())
	clients := []url.URL{{Scheme: "http", Host: net.JoinHostPort(etcdIP, "2379")}}
	peers := []url.URL{{Scheme: "http", Host: "127.0.0.1:2380"}}
	config := embed.NewConfig()
	config.Dir, config.UnsafeNoFsync, config.LogLevel = r.t.TempDir(), true, "fatal"
	config.ListenClientUrls, config.AdvertiseClientUrls = clients, clients
	config.ListenPeerUrls, config.AdvertisePeerUrls = peers, peers
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	etcd, err := embed.StartEtcd(config)
	check(r.t, err)
	r.t.Cleanup(etcd.Close)
	select {
	case <-etcd.Server.ReadyNotify():
	case <-time.After(patience):
		r.t.Fatal("etcd did not become ready")
	}
	return clients[0].String()
}

// isStopping tells whether the named server may turn work away just now. Any
// server may be behind the proxy's name.
func (c *cluster) isStopping(name string) bool {
	for _, s := range c.servers {
		if s.stopping.Load() && (name == s.host.String() || name == proxyName) {
			return true
		}
	}
	return false
}

func (s *apiserver) start() {
	s.rig.t.Helper()
	process := s.rig.start(s.host, withHostname.command(s.args...))
	s.rig.t.Cleanup(func() { _ = process.Stop(syscall.SIGKILL) }) // before etcd, which would wait for it
	s.process = process
}

// awaitReady waits until lbd finds the server ready.
func (s *apiserver) awaitReady() {
	s.rig.t.Helper()
	eventuallyWithin(s.rig.t, apiPatience, func() error { return s.rig.hasState(s.host.String(), ready) })
}

// restart calls meanwhile when the old process has ended.
func (s *apiserver) restart(meanwhile func()) {
	s.rig.t.Helper()
	s.stopping.Store(true)
	defer s.stopping.Store(false)
	timer := time.AfterFunc(apiPatience, func() { _ = s.process.Kill() })
	err := s.process.Stop(syscall.SIGTERM)
	timer.Stop()
	if err != nil {
		s.rig.t.Fatalf("%s did not stop gracefully: %v", s.host, err)
	}
	check(s.rig.t, s.rig.hasState(s.host.String(), draining))
	meanwhile()
	s.start()
	s.awaitReady()
}
