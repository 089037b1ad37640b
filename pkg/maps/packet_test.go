package maps

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// onward is what a client's segment must become.
func (r *rig) onward(s segment) segment {
	if r.path == PathNAT {
		return s.between(r.nat, r.backend)
	}
	return s
}

func toBackend(packet []byte, vlans ...uint16) []byte {
	return framed(nodeMAC, backendMAC, packet, vlans...)
}

// toBackend is the frame that carries a packet on the rig's path.
func (r *rig) toBackend(packet []byte, vlans ...uint16) []byte {
	if r.path == PathIPIP {
		packet = r.wrap(packet, outer{})
	}
	return toBackend(packet, vlans...)
}

func toClient(packet []byte) []byte { return framed(nodeMAC, gatewayMAC, packet) }

func toSender(packet []byte, vlans ...uint16) []byte {
	return framed(nodeMAC, senderMAC, packet, vlans...)
}

func TestAConnectionIsForwardedByteForByte(t *testing.T) {
	eachSetting(t, func(r *rig) {
		up, down := r.opening(0), r.opening(0).between(r.backend, r.nat)
		withOptions := func(s segment) segment { s.options = true; return s }

		var packets, total uint64
		for _, s := range []segment{
			up,
			down.with(syn|ack, backendNext-1, clientNext),
			up.with(ack, clientNext, backendNext),
			up.with(ack, clientNext, backendNext).carrying(1),
			withOptions(up.with(ack, clientNext+1, backendNext).carrying(1000)),
			down.with(ack, backendNext, 745).carrying(333),
			withOptions(down.with(ack|fin, backendNext+333, 745)),
			up.with(ack|fin, 745, backendNext+334),
			down.with(ack, backendNext+334, 746),
		} {
			switch {
			case s.dst == r.vip:
				r.wantSent(arriving(s.bytes()), r.toBackend(r.onward(s).bytes()))
			case r.path == PathNAT:
				r.wantSent(arriving(s.bytes()), toClient(s.between(r.vip, r.client).bytes()))
			default:
				r.wantPassed(arriving(s.bytes()))
				continue
			}
			packets, total = packets+1, total+uint64(len(s.bytes()))
		}

		want := Traffic{Packets: packets, Bytes: total, Opened: 1, Flows: r.OpenFlows(r.key(0))}
		if r.path == PathNAT {
			want.Replies = 1
		}
		if got := r.counters().Traffic[r.key(0)]; got != want {
			r.Errorf("counted %+v, want %+v", got, want)
		}
	})
}

func TestPaddingIsKept(t *testing.T) {
	eachSetting(t, func(r *rig) {
		s, padding := r.opening(0), []byte{0, 0, 0, 0, 0, 0}
		r.wantSent(append(arriving(s.bytes()), padding...), append(r.toBackend(r.onward(s).bytes()), padding...))
	})
}

func TestUDPChecksumsOfZero(t *testing.T) {
	eachSetting(t, func(r *rig) {
		if !r.udp {
			r.wantRefused(r.opening(0).with(0, 0, 0), "no_flow")
			return
		}
		s, at := r.opening(0).carrying(2), r.headerBytes+6
		r.wantSent(arriving(patched(s.bytes(), at, 0, 0)), r.toBackend(patched(r.onward(s).bytes(), at, 0, 0)))

		// This payload makes the new checksum zero, which must be sent as all ones.
		s.payload = []byte{0, 0}
		s.payload = r.onward(s).bytes()[at : at+2]
		r.wantSent(arriving(s.bytes()), r.toBackend(patched(r.onward(s).bytes(), at, 0xff, 0xff)))
	})
}

func TestAFrameLeavesWithTheTagOfItsNextHop(t *testing.T) {
	eachSetting(t, func(r *rig) {
		s := r.opening(0).carrying(10)
		for _, vlan := range []uint16{0, 300} {
			r.frontend().Targets[0].Hop.VLAN = vlan
			r.apply()
			want := r.toBackend(r.onward(s).bytes())
			if vlan != 0 && r.hook == hookXDP { // at tc, the VLAN's own device adds it
				want = r.toBackend(r.onward(s).bytes(), vlan)
			}
			for _, tags := range [][]uint16{nil, {100}, {100, 200}} {
				r.wantSent(arriving(s.bytes(), tags...), want)
			}
		}
		r.wantPassed(arriving(s.bytes(), 100, 200, 300))
	})
}

