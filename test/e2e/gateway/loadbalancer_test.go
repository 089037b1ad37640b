package gateway

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/kubelab"
	"github.com/lbd/lbd/test/internal/rig"
)

// nameAt returns the name of the [Backend] that answers a host on port 9000 of an address.
func nameAt(from *lab.Host, network, ip string, timeout time.Duration) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	conn, err := from.Dial(ctx, network, net.JoinHostPort(ip, "9000"))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return "", err
	}
	if network == "tcp" {
		line, err := bufio.NewReader(conn).ReadString('\n')
		return strings.TrimSpace(line), err
	}
	if _, err := io.WriteString(conn, "name"); err != nil {
		return "", err
	}
	answer := make([]byte, 64)
	n, err := conn.Read(answer)
	return string(answer[:n]), err
}

// awaitSpread waits until 20 connections in a row succeed, and reach that many backends, whose names it returns.
func awaitSpread(t *testing.T, from *lab.Host, network, ip string, backends int) (names []string) {
	t.Helper()
	eventually.Succeeds(t, rig.Patience, func() error {
		names = nil
		for range 20 {
			name, err := nameAt(from, network, ip, time.Second)
			if err != nil {
				return fmt.Errorf("%s to %s: %w", network, ip, err)
			}
			names = append(names, name)
		}
		slices.Sort(names)
		if names = slices.Compact(names); len(names) != backends {
			return fmt.Errorf("%s to %s reaches %q, want %d backends", network, ip, names, backends)
		}
		return nil
	})
	return names
}

func TestLoadBalancerServices(t *testing.T) {
	rig.Parallel(t)
	g := Own(t, kubelab.Options{})
	addresses := UsualKeys[0]
	node := g.AddNode(addresses, "loadBalancers: {}")
	node.Start()
	one, two := g.StartBackend("one", nil), g.StartBackend("two", nil)
	g.SetEndpoints("web", one, two)
	const ip, ip6 = "10.0.2.200", "fd00::1:1f0"
	apply := func(keys string) {
		g.Apply(`{apiVersion: v1, kind: Service, metadata: {name: web, annotations: {metallb.io/loadBalancerIPs: "%s,%s", lbd/sharing-key: web}},
			spec: {ipFamilyPolicy: RequireDualStack,
			ports: [{name: tcp, port: 9000, nodePort: 30900}, {name: udp, port: 9000, nodePort: 30900, protocol: UDP}], %s}}`, ip, ip6, keys)
	}
	awaitCondition := func(name, reason string) {
		s := &corev1.Service{}
		g.Await(name, s, func() error { return HasCondition(s, s.Status.Conditions, "lbd/Programmed", reason) })
	}
	awaitEverywhere := func(backends int) {
		for _, network := range []string{"tcp", "udp"} {
			awaitSpread(t, g.Client, network, ip, backends)
			awaitSpread(t, g.Client, network, ip6, backends)
		}
	}

	t.Log("TCP and UDP on one port, in both families, at the requested addresses")
	apply("type: LoadBalancer")
	awaitCondition("web", "Programmed")
	if got := g.AwaitLoadBalancer("web"); !slices.Equal(got, []string{ip, ip6}) {
		t.Errorf("the addresses are %q", got)
	}
	awaitEverywhere(2)
	awaitSpread(t, one.Host, "tcp", ip, 2)
	awaitSpread(t, node.Node, "tcp", ip, 2)

	t.Log("the kernel carries a connection through a restart, even if a file in stateDir is lost")
	conn, err := g.Client.Dial(t.Context(), "tcp", net.JoinHostPort(ip6, "9000"))
	rig.Check(t, err)
	defer conn.Close()
	rig.Check(t, conn.SetDeadline(time.Now().Add(3*rig.Patience)))
	lines := bufio.NewScanner(conn)
	lines.Scan() // The backend's name.
	for _, lost := range []string{"nothing", "ingresses.json"} {
		node.Kill()
		rig.Check(t, os.RemoveAll(filepath.Join(node.Config.StateDir, lost)))
		node.Start()
		if _, err := io.WriteString(conn, "again\n"); err != nil || !lines.Scan() || lines.Text() != "again" {
			t.Fatalf("having lost %s, the echo is %q: %v", lost, lines.Text(), errors.Join(err, lines.Err()))
		}
	}

	t.Log("another Service can have that address only if both agree to share it")
	g.SetEndpoints("late", one)
	const late = `{apiVersion: v1, kind: Service, metadata: {name: late, annotations: {metallb.universe.tf/allow-shared-ip: %s}},
		spec: {type: LoadBalancer, loadBalancerIP: %s, ports: [{name: http, port: 80}]}}`
	g.Apply(late, "other", ip)
	awaitCondition("late", "AddressNotUsable")
	g.Apply(late, "web", ip)
	awaitCondition("late", "Programmed")
	g.AwaitBackend("http://"+ip, "one")
	g.Delete(&corev1.Service{}, "late")

	t.Run("a node that also serves Gateways follows the same holder", func(t *testing.T) {
		other := g.NewNode(t, g.Client, UsualKeys...)
		other.Start()
		eventually.Succeeds(t, rig.Patience, func() error {
			if first, second := addressesAt(node), addressesAt(other); !first.Holds() || !second.Confirmed || second.Holder != first.Node {
				return fmt.Errorf("one node says %+v, and the other %+v", first, second)
			}
			return nil
		})
	})

	t.Log("affinity")
	apply("type: LoadBalancer, sessionAffinity: ClientIP")
	awaitEverywhere(1)

	t.Log("a range of one family shuts out the other family too")
	apply(fmt.Sprintf("type: LoadBalancer, loadBalancerSourceRanges: [%s/32]", kubelab.ClientIP))
	awaitSpread(t, g.Client, "tcp", ip, 2)
	awaitSpread(t, g.Client, "udp", ip, 2)
	for from, to := range map[*lab.Host]string{g.Client: ip6, one.Host: ip} {
		for _, network := range []string{"tcp", "udp"} {
			if name, err := nameAt(from, network, to, 100*time.Millisecond); err == nil {
				t.Errorf("%s reached %s at %s by %s", from, name, to, network)
			}
		}
	}

	t.Run("the client's address", func(t *testing.T) { g.For(t).checkClientAddress(node, one) })

	t.Log("node ports")
	apply("type: LoadBalancer")
	g.addWorker("worker", 30900)
	node.Config.Kubernetes = []string{node.Config.Kubernetes[0], addresses, "loadBalancers: {nodePorts: true}"}
	node.Reload()
	for network, to := range map[string]string{"tcp": ip, "udp": ip6} {
		if names := awaitSpread(t, g.Client, network, to, 1); names[0] != "worker" {
			t.Errorf("%s reaches %q", network, names)
		}
	}

	t.Log("a change of type frees everything")
	apply("type: NodePort")
	s := &corev1.Service{}
	g.Await("web", s, func() error {
		if status := node.Status(); len(s.Status.Conditions) > 0 || len(status.Services) > 0 || slices.ContainsFunc(status.Pools, func(p admin.Pool) bool { return len(p.Backends) > 0 }) {
			return fmt.Errorf("it has the conditions %+v, and lbd has %+v", s.Status.Conditions, status.Services)
		}
		return node.Node.Do(func() error {
			held, err := net.InterfaceAddrs()
			if slices.ContainsFunc(held, func(a net.Addr) bool { return a.String() == ip+"/32" }) {
				return errors.New("the node still has its address")
			}
			return err
		})
	})
}

