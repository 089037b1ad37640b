package test

import (
	"errors"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lbd/lbd/pkg/l4"
)

func TestAPIServersRollAndNoRequestFails(t *testing.T) {
	r := newRig(t, mode{l4.NAT, l4.HookXDP, l4.LeastConn})
	rollUnderClients(r, newCluster(r, 3), 30)
}

func TestAPIServersRollBehindL7AndJudgeTheTokens(t *testing.T) {
	r := newRig(t, usualMode)
	c := newCluster(r, 2)
	c.authorities = append(c.authorities, r.writeCertificate(proxyName, apiName)...)
	r.config.l7 = []string{proxyTLS, "goaway: {chance: 0.02}"}
	w := rollUnderClients(r, c, 10)

	m := r.metrics()
	if got := m.sum("lbd_l7_requests_total"); got != float64(w.requests.Load()) {
		t.Errorf("the L7 tier counts %v requests, want all %d", got, w.requests.Load())
	}
	t.Logf("lbd sent %v GOAWAYs by chance", m.sum("lbd_l7_goaways_total", `reason="chance"`))

	for token, want := range map[string]metav1.StatusReason{"wrong": metav1.StatusReasonUnauthorized, "": metav1.StatusReasonForbidden} {
		_, err := newKubeClient(t, "stranger", token, w).api.ConfigMaps(namespace).List(t.Context(), metav1.ListOptions{})
		if apierrors.ReasonForError(err) != want {
			t.Errorf("with the token %q, a list gave %v; want %s", token, err, want)
		}
	}
}

// rollUnderClients starts lbd, and restarts each server while clients work.
func rollUnderClients(r *rig, c *cluster, clients int) *witness {
	const settle = 2 * time.Second
	t := r.t
	r.startLBD()
	for _, s := range c.servers {
		s.awaitReady()
	}

	w := &witness{host: r.client, cluster: c}
	// A stopping server puts watches off for 5 s. Were it back by then, it would
	// answer them with 410, whatever the balancer: it knows no earlier version.
	awaitWatches := func() { eventually(t, func() error { return w.hasWatches(clients) }) }
	objects := runKubeClients(t, w, clients, func() {
		awaitWatches()
		time.Sleep(settle)
		for _, s := range c.servers {
			began, carried := time.Now(), r.backend(s.host.String()).Connections
			if carried == 0 {
				t.Errorf("%s has no connections, so its restart proves nothing", s.host)
			}
			s.restart(awaitWatches)
			t.Logf("%s carried %d connections, and restarted in %v", s.host, carried, ms(time.Since(began)))
		}
		time.Sleep(settle)
	})

	failed, broken := w.failedRequests.all(), w.brokenWatches.all()
	t.Logf("%d clients made %d requests over %d connections: %d failed, and a stopping server put off %d with Retry-After",
		clients, w.requests.Load(), w.connections.Load(), len(failed), w.deferred.Load())
	t.Logf("their watches followed %d objects: %d broke, and %d were ended by a stopping server and resumed",
		objects, len(broken), w.watchesEnded.Load())
	if err := errors.Join(append(failed, broken...)...); err != nil {
		t.Error(err)
	}
	if w.watchesEnded.Load() < int64(clients) {
		t.Error("some watch never had to move, though every server restarted")
	}
	r.expectNoResets()
	return w
}