func TestICMPErrorsFollowTheFlowThatTheyQuote(t *testing.T) {
	eachSetting(t, func(r *rig) {
		c := r.connect(0)
		up := c.up.carrying(40)
		reply := c.down.between(r.vip, r.client).carrying(40)

		// From eight bytes of the transport header, through half of a checksum, to all.
		for _, quoted := range []int{8, 16, 17, 18, 48} {
			quote := func(s segment) []byte { return s.bytes()[:r.headerBytes+quoted] }
			translated := func(from, to segment) []byte {
				if quoted == 17 && !r.udp {
					return patched(quote(to), r.headerBytes+16, quote(from)[r.headerBytes+16])
				}
				return quote(to)
			}

			in := tooBig(r.router, r.vip.Addr(), 1280, quote(reply))
			if r.path != PathNAT {
				r.wantSent(arriving(in), r.toBackend(in))
				continue
			}
			r.wantSent(arriving(in),
				r.toBackend(tooBig(r.nat.Addr(), r.backend.Addr(), 1280, translated(reply, reply.between(r.backend, r.nat)))))
			r.wantSent(arriving(tooBig(r.router, r.nat.Addr(), 1280, quote(r.onward(up)))),
				toClient(tooBig(r.vip.Addr(), r.client.Addr(), 1280, translated(r.onward(up), up))))
		}

		stranger := r.opening(1).reversed()
		r.wantDropped(arriving(tooBig(r.router, r.vip.Addr(), 1280, stranger.bytes())), "no_flow")
		r.wantPassed(arriving(tooBig(r.router, r.nat.Addr(), 1280, reply.bytes())))
		r.wantPassed(arriving(tooBig(r.router, r.vip.Addr(), 1280, reply.bytes()[:r.headerBytes+3])))
	})
}

func TestWhichICMPMessagesAreErrors(t *testing.T) {
	eachSetting(t, func(r *rig) {
		message := tooBig(r.router, r.vip.Addr(), 1280, r.connect(0).up.reversed().carrying(40).bytes())
		errorTypes := map[string][]byte{ipv4.name: {3, 11, 12}, ipv6.name: {1, 2, 3, 4}}[r.name]
		for kind := range 256 {
			verdict, _ := r.run(arriving(patched(message, r.headerBytes, byte(kind))))
			if (verdict == sent) != slices.Contains(errorTypes, byte(kind)) || verdict == dropped {
				r.Errorf("a message of type %d was %s", kind, verdict)
			}
		}
		r.wantPassed(arriving(message[:len(message)-1]))
		r.wantPassed(arriving(fragment(message, 0, true)))
	})
}

func TestAJumboFrameMaySpanBuffers(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 1)
	r.frontend().Targets[0].Hop.MTU = 9000
	r.apply()
	s := r.connect(0).up.carrying(8000)
	frame := arriving(s.bytes())
	r.wantSent(frame, r.toBackend(r.onward(s).bytes()))
	r.wantDropped(frame[:len(frame)-1], "malformed")
}

func TestAMergedFrameIsJudgedByItsSegments(t *testing.T) {
	r := newRig(t, openMaps(t, 64), hookTC, ipv4, PathDSR, false)
	up := r.connect(0).up
	packet := up.carrying(3000).bytes()
	fits := uint32(1400 - len(up.bytes()))

	r.segmentBytes = fits
	r.wantSent(arriving(packet), r.toBackend(packet))
	// One of over 64 KiB has no length.
	r.wantSent(arriving(patched(packet, 2, 0, 0)), r.toBackend(patched(packet, 2, 0, 0)))

	r.segmentBytes = fits + 1
	r.run(arriving(packet))
	if drops := r.counters().Drops; drops["too_big"] != 1 {
		t.Errorf("drops are %v, want one too_big", drops)
	}
}

