package test

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
)

// TestLBDFollowsACluster is one test so that its steps share three apiservers.
func TestLBDFollowsACluster(t *testing.T) {
	t.Parallel()
	l := newLeaseRig(t)
	l.first.startLBD()
	l.second.startLBD()
	l.awaitServing()

	l.step("rights", (*leaseRig).rights)
	l.step("drain commands", (*leaseRig).drainWithCommands)
	// The second node needs up to 22 s to see this, so other steps fill the wait.
	l.mustKubectl(blockRenewals, "create", "--validate=false", "-f", "-")
	l.step("apiserver-style Leases", func(l *leaseRig) {
		l.heartbeats(apiserverStyle, fmt.Sprintf("{selector: style=apiserver, staleAfter: %v}", quickStaleAfter))
	})
	l.step("konnectivity-style Leases", func(l *leaseRig) { l.heartbeats(konnectivityStyle, "{selector: style=konnectivity}") })
	l.step("drain Lease from kubectl", (*leaseRig).drainWithKubectl)
	l.step("an apiserver's own Lease", (*leaseRig).ownLease)
	l.step("etcd outage", (*leaseRig).etcdOutage)
	l.step("the apiservers' own endpoints", (*leaseRig).discoverAPIServers)
	l.step("frozen apiserver", (*leaseRig).frozenServer)
	l.step("endpoints, and a start with no API", (*leaseRig).discoverBackends)
}

