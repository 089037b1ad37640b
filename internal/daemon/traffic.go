package daemon

import (
	"net/netip"
	"time"
)

// skewWindow is the time over which requests count as load.
const skewWindow = 10 * time.Second

// traffic is the latest reading, and what the earlier ones add to it.
type traffic struct {
	reading
	at time.Time
	// packets is when each target's packets were last seen to grow.
	packets map[target]time.Time
	// payload is when each backend's replies were last seen to grow.
	payload map[netip.AddrPort]time.Time
	// answered has a sample a second, from the start of skewWindow on.
	answered []sample
}

// sample is how many requests each member had answered by some time.
type sample struct {
	at     time.Time
	counts map[member]uint64
}

// next returns the traffic that follows t.
func (t traffic) next(r reading, now time.Time) traffic {
	next := traffic{reading: r, at: now, packets: map[target]time.Time{}, payload: map[netip.AddrPort]time.Time{}, answered: t.answered}
	note := func(address netip.AddrPort, grown bool) {
		if grown {
			next.payload[address] = now
		} else if _, ok := next.payload[address]; !ok {
			next.payload[address] = t.payload[address]
		}
	}
	for key, b := range r.forwarded {
		// A counter's first value is no sign of life, since it may have been pinned long ago.
		before, ok := t.forwarded[key]
		note(b.Address, ok && b.Replies > before.Replies)
		next.packets[key] = t.packets[key]
		if ok && b.Packets > before.Packets {
			next.packets[key] = now
		}
	}
	for key, b := range r.proxied {
		note(b.Address, b.Replies > t.proxied[key].Replies)
	}

	if n := len(next.answered); n == 0 || now.Sub(next.answered[n-1].at) >= time.Second {
		next.answered = append(next.answered, sample{now, r.answered()})
	}
	for now.Sub(next.answered[0].at) > skewWindow {
		next.answered = next.answered[1:]
	}
	return next
}

// lastPacket returns when one of the pool's services last forwarded for a member.
func (g *group) lastPacket(address netip.AddrPort, seen traffic) (last time.Time) {
	for _, s := range g.services {
		if at := seen.packets[target{s.Name, address}]; at.After(last) {
			last = at
		}
	}
	return last
}

// recent returns how many requests each member answered within skewWindow of r.
func (t traffic) recent(r reading) map[member]uint64 {
	counts := r.answered()
	if len(t.answered) > 0 {
		for key, before := range t.answered[0].counts {
			counts[key] -= min(before, counts[key])
		}
	}
	return counts
}

func (r reading) answered() map[member]uint64 {
	counts := map[member]uint64{}
	for _, leg := range r.l7.Requests {
		for _, responses := range leg.Responses {
			counts[member{leg.Pool, responses.Backend}] += responses.Count
		}
	}
	return counts
}