func TestAPacketTooBigForItsHopIsAnswered(t *testing.T) {
	eachSetting(t, func(r *rig) {
		c := r.connect(0)
		mtu := 1400 - r.overhead()
		fits := mtu - len(c.up.bytes())
		r.wantSent(arriving(c.up.carrying(fits).bytes()), r.toBackend(r.onward(c.up.carrying(fits)).bytes()))

		tooLarge := []segment{c.up.carrying(fits + 1)}
		if r.path == PathNAT {
			tooLarge = append(tooLarge, c.down.carrying(fits+1))
		}
		if r.udp && r.name == ipv6.name && r.hook == hookXDP { // tc also cuts it in two
			r.wantPassed(arriving(tooLarge[0].bytes()))
			return
		}
		before := r.counters().Drops["too_big"]
		for _, s := range tooLarge {
			answer := tooBig(s.dst.Addr(), s.src.Addr(), uint16(mtu), s.bytes()[:256])
			r.wantSent(arriving(s.bytes()), toSender(answer))
			r.wantSent(arriving(s.bytes(), 100), toSender(answer, 100))
		}
		if got := r.counters().Drops["too_big"] - before; got != uint64(2*len(tooLarge)) {
			r.Errorf("counted %d, want %d", got, 2*len(tooLarge))
		}

		r.wantDropped(arriving(tooBig(r.router, r.vip.Addr(), 1280, c.up.reversed().carrying(fits).bytes())), "too_big")
	})
}

func TestAnAbortedFlowAnswersWithResets(t *testing.T) {
	eachSetting(t, func(r *rig) {
		_, _, err := r.Abort(nil, 0) // what earlier settings left
		must(r.T, err)
		c := r.connect(0)
		r.forward(c.up.with(ack, clientNext, backendNext+50).carrying(7))
		r.forward(c.up.with(ack, clientNext, backendNext+20).carrying(2)) // overtaken

		flows, _, err := r.Abort([]TargetKey{r.key(0)}, 0)
		must(r.T, err)
		if len(flows) != 1 || flows[0].Client != r.client || flows[0].Target != r.key(0) || r.OpenFlows(r.key(0)) != 0 {
			r.Fatalf("aborted %+v, leaving %d", flows, r.OpenFlows(r.key(0)))
		}
		if r.udp {
			return
		}
		if got := flows[0]; got.ClientExpects != backendNext+50 || got.BackendExpects != clientNext+7 {
			r.Errorf("aborted %+v", got)
		}
		r.wantSent(arriving(c.up.bytes()), toSender(c.up.reversed().with(rst, backendNext, 0).bytes()))
		if r.path != PathNAT {
			r.forward(c.up.with(rst, clientNext, 0)) // it may answer a backend that doubts lbd's reset
			return
		}
		r.wantDropped(arriving(c.up.with(rst, clientNext, 0).bytes()), "reset")
		r.wantSent(arriving(c.down.bytes()), toSender(c.down.reversed().with(rst, clientNext, 0).bytes()))
	})
}

func TestTruncatedPackets(t *testing.T) {
	eachSetting(t, func(r *rig) {
		// The tag keeps tc's test runner from refusing a short IP header itself.
		const ethernet, tag = 14, 4
		frame := arriving(r.opening(0).carrying(5).bytes(), 100)
		for length := ethernet + 1; length < len(frame); length++ {
			if length < ethernet+tag+r.headerBytes+4 {
				r.wantPassed(frame[:length])
			} else {
				r.wantDropped(frame[:length], "malformed")
			}
		}
		if opened := r.counters().Traffic[r.key(0)].Opened; opened != 0 {
			r.Errorf("%d flows were opened", opened)
		}
	})
}

func TestMalformedPackets(t *testing.T) {
	eachSetting(t, func(r *rig) {
		packet := r.opening(0).bytes()
		length := func(bytes int) []byte {
			if r.name == ipv4.name {
				return patched(packet, 2, binary.BigEndian.AppendUint16(nil, uint16(bytes))...)
			}
			return patched(packet, 4, binary.BigEndian.AppendUint16(nil, uint16(bytes-r.headerBytes))...)
		}
		r.wantDropped(arriving(length(len(packet)+1)), "malformed")
		r.wantDropped(arriving(length(len(packet)-1)), "malformed")
		r.wantDropped(arriving(length(r.headerBytes)), "malformed")
		if !r.udp {
			r.wantDropped(arriving(patched(packet, r.headerBytes+12, 4<<4)), "malformed")
			r.wantDropped(arriving(patched(packet, r.headerBytes+12, 6<<4)), "malformed")
		}

		// With a broken IP header, there is no telling whose a packet is.
		r.wantPassed(patched(arriving(packet), 14, 0x55))
		if r.name == ipv4.name {
			r.wantPassed(patched(arriving(packet), 14, 0x44))
		}
	})
}

