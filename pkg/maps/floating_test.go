package maps

import (
	"net/netip"
	"testing"
)

func TestTheHostIsSparedStraysToAFloatingSource(t *testing.T) {
	eachSetting(t, func(r *rig) {
		if r.path != PathNAT {
			return
		}
		stray := r.opening(0).between(r.backend, r.nat).with(ack, 1, 1)
		r.frontend().Sources = []netip.Addr{r.nat.Addr()}
		r.apply()
		r.hear(stray.bytes())

		r.frontend().Floating = true
		r.apply()
		r.hear(stray.bytes()) // with no peer, no copy can come

		must(r.T, r.SetCopying(CopyingAll))
		if r.hook == hookXDP {
			r.wantPassed(arriving(stray.bytes())) // to tc
		} else {
			r.wantDropped(arriving(stray.bytes()), "no_flow")
		}
		r.hear(stray.between(r.backend, netip.AddrPortFrom(r.nat.Addr().Next(), r.nat.Port())).bytes())
		r.hear(tooBig(r.router, r.nat.Addr(), 1280, stray.reversed().bytes()))
		if !r.udp {
			r.hear(stray.with(syn, 0, 0).bytes())
		}
		r.forward(r.connect(0).down)

		r.frontend().Floating = false
		r.apply()
		r.hear(stray.between(r.client, r.nat).bytes())
	})
}

func TestTheHostKeepsItsOwnConnectionsFromAFloatingSource(t *testing.T) {
	r := newRig(t, openMaps(t, 64), hookTC, ipv4, PathNAT, false)
	r.frontend().Sources, r.frontend().Floating = []netip.Addr{r.nat.Addr()}, true
	r.apply()
	must(t, r.SetCopying(CopyingChanges))
	own := r.connectHost(t)

	reply := arriving(r.opening(0).between(r.backend, r.nat).with(ack, 1, 1).bytes())
	r.wantPassed(reply)
	must(t, own.Close())
	r.wantDropped(reply, "no_flow")
}
