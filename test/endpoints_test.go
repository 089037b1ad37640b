package test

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
)

// discoverAPIServers lists one server, and finds the others through it.
func (l *leaseRig) discoverAPIServers() {
	r := l.second
	r.config.members = r.config.members[:1]
	r.config.setPoolKey("endpoints", "{service: kubernetes, port: https}")
	r.reload()
	r.awaitState(ready, "cp-1", l.servers[1].Address, l.servers[2].Address)
	if backends := r.status().Pools[0].Backends; len(backends) != 3 || backends[0].Discovered || !backends[1].Discovered {
		l.t.Errorf("the pool holds %+v", backends)
	}
}

func podEndpoint(name, ip string) discoveryv1.Endpoint {
	return discoveryv1.Endpoint{Addresses: []string{ip}, TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: name}}
}

// putSlice makes or replaces an EndpointSlice of the Service "echo".
func (l *leaseRig) putSlice(name string, family discoveryv1.AddressType, port int32, endpoints ...discoveryv1.Endpoint) {
	l.t.Helper()
	client, err := discovery.NewForConfig(l.servers[1].AdminConfig())
	check(l.t, err)
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: "echo"}},
		AddressType: family, Endpoints: endpoints,
		Ports: []discoveryv1.EndpointPort{{Name: new("other"), Port: new(int32(9))}, {Name: new("echo"), Port: &port}},
	}
	all := client.EndpointSlices(metav1.NamespaceDefault)
	if _, err = all.Create(l.t.Context(), slice, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
		_, err = all.Update(l.t.Context(), slice, metav1.UpdateOptions{})
	}
	check(l.t, err)
}

func (r *rig) expectServedBy(want ...string) {
	r.t.Helper()
	if got := r.sample(60); !slices.Equal(slices.Sorted(maps.Keys(got)), want) {
		r.t.Fatalf("new connections went to %v, want %v", got, want)
	}
}

// discoverBackends turns the first node to a pool of echo servers, under dsr since
// that is the most particular. It ends the cluster.
func (l *leaseRig) discoverBackends() {
	const port = 7000 // echoPort
	r := l.first
	kubeconfig, err := l.WriteKubeconfig(l.servers[1].Address, l.asLBD)
	check(l.t, err)
	r.config = defaultConfig(mode{l4.DSR, usualMode.hook, l4.Maglev}, r.dir)
	r.config.kubernetes = []string{fmt.Sprintf("kubeconfig: %q", kubeconfig)}
	r.config.setPoolKey("endpoints", "{service: echo, port: echo}")
	r.config.setPoolKey("lease", "{}")
	var pods []discoveryv1.Endpoint
	for i := range 4 {
		name := r.addBackend().name
		pods = append(pods, podEndpoint(name, r.config.members[i].ip))
	}
	b4, b5, b6, b7 := pods[0], pods[1], pods[2], pods[3]
	r.config.members = nil
	r.reload()
	r.awaitAPI()
	if conn, err := r.dial(); err == nil {
		l.t.Fatalf("an empty pool sent a connection to %s", conn.backend)
	}

	l.putSlice("echo-a", discoveryv1.AddressTypeIPv4, port, b4, podEndpoint("vip", vip), podEndpoint("node", nodeIP), podEndpoint("unrouted", "192.0.2.1"))
	l.putSlice("echo-port", discoveryv1.AddressTypeIPv4, port+5, podEndpoint("other-port", "10.0.0.50"))
	l.putSlice("echo-six", discoveryv1.AddressTypeIPv6, port, podEndpoint("b4", "fd00::14"))
	l.putSlice("echo-b", discoveryv1.AddressTypeIPv4, port, b4, b5, b6, b7)
	r.awaitState(ready, "b4", "b5", "b6", "b7")
	r.expectServedBy("b4", "b5", "b6", "b7")
	if status := r.status(); len(status.Pools[0].Backends) != 4 || status.Error != "" || !strings.Contains(status.Kubernetes.Error, "left out 4 endpoints") {
		l.t.Errorf("with unfit endpoints, the status is %+v and %+v", status, status.Kubernetes)
	}

	held := r.open(60)
	b6.Conditions = discoveryv1.EndpointConditions{Ready: new(false), Serving: new(true), Terminating: new(true)}
	l.putSlice("echo-b", discoveryv1.AddressTypeIPv4, port, b5, b6)
	r.awaitReason("b6", "terminating")
	r.awaitReason("b7", "removed from the EndpointSlice")
	r.expectServedBy("b4", "b5")
	held.expectAlive(l.t, "their backends left the EndpointSlice")

	const seconds = 6
	renewed := time.Now()
	l.createLease(drainLease("outlives", "b5", renewed, seconds))
	r.awaitReason("b5", "Lease kube-system/outlives")
	eventually.Succeeds(l.t, patience, func() error {
		if text, err := os.ReadFile(filepath.Join(r.config.stateDir, "kubernetes.json")); !strings.Contains(string(text), "outlives") {
			return fmt.Errorf("the request is not saved: %s%w", text, err)
		}
		return nil
	})

	// As after a reboot in an outage, lbd has nothing but stateDir.
	for _, s := range l.servers {
		s.Kill()
	}
	_ = r.lbd.Stop(os.Kill) // it reports the signal
	r.mustRun("detach")
	r.startLBD()
	r.awaitState(ready, "b4", "b5")
	if early := renewed.Add(seconds * time.Second).Sub(r.backend("b5").Since); early > time.Millisecond {
		l.t.Errorf("b5 was ready %v before its drain request lapsed", early)
	}
	r.awaitReason("b6", "terminating")
	r.expectServedBy("b4", "b5")
	if k := r.status().Kubernetes; k.Connected || !strings.Contains(k.Error, "connection refused") {
		l.t.Errorf("with no API, the status is %+v", k)
	}
}
