package l4

import (
	"net/netip"
	"testing"
	"time"

	"github.com/lbd/lbd/pkg/maps"
)

// SetMaxSilence lasts until the test ends. Call it before Open.
func SetMaxSilence(t *testing.T, d time.Duration) {
	usual := maxSilence
	maxSilence = d
	t.Cleanup(func() { maxSilence = usual })
}

// SetGiveUpAfter does likewise.
func SetGiveUpAfter(t *testing.T, d time.Duration) {
	usual := giveUpAfter
	giveUpAfter = d
	t.Cleanup(func() { giveUpAfter = usual })
}

// SetStartGrace does likewise.
func SetStartGrace(t *testing.T, d time.Duration) {
	usual := startGrace
	startGrace = d
	t.Cleanup(func() { startGrace = usual })
}

// SetAddressGrace does likewise.
func SetAddressGrace(t *testing.T, d time.Duration) {
	usual := addressGrace
	addressGrace = d
	t.Cleanup(func() { addressGrace = usual })
}

// FollowTopology does at once what a change of the network soon would.
func FollowTopology(b *Balancer) { b.followTopology() }

// WithoutUpkeep calls f, and keeps the Balancer from reacting to changes meanwhile.
func WithoutUpkeep(b *Balancer, f func()) { b.ifApplied(f) }

// KeepFirst does at once what the next upkeep would.
func KeepFirst(b *Balancer) { b.ifApplied(b.forwarder.(*kernelForwarder).keepFirst) }

// ForgetNeighbours leaves b as it is when the kernel has only just resolved them.
func ForgetNeighbours(b *Balancer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.network.neighbours)
}

// AddPeerOnly does what a peer's records of TCP flows to those backends would.
func AddPeerOnly(b *Balancer, listen netip.AddrPort, backends []netip.AddrPort) {
	targets := map[maps.TargetKey]bool{}
	for _, backend := range backends {
		targets[maps.TargetKey{Listener: maps.Listener{Address: listen}, Backend: backend}] = true
	}
	b.ifApplied(func() { b.addPeerOnly(targets) })
}
