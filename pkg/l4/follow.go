package l4

import (
	"context"
	"errors"
	"maps"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/descriptor"
)

const (
	upkeepInterval = time.Second
	// settleTime spaces the readings of a network that keeps changing.
	settleTime = 20 * time.Millisecond
)

// follow keeps the applied state true as the node's network changes.
func (b *Balancer) follow(ctx context.Context) {
	ticker := time.NewTicker(upkeepInterval)
	defer ticker.Stop()

	for {
		select {
		case <-ctx.Done():
			return
		case <-b.watcher.Topology:
			b.followTopology()
		case <-b.watcher.Neighbours:
			b.ifApplied(b.followNeighbours)
		case <-b.watcher.Filters:
			b.ifApplied(b.keepFirst)
		case <-ticker.C:
			b.ifApplied(b.keepFirst)
			b.ifApplied(b.upkeep)
		}
		b.ifApplied(b.remark)
		time.Sleep(settleTime)
	}
}

func (b *Balancer) ifApplied(step func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.applied && b.writable() == nil {
		step()
	}
}

// followTopology asks for the way to each backend before it takes the lock. That is a
// system call apiece, for which an Apply should not wait. An answer that goes stale
// meanwhile brings another signal.
func (b *Balancer) followTopology() {
	var (
		before    *network
		frontends []*frontend
	)
	b.ifApplied(func() {
		if b.kernel != nil {
			before, frontends = b.network, b.frontends
		}
	})
	asked := pathsTo(frontends)
	b.ifApplied(func() {
		if b.network != before {
			asked = nil // an Apply may have had later answers
		}
		b.refit(asked)
	})
}

// refit reads the network but for the paths given, and fits the applied state to it.
func (b *Balancer) refit(asked paths) {
	network, err := readNetwork()
	if err != nil {
		b.followed("read the network", err)
		return
	}
	maps.Copy(network.paths, asked)
	b.network, b.outdated = network, false

	_, err = b.addresses.claim(network, addressesOf(b.frontends))
	b.followed("restore addresses", err)
	_, err = b.kernel.attach(network, b.frontends)
	b.followed("attach to interfaces", err)
	b.followed("follow the routes", b.kernel.program(network, b.frontends))
	b.addresses.announce()
}

// followed reports a step's failure. If that was for a shortage, which passes with no
// word from the kernel, the upkeep tries again. A link that was deleted during the step is
// no failure, since that brings another reading.
func (b *Balancer) followed(step string, err error) {
	if errors.Is(err, unix.ENODEV) {
		return
	}
	b.outdated = b.outdated || descriptor.Spent(err) || errors.Is(err, unix.ENOMEM) || errors.Is(err, unix.ENOBUFS)
	b.report(step, err)
}

func (b *Balancer) followNeighbours() {
	if b.kernel == nil {
		return
	}
	changed, err := b.network.readNeighbours()
	if changed {
		err = b.kernel.program(b.network, b.frontends)
	}
	b.followed("follow the neighbours", err)
}

func (b *Balancer) upkeep() {
	if b.outdated {
		b.refit(nil)
	}
	b.report("renew addresses", b.addresses.renew())
	b.addresses.announce()
	if b.kernel != nil {
		b.tendFlows()
	}
	b.report("keep the addresses up to date", b.releaseAddresses())
}

func (b *Balancer) tendFlows() {
	b.migrateIfDue()
	b.network.resolve()
	b.followed("follow the silent neighbours", b.followUnresolved())
	b.report("find silent connections", b.kernel.askSilentEnds(b.syncing.options != nil))
	b.report("reset idle connections", b.resetTimedOut())
	b.report("forget the backends of other nodes", b.dismissGuests())
	// A flow can open on another CPU just as its backend is taken out.
	b.report("reset connections", b.resetFlows(b.kernel.stragglers(b.frontends)))
}

// releaseAddresses removes those that no service names and no NAT flow uses. The
// same reading of the flows frees the backends that were removed.
func (b *Balancer) releaseAddresses() error {
	keep := addressesOf(b.frontends)
	if b.kernel != nil && (b.addresses.ownsOtherThan(keep) || b.kernel.maps.Retired()) {
		inUse, err := b.kernel.maps.Collect()
		if err != nil {
			return err
		}
		for source := range inUse {
			keep[source] = true
		}
	}
	return b.settleAddresses(keep)
}
