package apiserver

import (
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/rig"
)

// withSync bounds a reset from a node that may first wait for a peer's copy of the flow.
const withSync = 2 * time.Second

// A leader whose connection is dropped in silence cannot renew its Lease in time, and
// exits. One that gets a reset connects again and carries on.
func TestLeadersKeepTheirLeasesWhenLBDDoesNotKnowTheirConnections(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, []rig.Mode{{Forward: l4.NAT, Hook: l4.HookXDP, Balance: l4.LeastConn}, {Forward: l4.NAT, Hook: l4.HookTC, Balance: l4.LeastConn}}, func(t *testing.T, m rig.Mode) {
		rig.Parallel(t)
		shared := newLeaderRig(t, m)
		t.Run("after a detach", func(t *testing.T) { shared.in(t).detachAndStart() })
		t.Run("after idleTimeout", func(t *testing.T) { shared.in(t).outstayIdleTimeout() })
		t.Run("after the move from HAProxy", func(t *testing.T) { shared.in(t).moveFromHAProxy() })
	})
}

func (l *leaderRig) detachAndStart() {
	l.startOneNode()
	leaders, plain := l.elect(), l.connectPlainly()

	stopped := time.Now()
	rig.Check(l.T, l.LBD.Stop(syscall.SIGTERM))
	if output, exitStatus := l.Run(l.highPriority("detach")); exitStatus != 0 {
		l.T.Fatalf("lbd detach: exit status %d:\n%s", exitStatus, output)
	}
	l.startAtHighPriority()
	l.T.Logf("lbd was ready again after %v", rig.Round(time.Since(stopped)))

	plain.expectReset(rig.ImmediateReset)
	leaders.expectStillLeading()
}

func (l *leaderRig) outstayIdleTimeout() {
	l.Config.Service = []string{"idleTimeout: 3s"}
	l.startOneNode()
	leaders, plain := l.elect(), l.connectPlainly()

	// A leader sends every 2 s, so only one that is paused falls idle.
	leaders.signal(syscall.SIGSTOP)
	l.AwaitConnections("cp-1", 0)
	leaders.signal(syscall.SIGCONT)

	plain.expectReset(rig.ImmediateReset)
	leaders.expectStillLeading()
}

// moveFromHAProxy follows the guide up to its step 4.
func (l *leaderRig) moveFromHAProxy() {
	p := startPair(l.Rig, l.plane.CA.CertFile)
	p.standby.hook = l.Config.Mode.Hook
	p.standby.moveToLBD()
	p.standby.AwaitReady()
	leaders, plain := l.elect(), l.connectPlainly()

	p.active.stopKeepalived()
	p.standby.startKeepalived()
	eventually.Succeeds(l.T, rig.Patience, p.standby.hasAnnounced)

	plain.expectReset(withSync)
	leaders.expectStillLeading()
}
