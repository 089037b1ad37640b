package maps

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"
)

// fragmentsOf cuts a segment with no options into pieces with 512 bytes of IP payload.
func (r *rig) fragmentsOf(s segment, id []byte) (pieces [][]byte) {
	const size = 512
	packet := s.bytes()
	header, payload := packet[:r.headerBytes], packet[r.headerBytes:]
	for offset := 0; offset < len(payload); offset += size {
		piece := slices.Concat(header, payload[offset:min(offset+size, len(payload))])
		if r.name == ipv4.name {
			binary.BigEndian.PutUint16(piece[2:], uint16(len(piece)))
			copy(piece[4:], id)
		}
		piece = fragment(piece, uint16(offset/8), offset+size < len(payload))
		if r.name == ipv6.name {
			copy(piece[44:], id)
		}
		pieces = append(pieces, piece)
	}
	return pieces
}

// idOf returns that of a frame's fragment.
func (r *rig) idOf(frame []byte) []byte {
	if r.name == ipv4.name {
		return packetIn(frame)[4:6]
	}
	return packetIn(frame)[44:48]
}

// wantFragmentsSent expects each fragment of in to become that of out, and returns their id.
func (r *rig) wantFragmentsSent(in, out segment, frame func([]byte) []byte) (id []byte) {
	r.Helper()
	pieces := r.fragmentsOf(in, []byte{1, 2})
	if id = []byte{1, 2}; r.path == PathNAT {
		_, first := r.run(arriving(pieces[0]))
		id = r.idOf(first)
	}
	for i, want := range r.fragmentsOf(out, id) {
		r.wantSent(arriving(pieces[i]), frame(want))
	}
	return id
}

func TestFragmentsFollowTheFirstOfTheirDatagram(t *testing.T) {
	eachSetting(t, func(r *rig) {
		up := r.opening(0).carrying(1203) // a datagram in fragments can open a flow
		if !r.udp {
			up = r.connect(0).up.carrying(1203)
		}
		r.wantFragmentsSent(up, r.onward(up), func(packet []byte) []byte { return r.toBackend(packet) })
		if r.path == PathNAT {
			down := up.between(r.backend, r.nat).with(ack, backendNext, clientNext)
			r.wantFragmentsSent(down, down.between(r.vip, r.client), toClient)
		}
		if r.name == ipv6.name { // an atomic fragment is a whole packet
			small := up.carrying(64)
			r.wantSent(arriving(fragment(small.bytes(), 0, false)), r.toBackend(fragment(r.onward(small).bytes(), 0, false)))
		}
	})
}

func TestTheHostKeepsItsOwnFragments(t *testing.T) {
	eachSetting(t, func(r *rig) {
		ours := r.connect(0).up.carrying(1200)
		r.wantPassed(arriving(r.fragmentsOf(ours, []byte{7, byte(r.vip.Port())})[1])) // there is no telling whose it is

		// The same two addresses, and then the same id.
		r.run(arriving(r.fragmentsOf(ours, []byte{9})[0]))
		for _, id := range []byte{8, 9} {
			for _, piece := range r.fragmentsOf(ours.between(r.client, withPortOffset(r.vip, 1000)), []byte{id}) {
				r.wantPassed(arriving(piece))
			}
		}
	})
}

func TestTwoClientsFragmentsWithOneIDStayApart(t *testing.T) {
	eachNATSetting(t, true, func(r *rig) {
		var ids [][]byte
		for _, client := range []int{0, 1 << 14} {
			r.nat = withPortOffset(r.nat, 1000)
			r.config.NATPorts = []uint16{r.nat.Port()}
			r.weigh(1)
			up := r.opening(client).carrying(1200)
			ids = append(ids, r.wantFragmentsSent(up, r.onward(up), func(packet []byte) []byte { return toBackend(packet) }))
		}
		if slices.Equal(ids[0], ids[1]) {
			r.Errorf("the backend gets both with the id %x", ids[0])
		}
	})
}

func TestOnlyTheFirstFragmentOfARefusedDatagramIsAnswered(t *testing.T) {
	eachSetting(t, func(r *rig) {
		if !r.udp {
			return
		}
		r.weigh(0)
		pieces := r.fragmentsOf(r.opening(0).carrying(600), []byte{3})
		r.wantSent(arriving(pieces[0]), toSender(unreachable(r.vip.Addr(), r.client.Addr(), true, pieces[0][:256])))
		r.wantDropped(arriving(pieces[1]), "fragment")

		r.frontend().Allow = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
		r.weigh(1)
		for _, piece := range pieces {
			r.wantDropped(arriving(piece), "not_allowed")
		}
	})
}
