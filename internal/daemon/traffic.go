package daemon

import (
	"net/netip"
	"time"

	"github.com/lbd/lbd/pkg/l7"
)

// traffic is the latest reading, and what the earlier ones add to it.
type traffic struct {
	reading
	at time.Time
	// packets is when each target's packets were last seen to grow.
	packets map[target]time.Time
	// payload is when each backend's replies were last seen to grow.
	payload map[netip.AddrPort]time.Time
	// backendErrors leaves out the targets that have had none.
	backendErrors map[target]backendErrors
}

// next returns the traffic that follows t.
func (t traffic) next(r reading, now time.Time) traffic {
	next := traffic{
		reading: r, at: now,
		packets: make(map[target]time.Time, len(t.packets)), payload: make(map[netip.AddrPort]time.Time, len(t.payload)),
		backendErrors: make(map[target]backendErrors, len(t.backendErrors)),
	}
	note := func(address netip.AddrPort, grown bool) {
		if grown {
			next.payload[address] = now
		} else if at, ok := t.payload[address]; ok && next.payload[address].IsZero() {
			next.payload[address] = at
		}
	}
	for key, b := range r.forwarded {
		// A counter's first value is no sign of life, since it may have been pinned long ago.
		before, ok := t.forwarded[key]
		note(b.Address, ok && b.Replies > before.Replies)
		if ok && b.Packets > before.Packets {
			next.packets[key] = now
		} else if at, ok := t.packets[key]; ok {
			next.packets[key] = at
		}
		if errs := t.backendErrors[key].next(before, b, now); ok && errs != (backendErrors{}) {
			next.backendErrors[key] = errs
		}
	}
	for key, b := range r.proxied {
		note(b.Address, b.Replies > t.proxied[key].Replies)
	}
	return next
}

// readTraffic takes from the L7 tier only what a decision may turn on.
func (c *controller) readTraffic() {
	c.mu.Lock()
	defer c.mu.Unlock()
	r, err := c.tiers.read(l7.Stats{Backends: c.tiers.proxy.Loads(c.followed(time.Now())...), Memory: c.tiers.proxy.Memory()})
	if err == nil {
		previous := c.traffic
		c.traffic = previous.next(r, time.Now())
		c.followFailures(previous)
	} else if c.statsErr == nil && !c.stopping.Load() {
		c.log.Error("cannot follow the traffic; will keep trying", "error", err)
	}
	c.statsErr = err
}

// followed names the file's pools at L7, and those of Ingresses that have members to retire.
func (p plan) followed(now time.Time) (names []string) {
	for _, g := range p.groups.list {
		if g.proxied {
			names = append(names, g.config.Name)
		}
	}
	for _, g := range p.ingress.groups.list {
		if g.snapshot.Due(now) {
			names = append(names, g.config.Name)
		}
	}
	return names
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