func TestWhatIsNotOursPassesUnchanged(t *testing.T) {
	eachSetting(t, func(r *rig) {
		c := r.connect(0)
		next := func(a netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(a.Addr().Next(), a.Port()) }
		nextPort := func(a netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(a.Addr(), a.Port()+100) }
		otherProtocol := func(s segment) segment { s.udp = !s.udp; return s }
		reply := c.down.between(r.backend, r.nat)

		for _, s := range []segment{
			c.up.between(r.client, next(r.vip)), c.up.between(r.client, nextPort(r.vip)), otherProtocol(c.up),
			reply.between(next(r.backend), r.nat), reply.between(nextPort(r.backend), r.nat),
			reply.between(r.backend, next(r.nat)), reply.between(r.backend, nextPort(r.nat)), otherProtocol(reply),
		} {
			r.wantPassed(arriving(s.bytes()))
		}

		const sctp = 132
		r.wantPassed(arriving(patched(c.up.bytes(), r.protocolOffset, sctp)))
		r.wantPassed(arriving(ping(r.client.Addr(), r.vip.Addr())))
		r.wantPassed(patched(arriving(c.up.bytes()), 12, 0x08, 0x06)) // ARP
		r.wantPassed(framed(senderMAC, backendMAC, c.up.bytes()))     // flooded by a switch

		mapped := func(a netip.AddrPort) netip.AddrPort {
			return netip.AddrPortFrom(netip.AddrFrom16(a.Addr().As16()), a.Port())
		}
		if r.name == ipv4.name {
			frame := arriving(c.up.between(ipv6.client, netip.AddrPortFrom(ipv6.vip.Addr(), r.vip.Port())).bytes())
			r.wantPassed(patched(frame, 14+8, slices.Concat(mapped(r.client).Addr().AsSlice(), mapped(r.vip).Addr().AsSlice())...))
		}
	})
}

func TestXDPLeavesToTCWhatItCannotSend(t *testing.T) {
	eachSetting(t, func(r *rig) {
		s, hop := r.opening(0), &r.frontend().Targets[0].Hop
		for _, change := range []func(){func() { hop.Port = 0 }, func() { hop.Port, hop.MAC = testInterface, mac{} }} {
			change()
			r.apply()
			if r.hook == hookXDP {
				r.wantPassed(arriving(s.bytes()))
			} else if verdict, out := r.run(arriving(s.bytes())); verdict != sent || !bytes.Equal(out[14:], r.toBackend(r.onward(s).bytes())[14:]) {
				r.Errorf("the frame was %s: % x", verdict, out)
			}
		}
	})
}

func TestXDPRedirectsOnlyWhereTheDriversCan(t *testing.T) {
	r := flowRig(t, PathDSR, 64, 0)
	frame, hop := arriving(r.opening(0).bytes()), &r.frontend().Targets[0].Hop
	hop.Port = testInterface + 1
	r.apply()
	r.wantPassed(frame)

	hop.Redirect = true
	r.apply()
	if verdict, _ := r.run(frame); verdict != redirected {
		t.Errorf("the frame was %s", verdict)
	}
}

func TestADamagedFrameIsNeverPassedChanged(t *testing.T) {
	eachSetting(t, func(r *rig) {
		c := r.connect(0)
		samples := [][]byte{c.up.carrying(9).bytes(), c.down.bytes(), tooBig(r.router, r.vip.Addr(), 1280, c.up.reversed().bytes())}

		rapid.Check(r.T, func(t *rapid.T) {
			frame := arriving(rapid.SampledFrom(samples).Draw(t, "packet"), 100)
			for range rapid.IntRange(1, 3).Draw(t, "changes") {
				frame[rapid.IntRange(16, len(frame)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
			}
			frame = frame[:len(frame)-rapid.IntRange(0, 12).Draw(t, "cut")]

			verdict, out, err := r.tryRun(frame)
			if err != nil || verdict == "" || verdict == passed && !bytes.Equal(out, frame) {
				t.Fatalf("the frame was %q (%v):\n in % x\nout % x", verdict, err, frame, out)
			}
		})
		if failures := r.counters().Drops["kernel_error"]; failures != 0 {
			r.Errorf("%d packets met a kernel error", failures)
		}
	})
}
