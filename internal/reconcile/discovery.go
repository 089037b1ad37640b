package reconcile

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
)

// admissionRetry is the time between two attempts to add the endpoints that were left out of
// a pool, for example because the L4 tier refused them.
const admissionRetry = 10 * time.Second

// discovery tracks how a pool's endpoints, and the addresses of its host names, become its members.
type discovery struct {
	// Membership is what the cluster last reported. Until Known is set, its Endpoints are the backends that were in service before.
	Membership
	// resolutions holds what is known of each of the pool's Hosts.
	resolutions []model.Resolution
	// assumed maps the name of an entry of Hosts to the addresses that were in service under that name
	// before. They are used until the entry's host name resolves.
	assumed map[string][]netip.Addr
	// settled is when the members were last updated from the endpoints. It is zero while an update is due.
	settled time.Time
	// leftOut holds the reason for each endpoint that could not become a member.
	leftOut map[netip.AddrPort]error
}

// candidate is an address that may become a member: an endpoint, or an address of a host name.
type candidate struct {
	model.Endpoint
	// host is the entry of the pool's Hosts that resolved to the address. It is nil for an endpoint.
	host *model.HostBackend
}

// candidates returns the addresses of the pool's host names, and then its endpoints. If
// two candidates have the same address, it keeps the first.
func (ps *PoolState) candidates() []candidate {
	all := ps.resolvedCandidates()
	for _, e := range ps.discovery.Endpoints {
		all = append(all, candidate{Endpoint: e})
	}
	if len(ps.Spec.Hosts) == 0 {
		return all
	}
	seen := map[netip.AddrPort]bool{}
	return slices.DeleteFunc(all, func(c candidate) (repeated bool) {
		repeated, seen[c.Address] = seen[c.Address], true
		return repeated
	})
}

// problem says why the pool does not have all its endpoints, or is empty.
func (d *discovery) problem() string {
	if d.Err != nil {
		return d.Err.Error()
	}
	if len(d.leftOut) == 0 {
		return ""
	}
	first := slices.MinFunc(slices.Collect(maps.Keys(d.leftOut)), netip.AddrPort.Compare)
	if len(d.leftOut) > 1 {
		return fmt.Sprintf("left out %d endpoints, such as %v: %v", len(d.leftOut), first, d.leftOut[first])
	}
	return fmt.Sprintf("left out the endpoint %v: %v", first, d.leftOut[first])
}

func (d *discovery) leaveOut(address netip.AddrPort, why error) {
	if d.leftOut == nil {
		d.leftOut = map[netip.AddrPort]error{}
	}
	d.leftOut[address] = why
}

// discovers reports whether EndpointSlices or host names give the pool members.
func (ps *PoolState) discovers() bool {
	return ps.Spec.Endpoints != nil || len(ps.Spec.Hosts) > 0 || !ps.Spec.Origin.IsFile()
}

// needsAdmission reports whether the pool's new endpoints must fit the L4 tier's limits, and be accepted by it, to become members.
func (ps *PoolState) needsAdmission() bool {
	return ps.Spec.Endpoints != nil || len(ps.Spec.Hosts) > 0 || ps.discovers() && len(ps.L4Services) > 0
}

// admissionDue reports whether the pool's candidates have changed, or those that were left out are due for another attempt.
func (ps *PoolState) admissionDue(now time.Time) bool {
	d := &ps.discovery
	return ps.needsAdmission() && (d.settled.IsZero() || len(d.leftOut) > 0 && now.Sub(d.settled) >= admissionRetry)
}

// startDiscovery gives the pool of a new plan its discovered members. New endpoints that the L4 tier must first
// accept (see needsAdmission) wait for the reconciler's next pass, so that an endpoint which the data path
// refuses cannot make the whole plan fail. The new addresses of host names wait too, unless withResolved is set.
//
// The endpoints of a pool from the cluster never wait, since the L4 tier rejects them one by one. They may use
// spareTargets, and the result is what they leave of those.
func (p *Plan) startDiscovery(ps *PoolState, withResolved bool, spareTargets int, now time.Time) int {
	if !ps.discovers() {
		return spareTargets
	}
	if ps.Spec.Endpoints == nil {
		ps.discovery.Endpoints = ps.Spec.Discovered
	}
	held := map[netip.AddrPort]bool{}
	for _, m := range ps.members {
		held[m.Address] = true
	}
	if !ps.Spec.Origin.IsFile() {
		ps.setDiscovered(p.usableEndpoints(ps, held, max(spareTargets, 0)))
		ps.discovery.settled = now
		return spareTargets - (len(ps.members)-len(held))*ps.listenerCount()
	}
	usable := p.usableEndpoints(ps, held, limit.Targets)
	if ps.needsAdmission() {
		usable = slices.DeleteFunc(usable, func(c candidate) bool { return !held[c.Address] && (c.host == nil || !withResolved) })
		ps.discovery.leftOut = nil // The next pass finds the left-out endpoints again, and logs them.
	}
	ps.setDiscovered(usable)
	return spareTargets
}

// admission is an attempt to add endpoints to a pool.
type admission struct {
	// current holds the endpoints that are members already, and newcomers the endpoints that are to be added.
	current, newcomers []candidate
}

