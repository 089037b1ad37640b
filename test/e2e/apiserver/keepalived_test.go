package apiserver

import (
	"syscall"
	"testing"

	"github.com/lbd/lbd/test/internal/rig"
)

func TestTheGuideLeadsFromHAProxyToLBDAndBack(t *testing.T) {
	rig.Parallel(t)
	p := newPair(t)
	first, second := p.standby, p.active

	first.moveToLBD()
	p.awaitHolder(second, second.ip)
	second.stopKeepalived()
	first.startKeepalived()
	p.awaitHolder(first, guideSource)
	watch := p.connect(p.Client)

	second.moveToLBD()
	second.startKeepalived()
	first.awaitPeer()
	second.awaitPeer()
	first.RunDoctor(first.Command("doctor")).ExpectHealthy().Expect(rig.LevelOK, "addresses", rig.VIP, guideSource, "is active")
	onStandby := second.RunDoctor(second.Command("doctor")).ExpectHealthy()
	onStandby.Expect(rig.LevelOK, "addresses", rig.VIP, guideSource, "stands by")
	onStandby.Expect(rig.LevelOK, "sync", first.ip, "has its flows")

	first.stopKeepalived()
	first.startKeepalived()
	p.awaitHolder(second, guideSource)
	if err := watch.ask(rig.Patience); err != nil {
		t.Errorf("a connection did not survive the failover: %v", err)
	}

	first.stopKeepalived()
	rig.Check(t, first.LBD.Stop(syscall.SIGTERM))
	first.MustRun("detach")
	first.restoreHAProxy()
	second.stopKeepalived()
	first.startKeepalived()
	p.awaitHolder(first, first.ip)
}
