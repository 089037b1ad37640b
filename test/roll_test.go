package test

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
)

func TestAPIServersRollAndNoRequestFails(t *testing.T) {
	const clients = 30
	r := newRig(t, mode{l4.NAT, l4.HookXDP, l4.LeastConn})
	x := newRoll(r, controlplane.GracefulFlags()...)
	x.fleet = x.startFleet(r.client, x.Config(r.client, r.apiVIP(), asAdmin), fleet.Options{Clients: clients, Rate: 150})
	for i := range x.servers {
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
	r.expectNoResets()
}

func TestClientGoRidesOutGOAWAYsAndTheServerJudgesItsTokens(t *testing.T) {
	const goAways = 20
	r := newRig(t, usualMode)
	c := newCluster(r, 1)
	own, err := c.CA.IssueServing(proxyName, vip)
	check(t, err)
	r.config.l7 = []string{
		fmt.Sprintf("tls: {certificates: [{certFile: %q, keyFile: %q}]}", own.CertFile, own.KeyFile),
		"goaway: {chance: 0.02}",
	}
	f := c.startFleet(r.client, c.Config(r.client, r.apiVIP(), asAdmin), fleet.Options{Clients: 10, Rate: 300})
	eventually.Succeeds(t, patience, func() error {
		if got := r.metrics().sum("lbd_l7_goaways_total", `reason="chance"`); got < goAways {
			return fmt.Errorf("lbd has sent %v GOAWAYs by chance, want %d", got, goAways)
		}
		return nil
	})
	report := r.finishFleet(f)
	if len(report.Deferred)+len(report.Ended)+len(report.Relists) > 0 {
		t.Error("a GOAWAY must put off no request, and end no watch")
	}
	r.expectAllProxied(report)

	for token, want := range map[string]metav1.StatusReason{"wrong": metav1.StatusReasonUnauthorized, "": metav1.StatusReasonForbidden} {
		api, err := core.NewForConfig(c.Config(r.client, r.apiVIP(), controlplane.Credentials{Token: token}))
		check(t, err)
		if _, err := api.ConfigMaps(fleet.Namespace).List(t.Context(), metav1.ListOptions{}); apierrors.ReasonForError(err) != want {
			t.Errorf("with the token %q, a list gave %v; want %s", token, err, want)
		}
	}
}

func (r *rig) expectAllProxied(report fleet.Report) {
	r.t.Helper()
	eventually.Succeeds(r.t, patience, func() error {
		if got := r.metrics().sum("lbd_l7_requests_total"); got != float64(report.Tries) {
			return fmt.Errorf("the L7 tier counts %v requests, want all %d", got, report.Tries)
		}
		return nil
	})
}
