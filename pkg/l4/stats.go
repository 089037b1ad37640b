package l4

import (
	stdmaps "maps"
	"net/netip"
	"time"

	"github.com/lbd/lbd/pkg/l4/internal/relay"
	"github.com/lbd/lbd/pkg/maps"
)

// Stats is a snapshot of a [Balancer]'s counters. The kernel's counters are pinned, and so survive a restart.
type Stats struct {
	// Interfaces holds the attached interfaces; none under HookUserspace.
	Interfaces []InterfaceStats
	// Backends holds an entry for each backend of each service.
	Backends []BackendStats
	// Flows is how many of the flow table's MaxFlows entries are in use.
	Flows, MaxFlows int
	// Drops counts dropped packets by reason.
	Drops map[DropReason]uint64
	// SuppressedAnswers counts the dropped packets whose senders were not told, because
	// the data path had reached its rate limit for resets or ICMP errors.
	SuppressedAnswers uint64
	// LostLogLines counts the lines of [Service.ConnectionLog] that were dropped because a buffer was full.
	LostLogLines uint64
	// Resets counts reset connections by reason.
	Resets map[ResetReason]uint64
	// Sync is nil unless [Balancer.Sync] is in force.
	Sync *SyncStats
}

// DropReason says why a packet was dropped, such as "no_flow".
type DropReason string

// InterfaceStats describes an attached interface.
type InterfaceStats struct {
	Name string
	// Hook is HookXDP or HookTC.
	Hook Hook
}

// BackendStats is the traffic between one service and one of its backends.
type BackendStats struct {
	Service string
	// Pool names one of [Service.Pools]. It is empty for the service's own backends.
	Pool    string
	Address netip.AddrPort
	// Connections is how many are open now, half-open ones included.
	Connections int
	// Proxied is how many of Connections pass through this process, and so end
	// with it.
	Proxied int
	// Copies is how many of Connections were copied by flow sync from another node, which sees their packets.
	Copies int
	// Guest is true for a peer-only backend: the last Apply did not list it, but it appears in the flows copied from another
	// node. It has no weight, and stays for as long as it has connections.
	Guest bool
	// FromNode says that the service has source addresses, but that this backend's connections do not use them,
	// because the backend is on this node or is proxied.
	FromNode bool
	// Load is what [LeastLoad] evens out, and is zero under any other balance. It is the number of packets with payload that
	// this node's clients send in a second, averaged over the last few. An idle connection counts as about one packet a minute.
	Load float64
	// Opened counts the connections given to the backend.
	Opened uint64
	// Packets and Bytes count the traffic that passes through this node, in both directions.
	Packets, Bytes uint64
	// Replies grows whenever the backend sends payload through this node.
	Replies uint64
	// Refused counts the times that the backend refused a SYN or a datagram, with a
	// reset or an ICMP error. Refusals that bypass this node are not seen.
	Refused uint64
	// Unanswered counts the SYNs that a client had to repeat while the backend answered
	// no SYN at all, and the proxy's dials that timed out.
	Unanswered uint64
	// PortsExhausted counts the new connections that found no free NAT port towards the backend or, in the proxy, no ephemeral port.
	PortsExhausted uint64
}

// These are the proxy's reasons for a drop. The data path uses the last two as well, and has more
// of its own.
const (
	dropSessionsFull DropReason = "sessions_full"
	dropQueueFull    DropReason = "queue_full"
	dropNoBackend    DropReason = "no_backend"
	dropNotAllowed   DropReason = "not_allowed"
)

// resetNoDescriptor is for a client that the proxy refused for lack of a file descriptor.
const resetNoDescriptor ResetReason = "no_descriptor"

