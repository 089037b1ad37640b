package test

import (
	"errors"
	"testing"
	"time"

	"github.com/lbd/lbd/pkg/l4"
)

func TestAPIServersRollAndNoRequestFails(t *testing.T) {
	const (
		clients = 30
		// settle outlasts the 5 s for which a stopping server puts clients off.
		settle = 6 * time.Second
	)
	r := newRig(t, mode{l4.NAT, l4.HookXDP, l4.LeastConn})
	c := newCluster(r)
	r.startLBD()
	for _, s := range c.servers {
		s.awaitReady()
	}

	w := &witness{host: r.client, cluster: c}
	objects := runKubeClients(t, w, clients, func() {
		time.Sleep(settle)
		for _, s := range c.servers {
			began, carried := time.Now(), r.backend(s.host.String()).Connections
			if carried == 0 {
				t.Errorf("%s has no connections, so its restart proves nothing", s.host)
			}
			s.restart()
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
	if w.watchesEnded.Load() < clients {
		t.Error("some watch never had to move, though every server restarted")
	}
	r.expectNoResets()
}
