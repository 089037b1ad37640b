package rolling

import (
	"fmt"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	core "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/controlplane"
	"github.com/lbd/lbd/test/internal/fleet"
	"github.com/lbd/lbd/test/internal/rig"
	"github.com/lbd/lbd/test/internal/rig/kuberig"
)

func TestAPIServersRollAndNoRequestFails(t *testing.T) {
	const clients = 30
	r := rig.New(t, rig.Mode{Forward: l4.NAT, Hook: l4.HookXDP, Balance: l4.LeastConn})
	x := newRoll(r, controlplane.GracefulFlags()...)
	x.fleet = startFleet(x.Cluster, r.Client, x.Config(r.Client, kuberig.APIVIP(r), kuberig.AsAdmin), fleet.Options{Clients: clients, Rate: 150})
	for i := range x.Servers {
		x.restart(i)
	}
	report := x.finish()

	for _, d := range report.Deferred {
		if !x.wasStopping(d.Peer, d.At) {
			t.Errorf("%s answered %s with 429, and was not stopping", d.Peer, d.Client)
		}
	}
	for _, end := range report.Ended {
		if !x.drained(end) {
			t.Errorf("%s ended the watch of %s, and was not stopping", end.Peer, end.Client)
		}
	}
	if len(report.Ended) < clients {
		t.Error("some watch never had to move, though every server restarted")
	}
	if len(report.Expired)+len(report.Relists) > 0 {
		t.Errorf("some watches could not resume: %+v %+v", report.Expired, report.Relists)
	}
	r.ExpectNoResets()
}

func TestClientGoRidesOutGOAWAYsAndTheServerJudgesItsTokens(t *testing.T) {
	const goAways = 20
	r := rig.New(t, rig.UsualMode)
	c := kuberig.NewCluster(r, 1)
	own, err := c.CA.IssueServing(rig.ProxyName, rig.VIP)
	rig.Check(t, err)
	r.Config.L7 = []string{
		fmt.Sprintf("tls: {certificates: [{certFile: %q, keyFile: %q}]}", own.CertFile, own.KeyFile),
		"goaway: {chance: 0.02}",
	}
	f := startFleet(c, r.Client, c.Config(r.Client, kuberig.APIVIP(r), kuberig.AsAdmin), fleet.Options{Clients: 10, Rate: 300})
	eventually.Succeeds(t, rig.Patience, func() error {
		if got := r.Metrics().Sum("lbd_l7_goaways_total", `reason="chance"`); got < goAways {
			return fmt.Errorf("lbd has sent %v GOAWAYs by chance, want %d", got, goAways)
		}
		return nil
	})
	report := finishFleet(r, f)
	if len(report.Deferred)+len(report.Ended)+len(report.Relists) > 0 {
		t.Error("a GOAWAY must put off no request, and end no watch")
	}
	expectAllProxied(r, report)

	for token, want := range map[string]metav1.StatusReason{"wrong": metav1.StatusReasonUnauthorized, "": metav1.StatusReasonForbidden} {
		api, err := core.NewForConfig(c.Config(r.Client, kuberig.APIVIP(r), controlplane.Credentials{Token: token}))
		rig.Check(t, err)
		if _, err := api.ConfigMaps(fleet.Namespace).List(t.Context(), metav1.ListOptions{}); apierrors.ReasonForError(err) != want {
			t.Errorf("with the token %q, a list gave %v; want %s", token, err, want)
		}
	}
}

func expectAllProxied(r *rig.Rig, report fleet.Report) {
	r.T.Helper()
	eventually.Succeeds(r.T, rig.Patience, func() error {
		if got := r.Metrics().Sum("lbd_l7_requests_total"); got != float64(report.Tries) {
			return fmt.Errorf("the L7 tier counts %v requests, want all %d", got, report.Tries)
		}
		return nil
	})
}
