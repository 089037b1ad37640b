package apiserver

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/controlplane"
	"github.com/lbd/lbd/test/internal/rig"
	"github.com/lbd/lbd/test/internal/rig/kuberig"
)

// A leader renews every 2 s, and exits once it has tried for 10 s. These are the
// defaults of --leader-elect-retry-period and --leader-elect-renew-deadline.
const (
	retryPeriod   = 2 * time.Second
	renewDeadline = 10 * time.Second
)

// leaderRig is one apiserver, which has the addresses of all three in the guide.
type leaderRig struct {
	*rig.Rig
	plane *controlplane.Plane
	// leases calls the server without lbd.
	leases coordination.LeaseInterface
}

func newLeaderRig(t *testing.T, m rig.Mode) *leaderRig {
	t.Helper()
	r := rig.New(t, m)
	c := kuberig.NewClusterWith(r, 0)
	// Doctor expects the listen address in the certificate.
	serving, err := c.CA.IssueServing("cp-1", rig.VIP)
	rig.Check(t, err)
	server := c.StartServer("--tls-cert-file="+serving.CertFile, "--tls-private-key-file="+serving.KeyFile)
	server.Host.AddAddress("eth0", "10.0.0.12/24")
	server.Host.AddAddress("eth0", "10.0.0.13/24")
	rig.Check(t, r.Lab.Err())
	c.AwaitServing()
	client, err := coordination.NewForConfig(server.AdminConfig())
	rig.Check(t, err)
	return &leaderRig{r, c.Plane, client.Leases(metav1.NamespaceSystem)}
}

// in returns the rig for a subtest, with a config of its own.
func (l *leaderRig) in(t *testing.T) *leaderRig {
	own := *l.Rig
	own.T, own.Config = t, l.Config.Clone()
	return &leaderRig{&own, l.plane, l.leases}
}

// startOneNode starts an lbd that adds the VIP itself, and clears it away after the test.
func (l *leaderRig) startOneNode() {
	l.T.Helper()
	l.SaveConfig()
	l.startAtHighPriority()
	l.T.Cleanup(func() {
		_ = l.LBD.Stop(syscall.SIGTERM) // A failed test may have left it stopped.
		l.MustRun("detach")
	})
	l.AwaitState(rig.Ready, "cp-1")
}

// highPriority returns an lbd command that runs at the highest priority. Otherwise a busy machine could
// leave the VIP absent for the whole renewDeadline, which would cost the leases under any balancer.
func (l *leaderRig) highPriority(name string) *exec.Cmd {
	return rig.Installed(l.T, "nice", append([]string{"-n", "-20"}, l.Command(name).Args...)...)
}

func (l *leaderRig) startAtHighPriority() {
	l.T.Helper()
	l.LBD = l.Start(l.Node, l.highPriority("run"))
	l.AwaitReady()
}

// leader is a component that holds its Lease.
type leader struct {
	component controlplane.Component
	process   *lab.Process
	// elected is the Lease as the process held it before the test disturbed it.
	elected coordinationv1.LeaseSpec
}

// leaders are a controller-manager and a scheduler on the rig's client.
type leaders struct {
	*leaderRig
	all []leader
	// ports are those of the client's connections to the VIP, once both had been elected.
	ports []uint16
}

// elect starts both components as clients of the VIP, and returns once they lead.
func (l *leaderRig) elect() leaders {
	l.T.Helper()
	ls := leaders{leaderRig: l}
	for _, component := range []controlplane.Component{controlplane.ControllerManager, controlplane.Scheduler} {
		cmd, err := l.plane.Command(component, kuberig.APIVIP(l.Rig))
		kuberig.CheckInstalled(l.T, err)
		process := l.Start(l.Client, cmd)
		l.T.Cleanup(func() {
			_ = process.Stop(os.Kill)
			// The next test's leader would have to wait for the Lease to run out.
			_ = l.leases.Delete(context.Background(), string(component), metav1.DeleteOptions{})
		})
		ls.all = append(ls.all, leader{component: component, process: process})
	}
	// By the second renewal, they have opened all the connections that they need.
	settled := time.Now().Add(retryPeriod)
	for i := range ls.all {
		ls.all[i].elected = ls.awaitRenewal(ls.all[i], settled)
	}
	ls.ports = ls.connectedPorts()
	return ls
}

// awaitRenewal returns the first state of a leader's Lease that is newer than a moment.
func (ls leaders) awaitRenewal(one leader, after time.Time) (spec coordinationv1.LeaseSpec) {
	ls.T.Helper()
	eventually.Succeeds(ls.T, kuberig.APIPatience, func() error {
		select {
		case <-one.process.Done():
			ls.T.Fatalf("%s has exited: %v", one.component, one.process.Wait())
		case <-time.After(100 * time.Millisecond):
		}
		lease, err := ls.leases.Get(ls.T.Context(), string(one.component), metav1.GetOptions{})
		if err != nil {
			return err
		}
		if spec = lease.Spec; !spec.RenewTime.After(after) {
			return fmt.Errorf("%s last renewed its Lease at %v", one.component, spec.RenewTime)
		}
		return nil
	})
	return spec
}