// checkClientAddress does as lbd advises for a Service that wants its clients' addresses.
func (g *Rig) checkClientAddress(node *kubelab.Node, pod *Backend) {
	const manifest = `{apiVersion: v1, kind: Service, metadata: {name: mail, annotations: {%s}},
		spec: {type: LoadBalancer, externalTrafficPolicy: Local, ipFamilyPolicy: RequireDualStack, ports: [{name: tcp, port: 9000}]}}`
	s := &corev1.Service{}
	g.SetEndpoints("mail", pod)
	g.Apply(manifest, "")
	defer g.Delete(&corev1.Service{}, "mail")
	g.Await("mail", s, func() error {
		return errors.Join(HasCondition(s, s.Status.Conditions, "lbd/Programmed", "Programmed"),
			HasCondition(s, s.Status.Conditions, "lbd/ClientAddressPreserved", "ClientAddressLost"))
	})
	expectWords(g.T, node.MustRun("status"), "/mail: externalTrafficPolicy is Local", "lbd/proxy-protocol")

	g.Apply(manifest, "lbd/proxy-protocol: v1")
	g.Await("mail", s, func() error {
		if len(s.Status.Conditions) != 1 {
			return fmt.Errorf("it has the conditions %+v", s.Status.Conditions)
		}
		return nil
	})
	for _, ip := range g.AwaitLoadBalancer("mail") {
		conn, err := g.Client.Dial(g.T.Context(), "tcp", net.JoinHostPort(ip, "9000"))
		rig.Check(g.T, err)
		rig.Check(g.T, conn.SetDeadline(time.Now().Add(rig.Patience)))
		lines := bufio.NewScanner(conn)
		lines.Scan() // The pod sends its name, and then echoes the header.
		lines.Scan()
		client, port, _ := net.SplitHostPort(conn.LocalAddr().String())
		expectWords(g.T, lines.Text(), "PROXY TCP", fmt.Sprintf(" %s %s %s 9000", client, ip, port))
		conn.Close()
	}
}

// addWorker adds a ready Node that answers on a node port as a [Backend] does on port 9000, in place of kube-proxy.
func (g *Rig) addWorker(name string, nodePort int) {
	g.T.Helper()
	b := &Backend{g.AddPodHost(name), name}
	tcp, err := b.Host.Listen("tcp", fmt.Sprint(":", nodePort))
	rig.Check(g.T, err)
	g.T.Cleanup(func() { tcp.Close() })
	udp, err := b.Host.ListenPacket("udp", fmt.Sprint(":", nodePort))
	rig.Check(g.T, err)
	g.T.Cleanup(func() { udp.Close() })
	go b.serveTCP(tcp)
	go b.serveUDP(udp)
	rig.Check(g.T, g.API.Create(g.T.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{
		Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: b.IP}, {Type: corev1.NodeInternalIP, Address: b.IP6}},
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
	}}))
}