// rights starts with nodes that began before the API did, and may read nothing yet.
func (l *leaseRig) rights() {
	l.first.awaitState(ready, apiserverNames...)
	eventually.Succeeds(l.t, patience, func() error {
		if k := l.first.status().Kubernetes; k.Connected || !strings.Contains(k.Error, "examples/rbac") {
			return fmt.Errorf("with no rights, the status is %+v", k)
		}
		return nil
	})
	l.applyRBAC("read.yaml")
	l.first.mustRefuse("forbidden", "drain", "pool/cp-1", "--cluster", "--for", "1m")
	l.applyRBAC("drain.yaml")
	for _, node := range l.nodes() {
		node.awaitAPI()
		node.awaitState(ready, apiserverNames...)
		node.awaitLeases(admin.Leases{Fresh: 3})
	}

	client, err := coordination.NewForConfig(l.Config(l.first.client, l.servers[0].Address, l.asLBD))
	check(l.t, err)
	eventually.Succeeds(l.t, patience, func() error {
		err := client.Leases(metav1.NamespaceSystem).Delete(l.t.Context(), l.identityLease("cp-1").Name, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil || !strings.Contains(err.Error(), "only Leases labelled lbd/drain") {
			return fmt.Errorf("lbd's user, deleting an apiserver's Lease: %w", err)
		}
		return nil
	})
}

func (l *leaseRig) identityLease(server string) coordinationv1.Lease {
	l.t.Helper()
	list, err := l.leases.List(l.t.Context(), metav1.ListOptions{LabelSelector: identitySelector + ",kubernetes.io/hostname=" + server})
	if err != nil || len(list.Items) != 1 {
		l.t.Fatalf("the Leases of %s: %v, %v", server, list, err)
	}
	return list.Items[0]
}

// reached returns the servers that new connections to the first node get.
func (l *leaseRig) reached() map[string]int {
	l.t.Helper()
	counts := map[string]int{}
	for range 40 {
		raw, err := l.first.client.Dial(l.t.Context(), "tcp", l.first.apiVIP())
		check(l.t, err)
		conn := tls.Client(raw, &tls.Config{RootCAs: l.CA.Roots(), ServerName: apiName})
		check(l.t, conn.HandshakeContext(l.t.Context()))
		counts[conn.ConnectionState().PeerCertificates[0].DNSNames[0]]++
		conn.Close()
	}
	return counts
}

func (l *leaseRig) expectReached(server string, want bool) {
	l.t.Helper()
	if counts := l.reached(); counts[server] > 0 != want {
		l.t.Fatalf("new connections went to %v; want any for %s: %v", counts, server, want)
	}
}

func (l *leaseRig) drainWithKubectl() {
	const seconds = 6
	renewed := time.Now()
	l.createLease(drainLease("upgrade", "cp-1", renewed, seconds))
	created := time.Now()
	for _, node := range l.nodes() {
		node.awaitReason("cp-1", "Lease kube-system/upgrade")
	}
	took := time.Since(created)
	l.t.Logf("both nodes drained cp-1 within %v of kubectl's return", ms(took))
	if took > 2*time.Second {
		l.t.Error("want at most 2s")
	}

	for _, node := range l.nodes() {
		node.awaitState(ready, "cp-1")
		if late := node.backend("cp-1").Since.Sub(renewed.Add(seconds * time.Second)); late < -time.Millisecond || late > 2*time.Second {
			l.t.Errorf("the request ended %v after its time", late)
		}
	}
}

func (l *leaseRig) drainWithCommands() {
	first, second := l.first, l.second
	l.createLease(drainLease("lapsed", "cp-1", time.Now().Add(-time.Hour), 60))
	first.mustRun("drain", "pool/cp-1", "--cluster", "--for", "1m")
	check(l.t, first.hasState("cp-1", draining))
	l.expectReached("cp-1", false)
	second.awaitReason("cp-1", "drain request (Lease")
	second.mustRun("drain", "pool/"+l.servers[0].Address, "--cluster", "--for", "1h")
	first.awaitReason("cp-1", "59m")
	list, err := l.leases.List(l.t.Context(), metav1.ListOptions{LabelSelector: "lbd/drain"})
	if err != nil || len(list.Items) != 2 {
		l.t.Fatalf("want kubectl's lapsed Lease and one that was renewed: %v, %v", list, err)
	}

	first.mustRefuse("lbd undrain --cluster", "undrain", "pool/cp-1")
	first.mustRun("drain", "pool/cp-2")
	first.mustRefuse("--force", "drain", "pool/cp-3", "--cluster", "--for", "1m")
	check(l.t, second.hasState("cp-2", ready))

	// With every server drained, lbd must still reach one, or it could never undo that.
	first.mustRun("drain", "pool/cp-3", "--force")
	first.mustRun("undrain", "pool/cp-1", "--cluster")
	check(l.t, first.hasState("cp-1", ready))
	second.awaitState(ready, "cp-1")
	if list, err = l.leases.List(l.t.Context(), metav1.ListOptions{LabelSelector: "lbd/drain"}); err != nil || len(list.Items) != 0 {
		l.t.Fatalf("want no drain Lease left: %v, %v", list, err)
	}
	first.mustRun("undrain", "pool/cp-2")
	first.mustRun("undrain", "pool/cp-3")
	first.awaitState(ready, apiserverNames...)
}

func (l *leaseRig) heartbeats(style leaseStyle, key string) {
	r, renewer := l.first, l.renew(style)
	r.config.setPoolKey("lease", key)
	r.reload()
	r.awaitAPI()
	r.awaitLeases(admin.Leases{Fresh: 3})
	r.awaitState(ready, apiserverNames...)

	stopped := time.Now()
	renewer.skip("cp-1")
	b := r.awaitReason("cp-1", "not renewed within 3s")
	l.t.Logf("cp-1 drained %v after its renewals stopped", ms(b.Since.Sub(stopped)))
	if !b.ResetAt.IsZero() {
		l.t.Errorf("its connections are to be reset at %v", b.ResetAt)
	}
	r.awaitLeases(admin.Leases{Fresh: 2, Stale: 1})
	r.killAndRestartLBD()
	if again := r.awaitReason("cp-1", "stale Lease"); again.Since.Sub(b.Since).Abs() > 10*time.Millisecond {
		l.t.Errorf("after a restart it has drained since %v, not %v", again.Since, b.Since)
	}
	l.expectReached("cp-1", false)
	renewer.skip("")
	r.awaitState(ready, "cp-1")
	l.expectReached("cp-1", true)

	renewer.skip("cp-2")
	check(l.t, l.leases.Delete(l.t.Context(), style("cp-2").Name, metav1.DeleteOptions{}))
	r.awaitReason("cp-2", "deleted")
	l.expectReached("cp-2", false)
	renewer.skip("")
	r.awaitState(ready, "cp-2")
}

// blockRenewals leaves cp-3 healthy, but unable to renew its Lease.
const blockRenewals = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: block}
spec:
  matchConstraints:
    objectSelector: {matchLabels: {apiserver.kubernetes.io/identity: kube-apiserver, kubernetes.io/hostname: cp-3}}
    resourceRules: [{apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [UPDATE]}]
  validations: [{expression: "false"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: block}
spec: {policyName: block, validationActions: [Deny]}
`

func (l *leaseRig) ownLease() {
	l.second.awaitReason("cp-3", "not renewed within 12s")
	l.mustKubectl("", "delete", "validatingadmissionpolicybinding", "block", "--wait=false")

	// The next renewal makes it again, and must not come before the test has looked.
	eventually.Succeeds(l.t, patience, func() error {
		if age := time.Since(l.identityLease("cp-1").Spec.RenewTime.Time); age > 7*time.Second {
			return fmt.Errorf("cp-1's Lease is %v old", age)
		}
		return nil
	})
	check(l.t, l.leases.Delete(l.t.Context(), l.identityLease("cp-1").Name, metav1.DeleteOptions{}))
	l.second.awaitReason("cp-1", "deleted")
	l.second.awaitState(ready, apiserverNames...)
}

// etcdOutage has the first node follow quick Leases, and the second the real ones.
func (l *leaseRig) etcdOutage() {
	l.renew(konnectivityStyle)
	var watches []watch.Interface
	for _, node := range l.nodes() {
		node.awaitLeases(admin.Leases{Fresh: 3})
		for range 10 {
			client, err := coordination.NewForConfig(l.Config(l.first.client, node.apiVIP(), asAdmin))
			check(l.t, err)
			w, err := client.Leases(metav1.NamespaceDefault).Watch(l.t.Context(), metav1.ListOptions{})
			check(l.t, err)
			defer w.Stop()
			watches = append(watches, w)
		}
	}
	expectNoneStale := func() {
		for _, node := range l.nodes() {
			if p := node.status().Pools[0]; p.Leases.Stale > 0 {
				l.t.Fatalf("%s finds a Lease stale: %+v", node.node, p.Backends)
			}
		}
	}
	observe := func(d time.Duration) {
		for began := time.Now(); time.Since(began) < d; time.Sleep(100 * time.Millisecond) {
			expectNoneStale()
		}
	}

	l.Etcd.Stop()
	observe(2 * identityStaleAfter)
	if !l.first.status().Pools[0].FailOpen {
		l.t.Error("the apiservers are ready without etcd")
	}
	check(l.t, l.Etcd.Start())
	started := time.Now()
	eventually.Succeeds(l.t, apiPatience, func() error {
		expectNoneStale()
		list, err := l.leases.List(l.t.Context(), metav1.ListOptions{LabelSelector: identitySelector, ResourceVersion: "0"})
		if err != nil {
			return err
		}
		for _, lease := range list.Items {
			if lease.Spec.RenewTime.Time.Before(started) {
				return fmt.Errorf("%s has not been renewed", lease.Name)
			}
		}
		return nil
	})
	l.t.Logf("the last apiserver renewed its Lease %v after etcd's return", ms(time.Since(started)))
	observe(quickStaleAfter)

	for _, node := range l.nodes() {
		node.awaitAPI()
		node.awaitState(ready, apiserverNames...)
		node.expectNoResets()
	}
	for _, w := range watches {
		select {
		case event := <-w.ResultChan():
			l.t.Fatalf("a watch through lbd ended: %+v", event)
		default:
		}
	}
}

func (l *leaseRig) frozenServer() {
	r := l.first
	r.config.setPoolKey("lease", "{}")
	// lbd talks to the only ready server, and then has no reason to leave it.
	r.mustRun("drain", "pool/cp-2")
	r.mustRun("drain", "pool/cp-3")
	r.reload()
	r.awaitAPI()
	r.mustRun("undrain", "pool/cp-2")
	r.mustRun("undrain", "pool/cp-3")

	check(l.t, l.servers[0].Freeze())
	frozen := time.Now()
	l.createLease(drainLease("unheard", "cp-3", frozen, 3600))
	r.awaitReason("cp-3", "Lease kube-system/unheard")
	took := time.Since(frozen)
	l.t.Logf("lbd heard from another server %v after its own froze", ms(took))
	if took > 12*time.Second {
		l.t.Error("want at most 12s")
	}
	l.servers[0].Kill()
}
