package daemon

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l4"
)

const (
	// peerGrace is how long a node stays cut off after the last peer has stopped serving.
	// It covers that peer's handover, which breaks the sync connection.
	peerGrace = 3 * time.Second
	// reportSlack covers the ticks and the frame between one node's probe and another's decision.
	reportSlack = time.Second
)

// pathState says whether this node alone has lost its path to the backends.
type pathState int

const (
	pathFine pathState = iota
	// pathUnproven is that of a node which has reached no backend since it started, while a
	// peer does. It is not ready yet, and like any node that starts, it withdraws nothing.
	pathUnproven
	// pathCutOff is that of a node which reaches no backend while a peer does. It gives its traffic up.
	pathCutOff
)

// pathEvidence is the input of one decision of a [cutOffDetector].
type pathEvidence struct {
	reach backendReach
	// peer is a ready peer that reaches a backend. It is invalid if there is none.
	peer netip.AddrPort
	// lag is how much later than another node this one may notice a change of the backends.
	lag time.Duration
	// starting is set at the moment at which the node would first be ready.
	starting bool
}

// cutOffDetector compares this node's probes with its peers'. A node is cut off when it
// reaches no backend while a peer reports that it is serving. A node reports that only while
// it reaches a backend, so two nodes cannot each withdraw in favour of the other.
type cutOffDetector struct {
	state pathState
	// lastMissed is when the node last reached no backend, or started. It is zero once it reaches one.
	lastMissed time.Time
	// aloneSince and lastAlone span the time in which it has reached none while a peer did.
	aloneSince, lastAlone time.Time
}

func (d *cutOffDetector) observe(e pathEvidence, now time.Time) {
	switch {
	case e.reach == reachSome:
		d.lastMissed = time.Time{}
	case e.reach == reachNone, e.starting:
		d.lastMissed = now
	}
	// A new backend leaves the answer open until its first probes are in, and no longer.
	missing := now.Sub(d.lastMissed) < e.lag
	alone := missing && e.peer.IsValid()
	switch {
	case !alone:
		d.aloneSince = time.Time{}
	case d.aloneSince.IsZero():
		d.aloneSince, d.lastAlone = now, now
	default:
		d.lastAlone = now
	}

	switch {
	// When all backends fail or return, one node is the first to notice, and is alone for a while.
	case alone && e.reach == reachNone && now.Sub(d.aloneSince) >= e.lag:
		d.state = pathCutOff
	case d.state == pathCutOff && missing && now.Sub(d.lastAlone) < peerGrace:
	case alone && (e.starting || d.state == pathUnproven):
		d.state = pathUnproven
	default:
		d.state = pathFine
	}
}

// pathError is why a node whose path is not fine is not ready.
type pathError struct {
	state pathState
	peer  netip.AddrPort
}

func (e *pathError) Error() string {
	if e.state == pathUnproven {
		return fmt.Sprintf("awaiting an answer from any backend, since the peer %v reaches them", e.peer)
	}
	return fmt.Sprintf("probes from this node reach no backend, while those of the peer %v do; check this node's links, routes and firewalls towards the backends", e.peer)
}

// judgePath decides whether this node is cut off from the backends. The caller holds c.mu.
func (c *controller) judgePath(starting bool, now time.Time) {
	e := pathEvidence{starting: starting}
	if c.config.Node.Sync != nil {
		e.reach = c.reach(now)
		if e.reach == reachSome || c.hasReadyLocalBackend() {
			e.reach = reachSome
		} else {
			e.lag = c.probeLag()
		}
	}
	if e.lag > 0 {
		e.peer = c.servingPeer()
	}
	c.reachesBackend.Store(e.reach == reachSome)

	was := c.cutOff.state
	c.cutOff.observe(e, now)
	switch state := c.cutOff.state; {
	case state == was:
		return
	case state == pathFine && e.reach == reachSome:
		c.pathFault.Store(nil)
		c.log.Info("this node reaches a backend, and may get traffic")
	case state == pathFine:
		c.pathFault.Store(nil)
		c.log.Info("this node may get traffic, since no ready peer is known to reach more backends than it does")
	default:
		fault := &pathError{state, e.peer}
		c.pathFault.Store(fault)
		c.log.Warn("not ready; this node should get no traffic", "error", fault)
	}
	nudge(c.changed)
}

// hasReadyLocalBackend reports whether a backend on this node passes its probes. The node
// can then serve, whatever has become of its path to the others. The caller holds c.mu.
func (c *controller) hasReadyLocalBackend() bool {
	for key, r := range c.probes.reachability {
		if g := c.groups.byName[key.pool]; g != nil && r.local &&
			slices.ContainsFunc(g.snapshot.Backends, func(b pool.Backend) bool { return b.Address == key.address && b.State == pool.Ready }) {
			return true
		}
	}
	return false
}

// probeLag is the most by which two nodes differ in noticing that all backends have failed or
// returned. Their probes are up to an interval apart, and one may time out where the other
// fails at once, or be lost. It is zero if no other host is probed. The caller holds c.mu.
func (c *controller) probeLag() (lag time.Duration) {
	for key, r := range c.probes.reachability {
		if g := c.groups.byName[key.pool]; g != nil && !r.local {
			h := g.config.Health
			lag = max(lag, h.Interval+max(h.Timeout, h.Interval)+reportSlack)
		}
	}
	return lag
}

// servingPeer returns the zero value if no peer is ready and reaches a backend. It takes a
// reading of its own, since the latest may be from before the peers had connected.
func (c *controller) servingPeer() netip.AddrPort {
	stats, err := c.tiers.path.Stats()
	if err != nil || stats.Sync == nil {
		return netip.AddrPort{} // readTraffic reports the error
	}
	if i := slices.IndexFunc(stats.Sync.Peers, func(p l4.PeerStats) bool { return p.Serving }); i >= 0 {
		return stats.Sync.Peers[i].Address
	}
	return netip.AddrPort{}
}
