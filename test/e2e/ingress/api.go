package ingress

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/controlplane"
	"github.com/lbd/lbd/test/internal/rig"
	"github.com/lbd/lbd/test/internal/rig/kuberig"
)

// apiIP is the address of the kube-apiserver, in every network that has it.
const apiIP = "10.0.0.11"

// apiServer is a kube-apiserver with its etcd. The user "lbd" has the rights of
// examples/rbac/ingress.yaml there.
type apiServer struct {
	plane  *controlplane.Plane
	server *controlplane.Server
}

// start adds the hosts to a segment, and returns once the server is ready.
func (a *apiServer) start(l *lab.Lab, lan *lab.Segment, dir string) (err error) {
	etcd, host := l.Host("etcd"), l.Host("cp-1")
	lan.Join(etcd, "eth0", rig.EtcdIP+"/24")
	lan.Join(host, "eth0", apiIP+"/24")
	if err := l.Err(); err != nil {
		return err
	}
	if a.plane, err = controlplane.New(controlplane.Options{Dir: dir, EtcdHost: etcd, EtcdIP: rig.EtcdIP}); err != nil {
		return err
	}
	if a.server, err = a.plane.AddServer(host, apiIP); err != nil {
		return err
	}
	if err := a.startServer(); err != nil {
		return err
	}
	kubectl, err := a.plane.Kubectl(host, a.server.Address, kuberig.AsAdmin)
	if err != nil {
		return err
	}
	_, err = kubectl.Run(context.Background(), "", "create", "--validate=strict", "-f", rig.Path("examples/rbac/ingress.yaml"))
	return err
}

// startServer starts the kube-apiserver, or starts it again, and waits until it is ready.
func (a *apiServer) startServer() error {
	if err := a.server.Start(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), kuberig.APIPatience)
	defer cancel()
	return a.server.AwaitReady(ctx)
}

func (a *apiServer) stop() {
	if a.plane != nil {
		a.plane.Close()
	}
}

// sharedAPI is an apiServer in a network of its own, so that it can outlive a test. The
// tests that never stop the API share one, because a start takes seconds of CPU.
type sharedAPI struct {
	apiServer
	lab *lab.Lab
	dir string
}

var (
	shared      sharedAPI
	startShared = sync.OnceValue(func() (err error) {
		if shared.dir, err = os.MkdirTemp("", "lbd-ingress-"); err != nil {
			return err
		}
		shared.lab = lab.New()
		return shared.start(shared.lab, shared.lab.Segment("lan"), shared.dir)
	})
)

func (a *sharedAPI) close() error {
	if a.lab == nil {
		return nil
	}
	a.stop()
	return errors.Join(a.lab.Close(), os.RemoveAll(a.dir))
}

// expose makes the server reachable at its usual address in a rig's network, until the test ends.
func (a *sharedAPI) expose(r *rig.Rig) {
	r.T.Helper()
	host := r.Lab.Host("api")
	r.LAN.Join(host, "eth0", apiIP+"/24")
	listener, err := host.Listen("tcp", a.server.Address)
	rig.Check(r.T, err)
	r.T.Cleanup(func() { listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go a.relay(r.T.Context(), client)
		}
	}()
}

// relay joins a client to the server, until either closes its connection or ctx ends.
func (a *sharedAPI) relay(ctx context.Context, client net.Conn) {
	defer client.Close()
	server, err := a.server.Host.Dial(ctx, "tcp", a.server.Address)
	if err != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client) // Each end sees a failure as a closed connection.
	}()
	_, _ = io.Copy(client, server)
}
