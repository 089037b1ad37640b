package l4

import "slices"

// ApplyPartial is [Balancer.Apply] for a desired state that comes from many sources, where one bad service must not
// block the rest. It may reject the services for which mayReject returns true, and their backends. Any other service is
// required: it wins each conflict with those, and its own faults fail the call. ApplyPartial returns what it rejected:
//
//   - A rejected backend is left out of its service, or stays as it was if it is already applied.
//   - A rejected service is left out. If it is already applied, it keeps its settings and gains no backend, but changes to its existing
//     backends do apply.
//   - A host error that no single service caused rejects everything that is new. Until an Apply has succeeded it fails the call
//     instead, since leaving a service out ends the connections that an earlier process pinned for it.
//
// With an error, the previous state stays. Each call repeats the ARP or NDP check of a rejected address, which takes about
// 0.3 s, so leave such addresses out until a retry is due. mayReject must not call the Balancer.
func (b *Balancer) ApplyPartial(services []Service, mayReject func(Service) bool) (rejected []ServiceError, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, errClosed
	}
	r := rejections{inForce: b.services, mayReject: mayReject, done: map[serviceBackend]bool{}}
	// Each step of an Apply reports all of its errors together, so this loops about once per failing step.
	for {
		var err error
		if r.wanted, err = completeServices(services, b.opts.Hook); err == nil {
			err = b.apply(r.wanted, b.stillPeerOnly(r.wanted))
		}
		if err == nil {
			return r.list, nil
		}
		if progress := r.rejectNamed(err) || b.applied && r.rejectNew(err); !progress {
			return nil, applyError(err)
		}
		services = r.wanted
	}
}

// rejections takes out of a desired state whatever cannot be applied.
type rejections struct {
	// wanted is the desired state, less what has been rejected. inForce is the state that was last applied.
	wanted, inForce []Service
	list            []ServiceError
	mayReject       func(Service) bool
	// done holds what has been rejected. A key with the zero backend address stands for a whole service.
	done map[serviceBackend]bool
}

func (r *rejections) isRequired(name string) bool {
	s, wanted := find(r.wanted, name)
	return wanted && !r.mayReject(s)
}

// rejectNamed rejects the services and backends that err names. It reports whether it rejected anything.
func (r *rejections) rejectNamed(err error) bool {
	before := len(r.list)
	for _, fault := range byService(err) {
		r.reject(fault)
	}
	return len(r.list) > before
}

// rejectNew rejects everything new, unless err is the fault of a required service. It reports whether it rejected anything.
func (r *rejections) rejectNew(err error) bool {
	if slices.ContainsFunc(byService(err), func(fault ServiceError) bool { return r.isRequired(fault.Service) }) {
		return false
	}
	before := len(r.list)
	for _, s := range slices.Clone(r.wanted) {
		old, exists := find(r.inForce, s.Name)
		if !exists || !s.hasSettingsOf(old) {
			r.reject(ServiceError{Service: s.Name, Err: applyError(err)})
			continue
		}
		for _, backend := range s.backendsNotIn(old) {
			r.reject(ServiceError{Service: s.Name, Backend: backend.Address, Err: applyError(err)})
		}
	}
	return len(r.list) > before
}

func (r *rejections) reject(e ServiceError) {
	s, wanted := find(r.wanted, e.Service)
	old, exists := find(r.inForce, e.Service)
	changed := !exists || !s.hasSettingsOf(old)
	isNew := wanted && (changed || e.Backend.IsValid() && !old.has(e.Backend))
	switch {
	case r.isRequired(e.Service) && e.conflictsWith == "":
		return
	case r.isRequired(e.Service), e.conflictsWith != "" && !isNew && !r.isRequired(e.conflictsWith):
		// Of two services in conflict, a required one wins, and otherwise the one that is already in force.
		r.reject(ServiceError{Service: e.conflictsWith, Err: e.Err, yields: r.isRequired(e.Service)})
		return
	case !wanted || r.done[serviceBackend{e.Service, e.Backend}]:
		return
	case e.yields || r.isRequired(e.conflictsWith):
		old, exists = Service{}, false // What is in force may be the cause, so none of it stays.
	case e.Backend.IsValid() && changed && old.has(e.Backend):
		// The backend already works under the old settings, so the service's new settings are at fault.
		r.reject(ServiceError{Service: e.Service, Err: e.Err})
		return
	}
	r.list, r.done[serviceBackend{e.Service, e.Backend}] = append(r.list, e), true

	isRejected := func(b Backend) bool { return b.Address == e.Backend }
	if e.Backend.IsValid() {
		s.Backends = slices.DeleteFunc(slices.Clone(s.Backends), isRejected)
		if i := slices.IndexFunc(old.Backends, isRejected); i >= 0 {
			s.Backends = append(s.Backends, old.Backends[i])
		}
		s.Pools = clonePools(s.Pools)
		for i := range s.Pools {
			s.Pools[i].Backends = slices.DeleteFunc(s.Pools[i].Backends, isRejected)
		}
	} else {
		known := slices.DeleteFunc(slices.Clone(s.Backends), func(b Backend) bool { return !old.has(b.Address) })
		s = old
		s.Backends = known
	}
	isNamed := func(other Service) bool { return other.Name == e.Service }
	at := slices.IndexFunc(r.wanted, isNamed)
	if r.wanted = slices.DeleteFunc(r.wanted, isNamed); exists || e.Backend.IsValid() {
		r.wanted = slices.Insert(r.wanted, at, s)
	}
}

func find(services []Service, name string) (Service, bool) {
	if i := slices.IndexFunc(services, func(s Service) bool { return s.Name == name }); i >= 0 {
		return services[i], true
	}
	return Service{}, false
}

// hasSettingsOf reports whether s has the same protocol, addresses and forwarding settings as old.
func (s Service) hasSettingsOf(old Service) bool {
	return s.Protocol == old.Protocol && slices.Equal(s.Listen, old.Listen) && s.forwardsLike(old)
}
