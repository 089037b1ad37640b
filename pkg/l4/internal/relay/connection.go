package relay

import (
	"net/netip"
	"time"
)

// Connection is a snapshot of one connection to an [Upstream].
type Connection struct {
	Claim  *Claim
	Client netip.AddrPort
	// Dialling says that it has yet to reach the backend.
	Dialling bool
	// Idle is the time since either side sent payload, and Payload its bytes so far.
	Idle    time.Duration
	Payload uint64
}

// Connections returns the connections that came from [Upstream.Acquire], in no order.
func (u *Upstream) Connections() []Connection {
	u.mu.Lock()
	defer u.mu.Unlock()
	all, now := make([]Connection, 0, u.Open()), time.Now()
	for c := range u.claims {
		if s := c.session.Load(); s != nil && !c.adopted {
			all = append(all, Connection{Claim: c, Client: s.client, Dialling: !c.connected, Idle: s.idleAt(now), Payload: s.payload.Load()})
		}
	}
	return all
}

// Reset is [Upstream.Reset] for one connection. It reports whether that was still open.
func (c *Claim) Reset() bool {
	c.upstream.mu.Lock()
	defer c.upstream.mu.Unlock()
	_, held := c.upstream.claims[c]
	c.upstream.drop(c)
	return held
}

// ResetAdopted ends the adopted connections of the given clients.
func (u *Upstream) ResetAdopted(clients map[netip.AddrPort]bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for c := range u.claims {
		if s := c.session.Load(); s != nil && c.adopted && clients[s.client] {
			u.drop(c)
		}
	}
}
