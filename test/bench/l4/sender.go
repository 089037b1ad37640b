package main

import (
	"math/rand/v2"

	"github.com/lbd/lbd/pkg/l4"
)

// The initial sequence numbers of every connection.
const clientISN, serverISN = 1000, 2000

func syn(client, vip endpoint) segment {
	return segment{src: client, dst: vip, seq: clientISN, flags: flagSYN}
}

// request returns the client's first segment after the handshake.
func request(client, vip endpoint) segment {
	return segment{src: client, dst: vip, seq: clientISN + 1, ack: serverISN + 1, flags: flagACK | flagPSH}
}

// sender is one CPU's part of the traffic. No two senders share a client, as on a NIC with several queues.
type sender struct {
	*wrapper
	cpu  int
	site site
	// client numbers the next new client.
	client uint32
	// flows holds the next segment of each established flow, and turn counts the segments that have been sent on them.
	flows []segment
	turn  int
}

func (s *sender) newClient() endpoint {
	s.client++
	return s.site.client(s.client)
}

// next returns the next packet. Sequence and acknowledgement numbers advance
// as against an echo server, so a target that tracks them has to write.
func (s *sender) next(int) segment {
	if len(s.flows) == 0 {
		return syn(s.newClient(), s.site.vip())
	}
	s.turn++
	flow := &s.flows[s.turn%len(s.flows)]
	packet := *flow
	flow.seq += payloadBytes
	flow.ack += payloadBytes
	return packet
}

// connect opens n flows, by as much of a handshake as passes through the node. It returns how many packets that took.
func (s *sender) connect(n int, m mode) (packets int, err error) {
	requests := make([]segment, n)
	for i := range requests {
		requests[i] = request(s.newClient(), s.site.vip())
	}
	var replies []segment
	if m.forward == l4.NAT {
		replies, err = s.beginNAT(requests)
	} else {
		err = s.sendAs(requests, flagSYN)
	}
	if err != nil {
		return 0, err
	}

	if m.reply {
		s.flows = append(s.flows, replies...)
	} else {
		s.flows = append(s.flows, requests...)
	}
	return 2*len(requests) + len(replies), s.sendAs(requests, flagACK)
}

// beginNAT sends each connection's SYN and SYN-ACK, and returns the backends' first replies.
func (s *sender) beginNAT(requests []segment) ([]segment, error) {
	replies := make([]segment, len(requests))
	for i, r := range requests {
		source, backend, err := s.target.translate(syn(r.src, r.dst))
		if err != nil {
			return nil, err
		}
		replies[i] = segment{src: backend, dst: source, seq: r.ack, ack: r.seq, flags: r.flags}
	}
	return replies, s.sendAs(replies, flagSYN|flagACK)
}

// sendAs sends, for each first segment with payload, the packet of the handshake that has the given flags.
func (s *sender) sendAs(firsts []segment, flags tcpFlags) error {
	err := s.load(len(firsts), func(i int) segment {
		packet := firsts[i]
		if packet.flags = flags; flags&flagSYN != 0 {
			packet.seq--
		}
		return packet
	})
	if err == nil {
		_, err = s.run()
	}
	return err
}

// shuffle changes the order in which the flows take turns. A table that allocates in order
// of arrival would otherwise be read in order, with the prefetcher's help.
func (s *sender) shuffle() {
	order := rand.New(rand.NewPCG(1, 1))
	order.Shuffle(len(s.flows), func(i, j int) { s.flows[i], s.flows[j] = s.flows[j], s.flows[i] })
}
