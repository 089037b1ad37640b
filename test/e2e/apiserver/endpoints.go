package apiserver

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	discovery "k8s.io/client-go/kubernetes/typed/discovery/v1"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/rig"
)

// discoverAPIServers lists one server, and finds the others through it.
func (l *leaseRig) discoverAPIServers() {
	r := l.second
	r.Config.Members = r.Config.Members[:1]
	r.Config.SetPoolKey("endpoints", "{service: kubernetes, port: https}")
	r.Reload()
	r.AwaitState(rig.Ready, "cp-1", l.Servers[1].Address, l.Servers[2].Address)
	if backends := r.Status().Pools[0].Backends; len(backends) != 3 || backends[0].Discovered || !backends[1].Discovered {
		l.t.Errorf("the pool holds %+v", backends)
	}
}

func podEndpoint(name, ip string) discoveryv1.Endpoint {
	return discoveryv1.Endpoint{Addresses: []string{ip}, TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: name}}
}

// putSlice makes or replaces an EndpointSlice of the Service "echo".
func (l *leaseRig) putSlice(name string, family discoveryv1.AddressType, port int32, endpoints ...discoveryv1.Endpoint) {
	l.t.Helper()
	client, err := discovery.NewForConfig(l.Servers[1].AdminConfig())
	rig.Check(l.t, err)
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: "echo"}},
		AddressType: family, Endpoints: endpoints,
		Ports: []discoveryv1.EndpointPort{{Name: new("other"), Port: new(int32(9))}, {Name: new("echo"), Port: &port}},
	}
	all := client.EndpointSlices(metav1.NamespaceDefault)
	if _, err = all.Create(l.t.Context(), slice, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
		_, err = all.Update(l.t.Context(), slice, metav1.UpdateOptions{})
	}
	rig.Check(l.t, err)
}

func expectServedBy(r *rig.Rig, want ...string) {
	r.T.Helper()
	if got := r.Sample(60); !slices.Equal(slices.Sorted(maps.Keys(got)), want) {
		r.T.Fatalf("new connections went to %v, want %v", got, want)
	}
}

// discoverBackends gives the first node a pool of echo servers from EndpointSlices. It uses dsr, which
// demands the most of a backend's address. It stops the cluster, so it must be the last step.
func (l *leaseRig) discoverBackends() {
	const port = 7000 // rig.EchoPort
	r := l.first
	kubeconfig, err := l.WriteKubeconfig(l.Servers[1].Address, l.asLBD)
	rig.Check(l.t, err)
	r.Config = rig.DefaultConfig(rig.Mode{Forward: l4.DSR, Hook: rig.UsualMode.Hook, Balance: l4.Maglev}, r.Dir)
	r.Config.Kubernetes = []string{fmt.Sprintf("kubeconfig: %q", kubeconfig)}
	r.Config.SetPoolKey("endpoints", "{service: echo, port: echo}")
	r.Config.SetPoolKey("lease", "{}")
	var pods []discoveryv1.Endpoint
	for i := range 4 {
		name := r.AddBackend().Name
		pods = append(pods, podEndpoint(name, r.Config.Members[i].IP))
	}
	b4, b5, b6, b7 := pods[0], pods[1], pods[2], pods[3]
	r.Config.Members = nil
	r.Reload()
	r.AwaitAPI()
	if conn, err := r.Dial(); err == nil {
		l.t.Fatalf("an empty pool sent a connection to %s", conn.Backend)
	}

	l.putSlice("echo-a", discoveryv1.AddressTypeIPv4, port, b4, podEndpoint("vip", rig.VIP), podEndpoint("node", rig.NodeIP), podEndpoint("unrouted", "192.0.2.1"))
	l.putSlice("echo-port", discoveryv1.AddressTypeIPv4, port+5, podEndpoint("other-port", "10.0.0.50"))
	l.putSlice("echo-six", discoveryv1.AddressTypeIPv6, port, podEndpoint("b4", "fd00::14"))
	l.putSlice("echo-b", discoveryv1.AddressTypeIPv4, port, b4, b5, b6, b7)
	r.AwaitState(rig.Ready, "b4", "b5", "b6", "b7")
	expectServedBy(r, "b4", "b5", "b6", "b7")
	if status := r.Status(); len(status.Pools[0].Backends) != 4 || status.Error != "" || !strings.Contains(status.Kubernetes.Error, "left out 4 endpoints") {
		l.t.Errorf("with unfit endpoints, the status is %+v and %+v", status, status.Kubernetes)
	}

	held := r.Open(60)
	b6.Conditions = discoveryv1.EndpointConditions{Ready: new(false), Serving: new(true), Terminating: new(true)}
	l.putSlice("echo-b", discoveryv1.AddressTypeIPv4, port, b5, b6)
	awaitReason(r, "b6", "terminating")
	awaitReason(r, "b7", "removed from the EndpointSlice")
	expectServedBy(r, "b4", "b5")
	held.ExpectAlive(l.t, "their backends left the EndpointSlice")

	const seconds = 6
	renewed := time.Now()
	l.createLease(drainLease("outlives", "b5", renewed, seconds))
	awaitReason(r, "b5", "Lease kube-system/outlives")
	eventually.Succeeds(l.t, rig.Patience, func() error {
		if text, err := os.ReadFile(filepath.Join(r.Config.StateDir, "kubernetes.json")); !strings.Contains(string(text), "outlives") {
			return fmt.Errorf("the request is not saved: %s%w", text, err)
		}
		return nil
	})

	// As after a reboot in an outage, lbd has nothing but stateDir.
	for _, s := range l.Servers {
		s.Kill()
	}
	_ = r.LBD.Stop(os.Kill) // it reports the signal
	r.MustRun("detach")
	r.StartLBD()
	r.AwaitState(rig.Ready, "b4", "b5")
	if early := renewed.Add(seconds * time.Second).Sub(r.Backend("b5").Since); early > time.Millisecond {
		l.t.Errorf("b5 was ready %v before its drain request lapsed", early)
	}
	awaitReason(r, "b6", "terminating")
	expectServedBy(r, "b4", "b5")
	if k := r.Status().Kubernetes; k.Connected || !strings.Contains(k.Error, "connection refused") {
		l.t.Errorf("with no API, the status is %+v", k)
	}
}
