package l7

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/rig"
)

const fallbackPassthrough = "fallback: passthrough"

// postOnNewConnection connects, makes one request and hangs up.
func postOnNewConnection(r *rig.Rig) error {
	conn, err := r.TryConnect(rig.WebOptions{HTTP1: true})
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Post()
	return err
}

func TestPassthroughServesNewConnectionsFromSIGKILLToRestart(t *testing.T) {
	rig.Parallel(t)
	rig.InEveryMode(t, func(t *testing.T, m rig.Mode) {
		rig.Parallel(t)
		r, backends := rig.Serving(t, m, rig.WithL7(fallbackPassthrough), rig.WithPoolKey("drainTimeout", time.Hour))
		proxied := connectMany(r, rig.ClientIP, 10).expectAtL7(t, 10, 10)
		backends[2].TurnUnready()
		r.AwaitState(rig.Draining, "b3")

		_ = r.LBD.Stop(syscall.SIGKILL)
		for _, conn := range proxied[rig.TierL7] {
			eventually.Succeeds(t, rig.Patience, conn.HasEnded)
		}
		passed := connectMany(r, rig.ClientIP, 40).expectAtL7(t, 0, 0)
		byBackend := map[string][]*rig.WebConn{}
		for _, conn := range passed[rig.TierL4] {
			name := conn.MustPost(t).Backend
			byBackend[name] = append(byBackend[name], conn)
		}
		if len(byBackend["b1"]) == 0 || len(byBackend["b2"]) == 0 || len(byBackend["b3"]) > 0 {
			t.Fatalf("b1, b2 and the draining b3 got %d, %d and %d connections", len(byBackend["b1"]), len(byBackend["b2"]), len(byBackend["b3"]))
		}

		rig.During(t, r.StartLBD, func() error { return postOnNewConnection(r) })
		passed.expectUnmoved(t)
		connectMany(r, rig.ClientIP, 10).expectAtL7(t, 10, 10)
		eventually.Succeeds(t, rig.Patience, func() error {
			if got := r.Metrics().Sum("lbd_backend_connections", `tier="l4"`); got != 40 {
				return fmt.Errorf("lbd counts %v connections at L4, want 40", got)
			}
			return nil
		})

		backends[0].TurnUnready()
		r.AwaitState(rig.Draining, "b1")
		passed.expectUnmoved(t)
		backends[0].Freeze()
		for _, conn := range byBackend["b1"] {
			eventually.Succeeds(t, rig.Patience, conn.HasEnded)
		}
		tiers{rig.TierL4: byBackend["b2"]}.expectUnmoved(t)
	})
}

func TestAReloadTurnsPassthroughOff(t *testing.T) {
	rig.Parallel(t)
	r, _ := rig.Serving(t, rig.UsualMode, rig.WithL7(fallbackPassthrough))
	r.Config.L7 = []string{"fallback: refuse"}
	r.Reload()
	_ = r.LBD.Stop(syscall.SIGKILL)
	if err := postOnNewConnection(r); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a new connection got the error %v, want a refusal", err)
	}
}

func TestAHandoverPassesNothingThrough(t *testing.T) {
	rig.Parallel(t)
	r := rig.NewUpgradeRig(rig.New(t, rig.UsualMode))
	r.Config.L7 = []string{fallbackPassthrough}
	r.Reload()
	var next *rig.Successor
	rig.During(t, func() {
		next = r.HandOver()
		rig.Check(t, r.LBD.Wait())
	}, func() error {
		conn, err := r.TryConnect(rig.WebOptions{HTTP1: true})
		if err != nil {
			return err
		}
		defer conn.Close()
		a, err := conn.Post()
		if err == nil && a.Tier != rig.TierL7 {
			err = fmt.Errorf("a connection went to %s", a.Tier)
		}
		return err
	})

	rig.Check(t, next.Signal(syscall.SIGKILL))
	eventually.Succeeds(t, rig.Patience, next.HasExited)
	connectMany(r.Rig, rig.ClientIP, 10).expectAtL7(t, 0, 0)
}
