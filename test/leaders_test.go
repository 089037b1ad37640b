package test

import (
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

const (
	// atOnce bounds a reset that answers the first packet. It leaves room for a busy machine.
	atOnce = time.Second
	// withSync bounds a reset from a node that may first wait for a peer's copy of the flow.
	withSync = 2 * time.Second
)

// A leader whose connection is dropped in silence cannot renew its Lease in time, and
// exits. One that gets a reset connects again and carries on.
func TestLeadersKeepTheirLeasesWhenLBDDoesNotKnowTheirConnections(t *testing.T) {
	t.Parallel()
	inModes(t, []mode{{l4.NAT, l4.HookXDP, l4.LeastConn}, {l4.NAT, l4.HookTC, l4.LeastConn}}, func(t *testing.T, m mode) {
		t.Parallel()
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
	check(l.t, l.lbd.Stop(syscall.SIGTERM))
	if output, exitStatus := l.run(l.promptly("detach")); exitStatus != 0 {
		l.t.Fatalf("lbd detach: exit status %d:\n%s", exitStatus, output)
	}
	l.startPromptly()
	l.t.Logf("lbd was ready again after %v", ms(time.Since(stopped)))

	plain.expectReset(atOnce)
	leaders.expectToLeadOn()
}

func (l *leaderRig) outstayIdleTimeout() {
	l.config.service = []string{"idleTimeout: 3s"}
	l.startOneNode()
	leaders, plain := l.elect(), l.connectPlainly()

	// A leader sends every 2 s, so only one that is paused falls idle.
	leaders.signal(syscall.SIGSTOP)
	l.awaitConnections("cp-1", 0)
	leaders.signal(syscall.SIGCONT)

	plain.expectReset(atOnce)
	leaders.expectToLeadOn()
}

// moveFromHAProxy follows the guide up to its step 4.
func (l *leaderRig) moveFromHAProxy() {
	p := startPair(l.rig, l.plane.CA.CertFile)
	p.standby.hook = l.config.mode.hook
	p.standby.moveToLBD()
	p.standby.awaitReady()
	leaders, plain := l.elect(), l.connectPlainly()

	p.active.stopKeepalived()
	p.standby.startKeepalived()
	eventually.Succeeds(l.t, patience, p.standby.hasAnnounced)

	plain.expectReset(withSync)
	leaders.expectToLeadOn()
}