// Stats reads the counters.
func (b *Balancer) Stats() (Stats, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return Stats{}, errClosed
	}

	stats := Stats{Drops: map[DropReason]uint64{}, Resets: map[ResetReason]uint64{}}
	for _, reason := range []ResetReason{ResetDown, ResetDrainTimeout, ResetRefused, ResetRemoved, resetNoBackend, resetRebalance, resetIdleTimeout} {
		stats.Resets[reason] = 0
	}
	stdmaps.Copy(stats.Resets, b.resets)
	byProxy := &b.proxy.refusals
	stats.Drops[dropSessionsFull] = byProxy.Overflows.Load()
	stats.Drops[dropQueueFull] = b.proxy.queueDrops()
	stats.Drops[dropNoBackend] = byProxy.NoBackend.Load()
	stats.Drops[dropNotAllowed] = byProxy.denied.Load()
	stats.Resets[resetNoBackend] += byProxy.noTCPBackend.Load()
	stats.Resets[resetNoDescriptor] = byProxy.NoDescriptor.Load()
	byProxy.countPrefaces(stats.Resets)

	counters, err := b.forwarder.counters()
	if err != nil {
		return Stats{}, err
	}
	if b.applied {
		stats.Interfaces, _ = b.forwarder.interfaces()
	}
	stats.Flows, stats.MaxFlows, stats.SuppressedAnswers = counters.Flows, counters.MaxFlows, counters.Suppressed
	stats.LostLogLines = counters.LostEndings + b.connectionLog.lost.Load()
	stats.Resets[resetNoBackend] += counters.Refused
	for reason, count := range counters.Drops {
		stats.Drops[DropReason(reason)] += count
	}
	stats.Backends = append(b.backendStats(counters), b.poolStats()...)
	stats.Sync = b.sync.stats(stats.Backends)
	return stats, nil
}

// backendStats adds up the kernel's and the proxy's counts over each service's listen addresses. It relies on a
// service's frontends being next to each other in b.frontends.
func (b *Balancer) backendStats(counters maps.Counters) []BackendStats {
	all := make([]BackendStats, 0, len(counters.Traffic))
	for _, f := range b.frontends {
		backends := f.service.Backends
		if f.Address == f.service.Listen[0] {
			all = append(all, make([]BackendStats, len(backends))...)
		}

		picker := b.proxy.sockets[f.Listener].picker
		proxied := picker.stats()
		for i, backend := range backends {
			inKernel, inProxy := counters.Traffic[f.key(backend.Address)], proxied[backend.Address]

			sum := &all[len(all)-len(backends)+i]
			sum.Service, sum.Address = f.service.Name, backend.Address
			sum.Connections += inProxy.Open + max(inKernel.Flows, inProxy.Adopted)
			sum.Copies += inKernel.Copies
			sum.Load += picker.rate(backend.Address)
			sum.Guest = !b.peerOnlySince[serviceBackend{f.service.Name, backend.Address}].IsZero()
			sum.FromNode = (sum.FromNode || f.Address == f.service.Listen[0]) &&
				len(f.service.Sources) > 0 && b.forwarder.pathOf(f, backend.Address) != maps.PathNAT
			sum.addProxied(inProxy)
			sum.Opened += inKernel.Opened
			sum.Packets += inKernel.Packets
			sum.Bytes += inKernel.Bytes
			sum.Replies += inKernel.Replies
			sum.Refused += inKernel.Refused
			sum.Unanswered += inKernel.Unanswered
			sum.PortsExhausted += inKernel.PortsExhausted
		}
	}
	return all
}

// addProxied adds the proxy's counts to all fields but Connections.
func (s *BackendStats) addProxied(counts relay.Stats) {
	s.Proxied += counts.Open + counts.Adopted
	s.Opened += counts.Opened
	s.Packets += counts.Packets
	s.Bytes += counts.Bytes
	s.Replies += counts.Replies
	s.Refused += counts.Refused
	s.Unanswered += counts.Unanswered
	s.PortsExhausted += counts.PortsExhausted
}

// SyncStats describes the copying of flows between this node and its peers. The
// counts start at zero in each process.
type SyncStats struct {
	// Peers has an entry for each of [SyncOptions.Peers] that is not this node.
	Peers []PeerStats
	// Copies is how many of [Stats.Flows] were copied from another node, which sees their packets.
	Copies int
	// Sent and Received count records, each of which describes one flow.
	Sent, Received uint64
	// Skipped counts the received records that this node could not use.
	Skipped map[SkipReason]uint64
	// Rejected counts the sync connections, in either direction, that were closed because of what the other end sent.
	Rejected map[RejectReason]uint64
}

// SkipReason says why a flow could not be copied: "no_service" if this node lacks its
// listen address or cannot use its backend, "table_full", or "nat_port".
type SkipReason string

// RejectReason says why a peer's connection was rejected, such as "key".
type RejectReason string

// PeerStats describes what this node gets from one peer.
type PeerStats struct {
	Address netip.AddrPort
	// Connected says that the peer's flows are arriving. Complete says that its whole table has arrived on this connection.
	Connected, Complete bool
	// Serving is the value that the peer last passed to [Balancer.SetServing]. It is false while the peer is
	// disconnected, or if its release of lbd has no such method.
	Serving bool
	// Lag is the replication lag: this node has all of the peer's changes that are older than Lag. It grows while the peer is disconnected.
	Lag time.Duration
	// Err says why the peer is not connected.
	Err error
}