func (ls leaders) signal(signal syscall.Signal) {
	ls.T.Helper()
	for _, one := range ls.all {
		rig.Check(ls.T, one.process.Signal(signal))
	}
}

// expectStillLeading checks the leaders after their connections were lost. It waits for a renewal later
// than the moment at which a hung leader would have exited.
func (ls leaders) expectStillLeading() {
	ls.T.Helper()
	deadline := time.Now().Add(retryPeriod + renewDeadline)
	for _, one := range ls.all {
		now, then := ls.awaitRenewal(one, deadline), one.elected
		if *now.HolderIdentity != *then.HolderIdentity || *now.LeaseTransitions != *then.LeaseTransitions || !now.AcquireTime.Equal(then.AcquireTime) {
			ls.T.Errorf("the Lease of %s changed hands: it was %v, and is %v", one.component, &then, &now)
		}
	}
	opened := slices.DeleteFunc(ls.connectedPorts(), func(port uint16) bool { return slices.Contains(ls.ports, port) })
	if len(opened) < len(ls.all) {
		ls.T.Errorf("the leaders opened %d new connections, so the test did not take one from each", len(opened))
	}
}

// connectedPorts returns the client's port of each connection that it has to the VIP.
func (l *leaderRig) connectedPorts() (ports []uint16) {
	l.T.Helper()
	rig.Check(l.T, l.Client.Do(func() error {
		sockets, err := netlink.SocketDiagTCP(syscall.AF_INET)
		for _, s := range sockets {
			if s.State == netlink.TCP_ESTABLISHED && s.ID.Destination.String() == rig.VIP {
				ports = append(ports, s.ID.SourcePort)
			}
		}
		return err
	}))
	return ports
}

// plainClient is a connection to the API that does nothing unless it is told to.
type plainClient struct {
	t    *testing.T
	conn *tls.Conn
}

func (l *leaderRig) connectPlainly() plainClient {
	l.T.Helper()
	ctx, cancel := context.WithTimeout(l.T.Context(), rig.ReplyTimeout)
	defer cancel()
	socket, err := l.Client.Dial(ctx, "tcp", kuberig.APIVIP(l.Rig))
	rig.Check(l.T, err)
	l.T.Cleanup(func() { socket.Close() })
	c := plainClient{l.T, tls.Client(socket, &tls.Config{RootCAs: l.plane.CA.Roots(), ServerName: kuberig.APIName})}
	// After a response, no byte is unacknowledged. One that was would put the connection
	// in TCP's backoff, which would hold the next request back and be timed with it.
	rig.Check(l.T, c.request())
	return c
}

func (c plainClient) request() error {
	if err := c.conn.SetDeadline(time.Now().Add(rig.ReplyTimeout)); err != nil {
		return err
	}
	if _, err := io.WriteString(c.conn, "GET /version HTTP/1.1\r\nHost: kubernetes\r\n\r\n"); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(c.conn), nil)
	if err != nil {
		return err
	}
	return response.Body.Close() // This reads the body to its end.
}

// expectReset sends a request, and times the reset that must answer it.
func (c plainClient) expectReset(limit time.Duration) {
	c.t.Helper()
	sent := time.Now()
	err := c.request()
	took := time.Since(sent)
	if !errors.Is(err, syscall.ECONNRESET) || took > limit {
		c.t.Errorf("a plain client's request ended after %v with the error %v, want a reset within %v", rig.Round(took), err, limit)
		return
	}
	c.t.Logf("a plain client was reset after %v", took.Round(10*time.Microsecond))
}

// hasAnnounced returns nil once the client sends the VIP's packets to this node.
func (n *pairNode) hasAnnounced() error {
	var own net.HardwareAddr
	rig.Check(n.T, n.Node.Do(func() error {
		eth0, err := netlink.LinkByName("eth0")
		if err == nil {
			own = eth0.Attrs().HardwareAddr
		}
		return err
	}))
	return n.Client.Do(func() error {
		neighbours, err := netlink.NeighList(0, netlink.FAMILY_V4)
		if err == nil && !slices.ContainsFunc(neighbours, func(e netlink.Neigh) bool { return e.IP.String() == rig.VIP && slices.Equal(e.HardwareAddr, own) }) {
			return fmt.Errorf("the client does not have %s at the address of %s", rig.VIP, n.Node)
		}
		return err
	})
}
