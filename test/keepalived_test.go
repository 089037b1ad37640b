package test

import (
	"syscall"
	"testing"
)

func TestTheGuideLeadsFromHAProxyToLBDAndBack(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	first, second := p.standby, p.active

	first.moveToLBD()
	p.awaitHolder(second, second.ip)
	second.stopKeepalived()
	first.startKeepalived()
	p.awaitHolder(first, guideSource)
	watch := p.visit(p.client)

	second.moveToLBD()
	second.startKeepalived()
	first.awaitPeer()
	second.awaitPeer()
	first.doctorBy(first.command("doctor")).expectCalm().expect(diagnosedFine, "addresses", vip, guideSource, "is active")
	onStandby := second.doctorBy(second.command("doctor")).expectCalm()
	onStandby.expect(diagnosedFine, "addresses", vip, guideSource, "stands by")
	onStandby.expect(diagnosedFine, "sync", first.ip, "has its flows")

	first.stopKeepalived()
	first.startKeepalived()
	p.awaitHolder(second, guideSource)
	if err := watch.ask(patience); err != nil {
		t.Errorf("a connection did not survive the failover: %v", err)
	}

	first.stopKeepalived()
	check(t, first.lbd.Stop(syscall.SIGTERM))
	first.mustRun("detach")
	first.restoreHAProxy()
	second.stopKeepalived()
	first.startKeepalived()
	p.awaitHolder(first, first.ip)
}
