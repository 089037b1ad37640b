package test

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/controlplane"
)

const fallbackPassthrough = "fallback: passthrough"

// postOnNewConnection connects, makes one request and hangs up.
func (r *rig) postOnNewConnection() error {
	conn, err := r.tryConnect(caller{http1: true})
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.post()
	return err
}

func TestPassthroughServesNewConnectionsFromSIGKILLToRestart(t *testing.T) {
	t.Parallel()
	inEveryMode(t, func(t *testing.T, m mode) {
		t.Parallel()
		r, backends := serving(t, m, withL7(fallbackPassthrough), withPoolKey("drainTimeout", time.Hour))
		proxied := r.connectMany(clientIP, 10).expectAtL7(t, 10, 10)
		backends[2].turnUnready()
		r.awaitState(draining, "b3")

		_ = r.lbd.Stop(syscall.SIGKILL)
		for _, conn := range proxied[tierL7] {
			eventually.Succeeds(t, patience, conn.hasEnded)
		}
		passed := r.connectMany(clientIP, 40).expectAtL7(t, 0, 0)
		byBackend := map[string][]*webConn{}
		for _, conn := range passed[tierL4] {
			name := conn.mustPost(t).backend
			byBackend[name] = append(byBackend[name], conn)
		}
		if len(byBackend["b1"]) == 0 || len(byBackend["b2"]) == 0 || len(byBackend["b3"]) > 0 {
			t.Fatalf("b1, b2 and the draining b3 got %d, %d and %d connections", len(byBackend["b1"]), len(byBackend["b2"]), len(byBackend["b3"]))
		}

		during(t, r.startLBD, r.postOnNewConnection)
		passed.expectUnmoved(t)
		r.connectMany(clientIP, 10).expectAtL7(t, 10, 10)
		eventually.Succeeds(t, patience, func() error {
			if got := r.metrics().sum("lbd_backend_connections", `tier="l4"`); got != 40 {
				return fmt.Errorf("lbd counts %v connections at L4, want 40", got)
			}
			return nil
		})

		backends[0].turnUnready()
		r.awaitState(draining, "b1")
		passed.expectUnmoved(t)
		backends[0].freeze()
		for _, conn := range byBackend["b1"] {
			eventually.Succeeds(t, patience, conn.hasEnded)
		}
		tiers{tierL4: byBackend["b2"]}.expectUnmoved(t)
	})
}

func TestAReloadTurnsPassthroughOff(t *testing.T) {
	t.Parallel()
	r, _ := serving(t, usualMode, withL7(fallbackPassthrough))
	r.config.l7 = []string{"fallback: refuse"}
	r.reload()
	_ = r.lbd.Stop(syscall.SIGKILL)
	if err := r.postOnNewConnection(); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a new connection got the error %v, want a refusal", err)
	}
}

func TestAHandoverPassesNothingThrough(t *testing.T) {
	t.Parallel()
	r := newUpgradeRig(newRig(t, usualMode))
	r.config.l7 = []string{fallbackPassthrough}
	r.reload()
	var next *successor
	during(t, func() {
		next = r.handOver()
		check(t, r.lbd.Wait())
	}, func() error {
		conn, err := r.tryConnect(caller{http1: true})
		if err != nil {
			return err
		}
		defer conn.Close()
		a, err := conn.post()
		if err == nil && a.tier != tierL7 {
			err = fmt.Errorf("a connection went to %s", a.tier)
		}
		return err
	})

	check(t, next.Signal(syscall.SIGKILL))
	eventually.Succeeds(t, patience, next.hasExited)
	r.connectMany(clientIP, 10).expectAtL7(t, 0, 0)
}

func TestTheAPIOutlivesSIGKILLWithTheL7Example(t *testing.T) {
	t.Parallel()
	r := newRig(t, usualMode)
	c := newClusterWith(r, 1)
	selected := c.useL7Example()
	c.awaitServing()
	r.startLBD()
	r.awaitState(ready, "cp-1")

	// Only lbd can name the holder of a certificate at L7, and only the server itself at L4.
	kubectl := c.kubectl(selected, r.apiVIP(), controlplane.Credentials{Certificate: issue(t, c.CA, root)})
	whoAmI := func() string {
		t.Helper()
		output, err := kubectl.Run(t.Context(), "", "auth", "whoami", "-o", "jsonpath={.status.userInfo.username}")
		check(t, err)
		return output
	}
	proxied := whoAmI()
	_ = r.lbd.Stop(syscall.SIGKILL)
	if passed := whoAmI(); passed != proxied || passed != root.Name {
		t.Errorf("the caller was %q through lbd and %q without it, want %q", proxied, passed, root.Name)
	}
}