// discover updates the members of the pools whose endpoints have changed, or whose left-out endpoints are due for another attempt.
func (r *Reconciler) discover(pools []*PoolState, now time.Time) changes {
	due := slices.DeleteFunc(slices.Clone(pools), func(ps *PoolState) bool { return !ps.admissionDue(now) })
	if len(due) == 0 {
		return changes{}
	}
	problems, admissions, spare := make([]string, len(due)), map[*PoolState]admission{}, r.plan.spareTargets()
	for i, ps := range due {
		problems[i] = ps.discovery.problem()
		current := map[netip.AddrPort]bool{}
		for _, m := range ps.members {
			current[m.Address] = !m.Removed
		}
		var a admission
		for _, e := range r.plan.usableEndpoints(ps, current, spare) {
			if current[e.Address] {
				a.current = append(a.current, e)
			} else {
				a.newcomers, spare = append(a.newcomers, e), spare-ps.listenerCount()
			}
		}
		if ps.setDiscovered(a.current); len(a.newcomers) > 0 {
			admissions[ps] = a
		}
	}
	anyRejected := len(admissions) > 0 && r.admit(admissions, now)
	for i, ps := range due {
		d := &ps.discovery
		d.settled = now
		if problem := d.problem(); problem != problems[i] && len(d.leftOut) > 0 && d.Err == nil {
			r.log.Warn("cannot use every discovered backend", "pool", ps.Spec.Name, "error", problem)
		}
	}
	// An endpoint that one service has rejected must leave the pool's other services too.
	return changes{l4: anyRejected, probes: true}
}

// admit applies all new endpoints to the data path at once, and leaves out each endpoint that is rejected, since a
// rejected endpoint that stayed in the pool would make every later update fail. It reports whether any were rejected.
func (r *Reconciler) admit(admissions map[*PoolState]admission, now time.Time) (anyRejected bool) {
	before := map[*PoolState]PoolState{}
	for ps, a := range admissions {
		before[ps] = *ps
		ps.setDiscovered(slices.Concat(a.current, a.newcomers))
		ps.decide(nil, r.traffic, now)
	}
	rejected, err := r.tiers.path.ApplyPartial(r.plan.forL4(r.tiers.proxy.Start), func(l4.Service) bool { return true })
	faults := map[model.PoolBackend]error{} // The zero address stands for all of a pool's newcomers.
	for _, e := range rejected {
		if ps := r.plan.L4Pool(e.Service); ps != nil {
			faults[model.PoolBackend{Pool: ps.Spec.Name, Address: e.Backend}] = e.Err
		}
	}
	for ps, a := range admissions {
		was, admitted := before[ps], a.current
		for _, e := range a.newcomers {
			if why := cmp.Or(err, faults[model.PoolBackend{Pool: ps.Spec.Name, Address: e.Address}], faults[model.PoolBackend{Pool: ps.Spec.Name}]); why != nil {
				was.discovery.leaveOut(e.Address, why)
			} else {
				admitted = append(admitted, e)
			}
		}
		if len(admitted) < len(a.current)+len(a.newcomers) {
			*ps = was
			ps.setDiscovered(admitted)
		}
	}
	return len(rejected) > 0
}

// objectProblem says what is wrong with the members of a pool from the cluster. It is empty for a pool from the config file.
func (ps *PoolState) objectProblem() string {
	if ps.Spec.Origin.IsFile() {
		return ""
	}
	return cmp.Or(ps.externalProblem(), ps.discovery.problem())
}

// endpointProblems returns a problem for each Kubernetes object whose services or routes use a pool in which some endpoints were left out,
// or whose ExternalName does not resolve.
func (p *Plan) endpointProblems() (problems []model.Problem) {
	causes := map[string]model.Problem{} // by pool
	for _, ps := range p.Pools {
		if cause := ps.externalProblem(); cause != "" {
			causes[ps.Spec.Name] = model.Problem{Cause: fmt.Sprintf("the Service %s: %s", ps.Spec.Origin.Name, cause), Fix: "correct its externalName, or the DNS"}
		} else if len(ps.discovery.leftOut) > 0 && !ps.Spec.Origin.IsFile() {
			causes[ps.Spec.Name] = model.Problem{Cause: fmt.Sprintf("the %s %s: %s", ps.Spec.Origin.Kind, ps.Spec.Origin.Name, ps.discovery.problem()), Fix: "correct its EndpointSlices"}
		}
	}
	if len(causes) == 0 {
		return nil
	}
	told := map[model.Problem]bool{}
	tell := func(object model.Origin, poolName string) {
		problem := causes[poolName]
		problem.Object, problem.Reason = object, model.InvalidBackend
		if problem.Cause != "" && !told[problem] {
			problems, told[problem] = append(problems, problem), true
		}
	}
	for i := range p.Model.Services {
		if s := &p.Model.Services[i]; !s.Origin.IsFile() {
			tell(s.Origin, s.Pool)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Model.RouteTables)) {
		for _, route := range p.Model.RouteTables[name].Routes {
			for _, poolName := range append(model.PrimaryPools(&route.Route), model.FallbackPools(&route.Route)...) {
				tell(route.Origin, poolName)
			}
			if route.Canary != nil {
				tell(route.CanaryOrigin, route.Canary.Pool)
			}
		}
	}
	return problems
}
