package apiserver

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/controlplane"
	"github.com/lbd/lbd/test/internal/pki"
	"github.com/lbd/lbd/test/internal/rig"
	"github.com/lbd/lbd/test/internal/rig/kuberig"
)

const (
	// The apiservers renew their own Leases every 10 s.
	identitySelector   = "apiserver.kubernetes.io/identity=kube-apiserver"
	identityStaleAfter = 12 * time.Second

	// The test renews Leases of its own, to take less time.
	quickRenewal    = 500 * time.Millisecond
	quickStaleAfter = 3 * time.Second
)

var apiserverNames = []string{"cp-1", "cp-2", "cp-3"}

// leaseRig is two lbd nodes in front of three apiservers. They have only the rights of examples/rbac.
type leaseRig struct {
	*kuberig.Cluster
	t *testing.T
	// first changes its config from step to step. second follows the apiservers' own Leases.
	first, second *rig.Rig
	asLBD         controlplane.Credentials
	// admin and leases call cp-2.
	admin  *controlplane.Kubectl
	leases coordination.LeaseInterface
}

func newLeaseRig(t *testing.T) *leaseRig {
	t.Helper()
	r := rig.New(t, rig.UsualMode)
	l := &leaseRig{Cluster: kuberig.NewClusterWith(r, 3), t: t, first: r}
	certificate, err := l.CA.IssueClient(pki.Subject{Name: "lbd"})
	rig.Check(t, err)
	l.asLBD = controlplane.Credentials{Certificate: certificate}
	l.UseAPI(l.asLBD)
	r.Config.SetPoolKey("health", fmt.Sprintf("{path: /readyz, interval: %v}", rig.ProbeInterval))
	r.Config.SetPoolKey("lease", fmt.Sprintf("{selector: %s, staleAfter: %v}", identitySelector, identityStaleAfter))
	l.second = r.AddSecondNode()

	l.admin = l.NewKubectl(r.Client, l.Servers[1].Address, kuberig.AsAdmin)
	client, err := coordination.NewForConfig(l.Servers[1].AdminConfig())
	rig.Check(t, err)
	l.leases = client.Leases(metav1.NamespaceSystem)
	return l
}

// step runs a subtest that the later ones depend on.
func (l *leaseRig) step(name string, test func(*leaseRig)) {
	parent := l.t
	passed := parent.Run(name, func(t *testing.T) {
		l.t, l.first.T, l.second.T = t, t, t
		defer func() { l.t, l.first.T, l.second.T = parent, parent, parent }()
		test(l)
	})
	if !passed {
		parent.FailNow()
	}
}

func (l *leaseRig) nodes() []*rig.Rig { return []*rig.Rig{l.first, l.second} }

// mustKubectl runs kubectl as the administrator.
func (l *leaseRig) mustKubectl(input string, args ...string) string {
	l.t.Helper()
	output, err := l.admin.Run(l.t.Context(), input, args...)
	rig.Check(l.t, err)
	return output
}

func (l *leaseRig) applyRBAC(file string) {
	l.t.Helper()
	manifest, err := os.ReadFile(rig.Path("examples/rbac/" + file))
	rig.Check(l.t, err)
	l.mustKubectl(string(manifest), "create", "--validate=strict", "-f", "-")
}

// drainLease is a manifest as an upgrade script would write it.
func drainLease(name, backend string, renewed time.Time, seconds int) string {
	return fmt.Sprintf(`{apiVersion: coordination.k8s.io/v1, kind: Lease,
  metadata: {name: %s, namespace: kube-system, labels: {lbd/drain: pool}},
  spec: {holderIdentity: %q, renewTime: %q, leaseDurationSeconds: %d}}`, name, backend, renewed.UTC().Format(metav1.RFC3339Micro), seconds)
}

func (l *leaseRig) createLease(manifest string) {
	l.t.Helper()
	l.mustKubectl("---\n"+manifest, "create", "--validate=false", "-f", "-")
}

// awaitReason waits for a backend to drain, and for its reason to hold some words.
func awaitReason(r *rig.Rig, name, words string) (b admin.Backend) {
	r.T.Helper()
	eventually.Succeeds(r.T, rig.Patience, func() error {
		if b = r.Backend(name); b.State != rig.Draining || !strings.Contains(b.Reason, words) {
			return fmt.Errorf("%s is %q (%s), want it draining for %q", name, b.State, b.Reason, words)
		}
		return nil
	})
	return b
}

func awaitLeases(r *rig.Rig, want admin.Leases) {
	r.T.Helper()
	eventually.Succeeds(r.T, rig.Patience, func() error {
		if got := r.Status().Pools[0].Leases; *got != want {
			return fmt.Errorf("lbd counts the Leases %+v, want %+v", *got, want)
		}
		return nil
	})
}

// mustRefuse runs an lbd command that has to fail, and to say some words.
func mustRefuse(r *rig.Rig, words string, args ...string) {
	r.T.Helper()
	if output, exitStatus := r.Run(r.Command(args...)); exitStatus != 1 || !strings.Contains(output, words) {
		r.T.Fatalf("lbd %s: exit status %d, want 1 and %q:\n%s", strings.Join(args, " "), exitStatus, words, output)
	}
}

func killAndRestartLBD(r *rig.Rig) {
	r.T.Helper()
	_ = r.LBD.Stop(os.Kill) // it reports the signal
	r.StartLBD()
}

// leaseStyle makes a backend's Lease in the manner of some component.
type leaseStyle func(backend string) *coordinationv1.Lease

// apiserverStyle names its backend only in a label.
func apiserverStyle(backend string) *coordinationv1.Lease {
	id := fmt.Sprintf("apiserver-%x", backend)
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: id, Labels: map[string]string{"style": "apiserver", "kubernetes.io/hostname": backend}},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new(id + "_0"), LeaseDurationSeconds: new(int32(3600))},
	}
}

// konnectivityStyle names its backend as the holder, and has a short duration.
func konnectivityStyle(backend string) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: "konnectivity-proxy-server-" + backend, Labels: map[string]string{"style": "konnectivity"}},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &backend, LeaseDurationSeconds: new(int32(quickStaleAfter.Seconds()))},
	}
}

// renewer keeps a Lease for each apiserver until the step ends. Its clock is a
// day slow, which lbd must not mind.
type renewer struct {
	mu      sync.Mutex
	skipped string
}

func (l *leaseRig) renew(style leaseStyle) *renewer {
	r, ctx := &renewer{}, l.t.Context()
	var running sync.WaitGroup
	l.t.Cleanup(running.Wait)
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(quickRenewal) {
			r.mu.Lock()
			for _, name := range apiserverNames {
				if name != r.skipped {
					renewLease(ctx, l.leases, style(name))
				}
			}
			r.mu.Unlock()
		}
	})
	return r
}

// renewLease leaves a failure to the next round, as a real holder does.
func renewLease(ctx context.Context, leases coordination.LeaseInterface, lease *coordinationv1.Lease) {
	ctx, cancel := context.WithTimeout(ctx, quickStaleAfter)
	defer cancel()
	lease.Spec.RenewTime = new(metav1.NewMicroTime(time.Now().Add(-24 * time.Hour)))
	old, err := leases.Get(ctx, lease.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		_, _ = leases.Create(ctx, lease, metav1.CreateOptions{})
	case err == nil:
		lease.ResourceVersion = old.ResourceVersion
		_, _ = leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
}

// skip stops renewing one backend's Lease. All others are renewed.
func (r *renewer) skip(backend string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.skipped = backend
}
