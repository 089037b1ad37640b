package l4

import (
	"errors"
	"slices"
	"time"
)

// Apply makes services the whole desired state, and returns once it is in force.
// If it fails, the previous state stays. It is quick unless it must add an
// address to the node, which it first probes for about 0.3 s.
func (b *Balancer) Apply(services []Service) error {
	services, err := completeServices(services, b.opts.Hook)
	if err != nil {
		return err
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return errClosed
	}
	return b.apply(services, b.guestsOf(services))
}

// apply puts completed services in force, and their guests. The caller holds mu.
func (b *Balancer) apply(services []Service, guests map[guest]time.Time) (err error) {
	next := newFrontends(withGuests(services, guests), b.frontends, b.aimed)
	// Weights must keep changing whatever is wrong with the host, so only what is
	// new can be refused on its account.
	switch {
	case b.suspended:
		err = b.applyToProxy(next)
	case !b.applied || addsTo(b.frontends, next):
		err = b.extend(next)
	default:
		err = b.kernel.program(b.network, next)
	}
	if err != nil {
		return err
	}
	b.services, b.guests = services, guests
	if b.suspended {
		return nil
	}

	previous := b.frontends
	b.frontends, b.applied = next, true
	b.migrateIfDue()
	b.report("start to copy flows", b.resumeSync())
	b.count(b.proxy.set(next))
	b.report("reset connections", b.resetFlows(newlyReset(previous, next)))
	b.report("remove addresses", b.releaseAddresses())
	b.addresses.announce()
	return nil
}

// applyToProxy is all that a suspended Balancer can do.
func (b *Balancer) applyToProxy(next []*frontend) error {
	if !b.applied || slices.ContainsFunc(next, func(f *frontend) bool { return b.proxy.sockets[f.Listener] == nil }) {
		return errSuspended
	}
	b.frontends = next
	b.count(b.proxy.set(next))
	return nil
}

// extend takes from the host what next needs, and programs the kernel. If a step
// fails, it gives back what the steps before it took.
func (b *Balancer) extend(next []*frontend) (err error) {
	network, err := readNetwork()
	if err != nil {
		return err
	}
	if err := errors.Join(b.kernel.check(network, next), checkWildcards(network, b.frontends, next)); err != nil {
		return err
	}

	var undo []func() error
	defer func() {
		for i := len(undo) - 1; err != nil && i >= 0; i-- {
			err = errors.Join(err, undo[i]())
		}
	}()
	for _, step := range []func() (func() error, error){
		func() (func() error, error) { return b.addresses.claim(network, addressesOf(next)) },
		func() (func() error, error) { return b.kernel.attach(network, next) },
		func() (func() error, error) { return b.proxy.open(next) },
	} {
		revert, err := step()
		undo = append(undo, revert)
		if err != nil {
			return err
		}
	}

	if err := errors.Join(b.announceCopying(), b.kernel.program(network, next)); err != nil {
		return err
	}
	b.network = network
	b.report("steer local connections", b.proxy.steer(next))
	b.report("detach from interfaces", b.kernel.detachUnwanted())
	return nil
}

// addsTo reports whether next needs anything of the host that previous did not.
func addsTo(previous, next []*frontend) bool {
	had := byListener(previous)
	return slices.ContainsFunc(next, func(f *frontend) bool {
		old := had[f.Listener]
		return old == nil || f.service.addsTo(old.service)
	})
}

func (s Service) addsTo(old Service) bool {
	switch {
	case s.Forward != old.Forward || s.VIP != old.VIP || !slices.Equal(s.Sources, old.Sources):
		return true
	case slices.EqualFunc(s.Backends, old.Backends, func(a, b Backend) bool { return a.Address == b.Address }):
		return false
	}
	return slices.ContainsFunc(s.Backends, func(b Backend) bool { return !old.has(b.Address) })
}

// report logs the failure of a step that nothing waits for, or that comes after
// a new state is in force.
func (b *Balancer) report(step string, err error) {
	if err != nil {
		b.opts.Logger.Warn("cannot "+step, "error", err)
	}
}
