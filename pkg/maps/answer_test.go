package maps

import (
	"net/netip"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
)

func TestAPacketWithNoFlowIsReset(t *testing.T) {
	eachTCPSetting(t, func(r *rig) {
		stray := r.opening(0).with(ack, clientNext, backendNext)
		r.wantRefused(stray, "no_flow")
		r.wantRefused(stray.carrying(100).with(ack|fin, 7, 8), "no_flow")
		r.wantRefused(stray.with(syn|ack, 7, 8), "no_flow")
		r.wantSent(arriving(stray.bytes(), 100), toSender(refusalOf(stray), 100))
		r.wantDropped(arriving(stray.with(rst, clientNext, 0).bytes()), "no_flow")

		many := map[string]string{ipv4.name: "224.0.0.1", ipv6.name: "ff02::1"}[r.name]
		r.wantDropped(arriving(stray.between(netip.AddrPortFrom(netip.MustParseAddr(many), 1), r.vip).bytes()), "no_flow")
	})
}

func TestWithNoBackendAClientIsRefused(t *testing.T) {
	eachSetting(t, func(r *rig) {
		r.weigh(0)
		before := r.counters().Refused
		r.wantRefused(r.opening(0).carrying(3), "no_backend")
		if got := r.counters().Refused - before; (got == 1) == r.udp {
			r.Errorf("counted %d refused connections", got)
		}
		if !r.udp && r.path != PathNAT {
			r.frontend().Stateless = true
			r.apply()
			r.wantRefused(r.opening(0).with(ack, 1, 1), "no_backend")
		}
	})
}

func TestALostRouteResetsNoOpenConnection(t *testing.T) {
	eachSetting(t, func(r *rig) {
		c := r.connect(0)
		usual := r.frontend().Targets[0].Hop
		r.frontend().Targets[0].Hop = Hop{}
		r.apply()
		r.wantAnswer(c.up, unreachableFor(c.up, r.udp), "no_route")
		r.wantRefused(r.opening(1), "no_route")

		r.frontend().Targets[0].Hop = usual
		r.apply()
		r.forward(c.up)
	})
}

func TestAnICMPErrorIsNoLargerThanItsCause(t *testing.T) {
	eachSetting(t, func(r *rig) {
		if !r.udp {
			return
		}
		r.weigh(0)
		// Below this payload, the shortest error that hosts accept is the larger.
		least := r.headerBytes + 8
		for _, payload := range []int{least, least + 1, least + 4, 200, 1000} {
			s := r.opening(0).carrying(payload)
			answer := unreachable(r.vip.Addr(), r.client.Addr(), true, s.bytes()[:min(payload&^3, 256)])
			r.wantAnswer(s, answer, "no_backend")
			if len(answer) > len(s.bytes()) {
				r.Errorf("%d bytes were answered with %d", len(s.bytes()), len(answer))
			}
		}
	})
}

func TestAnswersHaveARateLimit(t *testing.T) {
	const perSecond = int(bpfAnswerRateANSWERS_PER_SECOND)
	r := flowRig(t, PathDSR, 64, 0)
	c, stray := r.connect(0), r.opening(1).with(ack, 1, 1)
	frame := arriving(stray.bytes())

	start, answers := time.Now(), 0
	for i := 0; i < 100*perSecond && r.counters().Suppressed == 0; i += 1000 {
		for range 1000 {
			if verdict, _ := r.run(frame); verdict == sent {
				answers++
			}
		}
	}
	// The clock may have stood a little behind at the start.
	most := perSecond + int((time.Since(start)+100*time.Millisecond).Seconds()*float64(perSecond))
	if suppressed := r.counters().Suppressed; answers < perSecond || answers > most || suppressed == 0 {
		t.Errorf("%d answers and %d suppressed, want from %d to %d answers", answers, suppressed, perSecond, most)
	}

	if _, out := r.run(arriving(c.up.carrying(1400).bytes())); mac(out[:6]) != senderMAC {
		t.Error("the resets used up the limit for ICMP errors")
	}
	eventually.True(t, patience, "answers came again", func() bool {
		verdict, _ := r.run(frame)
		return verdict == sent
	})
}

func TestWhereTagsMayBeStrippedTCAnswers(t *testing.T) {
	eachSetting(t, func(r *rig) {
		r.weigh(0)
		r.config.VLANs = true
		r.apply()
		before := r.counters().Drops["no_backend"]
		if r.hook == hookXDP {
			r.wantPassed(arriving(r.opening(0).bytes()))
			r.hook = hookTC
		}
		r.wantRefused(r.opening(0), "no_backend")
		if got := r.counters().Drops["no_backend"] - before; got != 1 {
			r.Errorf("counted %d drops", got)
		}
	})
}

func TestOnlyAllowedClientsOpenConnections(t *testing.T) {
	eachSetting(t, func(r *rig) {
		const outsider = 1 << 14 // the first of another address
		r.config.NATPorts = []uint16{r.nat.Port(), r.nat.Port() + 1000, r.nat.Port() + 2000}
		r.frontend().Stateless = r.path != PathNAT
		r.apply()
		earlier := r.connect(outsider)

		r.frontend().Allow = []netip.Prefix{netip.PrefixFrom(r.client.Addr(), r.client.Addr().BitLen())}
		r.apply()
		r.connect(0)
		r.forward(earlier.up)
		shutOut := r.opening(outsider + 1)
		r.wantDropped(arriving(shutOut.bytes()), "not_allowed")
		r.wantDropped(arriving(shutOut.with(ack, 1, 1).bytes()), "not_allowed")
		if !r.udp {
			r.divert(&Divert{Percent: 100})
			r.wantDropped(arriving(shutOut.bytes()), "not_allowed")
			r.wantPassed(arriving(r.opening(1).bytes()))
			r.divert(nil)
		}

		r.frontend().Allow = nil
		r.apply()
		r.begin(shutOut)
	})
}
