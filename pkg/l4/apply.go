package l4

import (
	"errors"
	"net/netip"
	"slices"
)

// Apply makes services the whole desired state, and returns once it is in force. It is quick unless it must add an
// address to the node: checking by ARP or NDP that no other host uses the address takes about 0.3 s.
//
// If it fails, the previous state stays. Unless the Balancer is closed, the error then wraps a
// [ServiceErrors], which names the services and backends at fault. To apply the others in spite
// of them, use [Balancer.ApplyPartial].
func (b *Balancer) Apply(services []Service) error {
	services, err := completeServices(services, b.opts.Hook)
	if err != nil {
		return applyError(err)
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return errClosed
	}
	if err := b.apply(services, b.stillPeerOnly(services)); err != nil {
		return applyError(err)
	}
	return nil
}

// apply puts validated services in force. It adds to them the peer-only backends, which services does not list but which
// appear in the flows copied from other nodes. The caller holds mu.
func (b *Balancer) apply(services []Service, peerOnly backendTimes) (err error) {
	next, err := b.frontendsFor(withPeerOnly(services, peerOnly))
	if err != nil {
		return err
	}
	added := additions(b.frontends, next)
	// A change of weights must succeed even while something is wrong with the host. So only extend checks the host, and
	// it runs only for the first Apply or when something is added.
	switch {
	case b.suspended:
		err = b.applyToProxy(next)
	case !b.applied || len(added) > 0:
		err = b.extend(next, added)
	default:
		err = b.forwarder.program(b.network, next)
	}
	if err != nil {
		return err
	}
	b.services, b.peerOnlySince = services, peerOnly
	if b.suspended {
		return nil
	}

	previous := b.frontends
	b.frontends, b.applied = next, true
	b.forwarder.migrateMaps(false)
	b.report("start to copy flows", b.resumeSync())
	b.proxy.set(next)
	b.report("reset connections", b.forwarder.resetFlows(newlyReset(previous, next)))
	b.report("remove addresses", b.releaseAddresses())
	b.addresses.announce()
	return nil
}

// applyToProxy updates only the proxy's existing sockets. A Balancer that is suspended for a handover may change
// nothing else.
func (b *Balancer) applyToProxy(next []*frontend) error {
	if !b.applied || slices.ContainsFunc(next, func(f *frontend) bool { return b.proxy.sockets[f.Listener] == nil }) {
		return errSuspended
	}
	b.frontends = next
	b.proxy.set(next)
	return nil
}

// extend adds the addresses, attachments and sockets that next needs, and then programs next. If a step fails, it undoes the earlier steps.
func (b *Balancer) extend(next, added []*frontend) (err error) {
	network, err := readNetwork()
	if err != nil {
		return err
	}
	if b.applied {
		network.keepPaths(b.network, next, added)
	}
	if err := errors.Join(b.forwarder.check(network, next, added), b.addresses.checkPrivilege(network, added)); err != nil {
		return err
	}

	var undo []func() error
	defer func() {
		for i := len(undo) - 1; err != nil && i >= 0; i-- {
			err = errors.Join(err, undo[i]())
		}
	}()
	for _, step := range []func() (func() error, error){
		func() (func() error, error) { return b.addresses.claim(network, added) },
		func() (func() error, error) { return b.forwarder.attach(network, next, added) },
		func() (func() error, error) { return b.proxy.open(next) },
	} {
		revert, err := step()
		undo = append(undo, revert)
		if err != nil {
			return err
		}
	}

	if err := b.forwarder.program(network, next); err != nil {
		return err
	}
	b.network = network
	b.report("steer local connections", b.proxy.steer(next))
	b.report("detach from interfaces", b.forwarder.detachUnwanted())
	return nil
}

// additions returns the frontends of next that are new, or whose forwarding settings have changed. A frontend
// that has only gained backends is returned with just the new backends.
func additions(previous, next []*frontend) (added []*frontend) {
	had := byListener(previous)
	for _, f := range next {
		if old := had[f.Listener]; old == nil || old.derived != f.derived || !f.service.forwardsLike(old.service) {
			added = append(added, f)
		} else if gained := f.service.backendsNotIn(old.service); len(gained) > 0 {
			part := &frontend{Listener: f.Listener, service: f.service, derived: f.derived}
			part.service.Backends = gained
			added = append(added, part)
		}
	}
	return added
}

func (s Service) forwardsLike(old Service) bool {
	return s.Forward == old.Forward && s.VIP == old.VIP && slices.Equal(s.Sources, old.Sources) && s.proxiesAll() == old.proxiesAll()
}

func (s Service) backendsNotIn(old Service) []Backend {
	if slices.EqualFunc(s.Backends, old.Backends, func(a, b Backend) bool { return a.Address == b.Address }) {
		return nil
	}
	had := make(map[netip.AddrPort]bool, len(old.Backends))
	for _, backend := range old.Backends {
		had[backend.Address] = true
	}
	return slices.DeleteFunc(slices.Clone(s.Backends), func(b Backend) bool { return had[b.Address] })
}

func (s Service) has(backend netip.AddrPort) bool {
	return slices.ContainsFunc(s.Backends, func(b Backend) bool { return b.Address == backend })
}

// report logs an error that no caller can receive, because the step ran in the background or after a change had already
// taken effect.
func (b *Balancer) report(step string, err error) {
	if err != nil {
		b.opts.Logger.Warn("cannot "+step, "error", err)
	}
}
