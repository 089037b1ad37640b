package main

import (
	"errors"
	"math/rand/v2"
	"time"
)

// scenario is a kind of traffic: a column of the report.
type scenario struct {
	key, title string
	// flows is how many established flows take turns. With none, every packet
	// is a SYN from a new client.
	flows int
}

var scenarios = []scenario{
	{"one", "1 flow", 1},
	{"million", "1M flows", 1_000_000},
	{"new", "new flows", 0},
}

// traffic sends one scenario to one target.
type traffic struct {
	subject subject
	target  target
	wrapper *wrapper
	site    site
	// flows holds the next segment of each established flow.
	flows []segment
	// sent counts the segments that next has returned.
	sent uint32
}

// prepare brings the target to the scenario's steady state.
func (t *traffic) prepare(s scenario) error {
	if s.flows == 0 {
		// Fill the table, so that every later flow displaces an older one.
		_, err := t.send(tableFlows+batchPackets, anyFlows)
		return err
	}
	for len(t.flows) < s.flows {
		if err := t.connect(min(batchPackets, s.flows-len(t.flows))); err != nil {
			return err
		}
	}
	// A table that allocates in order of arrival would otherwise be read in
	// order, with the prefetcher's help.
	order := rand.New(rand.NewPCG(1, 1))
	order.Shuffle(len(t.flows), func(i, j int) { t.flows[i], t.flows[j] = t.flows[j], t.flows[i] })
	return nil
}

func (t *traffic) connect(n int) error {
	for range n {
		first, err := t.target.connect(t.site.client(uint32(len(t.flows))))
		if err != nil {
			return err
		}
		t.flows = append(t.flows, first)
	}
	return t.target.verify(work{opened: n, held: len(t.flows)})
}

// sample returns the mean cost of the given number of packets.
func (t *traffic) sample(packets int) (nanoseconds, error) {
	held := len(t.flows)
	if held == 0 {
		// lbd's half-open flows may have expired while the others had their
		// turn. Fill their share of the table again, and then once more: until it
		// is crowded, lbd keeps old ones that would expire during the sample.
		if _, err := t.send(2*halfOpenFlows, anyFlows); err != nil {
			return 0, err
		}
		held = halfOpenFlows
	}
	elapsed, err := t.send(packets, held)
	return nanoseconds(elapsed) / nanoseconds(packets), err
}

// send times the packets in batches, and checks the counters after each.
func (t *traffic) send(packets, held int) (time.Duration, error) {
	var total time.Duration
	for ; packets > 0; packets -= batchPackets {
		w := work{packets: min(packets, batchPackets), held: held}
		if len(t.flows) == 0 {
			w.opened = w.packets
		}
		elapsed, err := t.wrapper.run(w.packets, t.next)
		if err != nil {
			return 0, err
		}
		if err := t.target.verify(w); err != nil {
			return 0, err
		}
		total += elapsed
	}
	return total, nil
}

// next returns the next packet. Sequence and acknowledgement numbers advance
// as against an echo server, so a target that tracks them has to write.
func (t *traffic) next() segment {
	t.sent++
	if len(t.flows) == 0 {
		return syn(t.site.client(t.sent), t.site.vip())
	}
	flow := &t.flows[int(t.sent)%len(t.flows)]
	s := *flow
	flow.seq += payloadBytes
	flow.ack += payloadBytes
	return s
}

func (t *traffic) Close() error { return errors.Join(t.wrapper.Close(), t.target.Close()) }
