package cluster

import (
	"context"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/kube"
	"github.com/lbd/lbd/internal/kube/address"
	"github.com/lbd/lbd/internal/sleep"
	"github.com/lbd/lbd/pkg/l4"
)

const (
	// electionTimeout limits one read of the holder's Lease together with its write.
	electionTimeout = 3 * time.Second
	// lastRenewalTimeout replaces electionTimeout as the process ends, which must not wait long for the API.
	lastRenewalTimeout = time.Second
	// roleInterval is how often the role is checked. A role lapses with time, even while a request hangs.
	roleInterval = 100 * time.Millisecond
)

// Run takes part in the election of the holder, and has the node hold the addresses or not, until ctx ends. A holder
// then extends its Lease, so that a restart moves nothing. Run also elects a node under vip: routed, to write to the API.
func (n *Addresses) Run(ctx context.Context) {
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { n.followRole(ctx) })
	for ctx.Err() == nil {
		var next <-chan time.Time
		if n.current.Load() != nil {
			next = time.After(address.ReadInterval)
			n.elect(ctx, n.health(), electionTimeout)
		}
		select {
		case <-ctx.Done():
		case <-n.switched:
		case <-next:
		}
	}
	if n.leads() {
		n.elect(context.WithoutCancel(ctx), address.Stopped, lastRenewalTimeout)
	}
}

func (n *Addresses) health() address.Health {
	switch {
	case n.gate.Failing() || !n.path.CanHold():
		return address.Failing
	case n.gate.Err() != nil:
		return address.Starting
	}
	return address.Ready
}

// elect reads the holder's Lease, and renews or takes it if that is due.
func (n *Addresses) elect(ctx context.Context, health address.Health, timeout time.Duration) {
	a := n.current.Load()
	if a == nil || n.retired.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	installation := a.settings.Installation()
	n.update(func(e *address.Election) {
		if e.Installation = installation; e.Node == "" {
			e.Node = n.nodeName()
		}
	})

	holders, err := a.leases.ListHolders(ctx)
	if err != nil {
		n.update(func(e *address.Election) { e.ReadFailed(); n.setRefusal(err) })
		return
	}
	lease, now, due := installation.Choose(holders), time.Now(), false
	n.update(func(e *address.Election) { e.Read(lease, now); lease, due = e.Next(health, now) })
	if due {
		lease, err = a.leases.WriteHolder(ctx, lease)
	}
	n.update(func(e *address.Election) {
		if n.setRefusal(err); due && err == nil {
			e.Wrote(lease, now)
		}
	})
}

func (n *Addresses) update(change func(*address.Election)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change(&n.election)
}

// setRefusal records the result of a request for the holder's Lease. The caller holds mu.
func (n *Addresses) setRefusal(err error) {
	if !kube.IsRefusal(err) {
		err = nil
	} else if n.refusal == nil {
		n.log.Error("cannot take part in electing the holder of the cluster's addresses; will keep trying", "error", err)
	}
	n.refusal = err
}

func (n *Addresses) role() (role address.Role, holder string) {
	n.update(func(e *address.Election) { role, holder = e.Role(time.Now()), e.Holder() })
	return role, holder
}

// leads reports whether this process is the one that writes claims and statuses.
func (n *Addresses) leads() bool {
	role, _ := n.role()
	return role == address.Holder && !n.retired.Load()
}

// followRole puts each change of the role into effect, until ctx ends.
func (n *Addresses) followRole(ctx context.Context) {
	was := address.Unknown
	for sleep.For(ctx, roleInterval) == nil {
		if n.current.Load() == nil || n.retired.Load() {
			continue
		}
		role, holder := n.role()
		n.path.Hold(holdingFor(role, n.health()))
		if role == was {
			continue
		}
		switch was = role; role {
		case address.Holder:
			n.log.Info("this node is the holder of the cluster's addresses", "node", holder)
		case address.Standby:
			n.log.Info("another node is the holder of the cluster's addresses", "holder", holder)
		case address.Unknown:
			n.log.Warn("no renewal of the holder's Lease is seen; the cluster's addresses stay with any node that answers for them", "holder", holder)
		}
		n.wake()
		n.changed()
	}
}

// holdingFor says which addresses a node holds. Without word from the API it goes by what the network answers.
func holdingFor(role address.Role, health address.Health) l4.Holding {
	switch {
	case role == address.Holder:
		return l4.HoldAll
	case role == address.Standby:
		return l4.HoldNone
	case health == address.Ready:
		return l4.HoldUnanswered
	}
	return l4.HoldCurrent
}
