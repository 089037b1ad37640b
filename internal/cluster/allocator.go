package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/kube"
	"github.com/lbd/lbd/internal/kube/address"
	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/sleep"
	"github.com/lbd/lbd/pkg/l4"
)

const (
	// While the claims are not as they should be, the pause between two rounds of writes doubles from minRound to maxRound.
	minRound = 20 * time.Millisecond
	maxRound = 2 * time.Second
	// rereadInterval is how long the API is not asked again about a claim that had to stay, unless the requests change.
	rereadInterval = 10 * time.Second
)

// addressLeases is the part of [kube.AddressLeases] that lbd uses.
type addressLeases interface {
	Claims() []*address.Claim
	ListClaims(context.Context) ([]address.Claim, error)
	Claim(context.Context, address.Claim) error
	Free(context.Context, address.Claim) error
	Reread(context.Context, address.Settings, model.Origin) ([]model.AddressRequest, error)
	ListHolders(context.Context) ([]address.HolderLease, error)
	WriteHolder(context.Context, address.HolderLease) (address.HolderLease, error)
}

// allocator is the [Allocator] of one [Connection]. Every node reads the claims, but only the holder writes them.
type allocator struct {
	node     *Addresses
	leases   addressLeases
	settings address.Settings
	vip      l4.VIP
	// wake is signalled when there may be claims to write.
	wake chan struct{}

	mu sync.Mutex // guards the remaining fields
	// requests is nil until Request is called.
	requests []model.AddressRequest
	// claims is the watch's view from which decision was made. It is nil if a decision is due.
	claims   []*address.Claim
	decision address.Decision
	result   *model.Addresses
	// kept holds the unneeded claims that the last round could not free, and keptAt is when that was.
	kept   map[address.Claim]bool
	keptAt time.Time
	// refusal is why the API refused the last round of writes, or nil.
	refusal error
}

// Request implements [Allocator].
func (a *allocator) Request(requests []model.AddressRequest) {
	requests = append([]model.AddressRequest{}, requests...)
	a.mu.Lock()
	defer a.mu.Unlock()
	if reflect.DeepEqual(requests, a.requests) {
		return
	}
	a.requests, a.claims, a.kept = requests, nil, nil
	a.node.changed()
	sleep.Wake(a.wake)
}

// Addresses implements [Allocator].
func (a *allocator) Addresses() (_ *model.Addresses, listed bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if listed = a.decide(); !listed && a.result == nil {
		a.setResult(a.state(nil).Remembered())
	}
	return a.result, listed
}

// Leads implements [Allocator].
func (a *allocator) Leads() bool { return a.node.leads() }

// state returns the input of a decision. The caller holds mu.
func (a *allocator) state(claims []address.Claim) address.State {
	return address.State{Settings: a.settings, Requests: a.requests, Claims: claims, Previous: a.node.store.Assigned(), Freed: a.node.freed.recent()}
}

// decide brings decision and result up to date. It returns false until the claims and the requests are known. The caller holds mu.
func (a *allocator) decide() bool {
	watched := a.leases.Claims()
	if watched == nil || a.requests == nil {
		return false
	}
	if a.claims != nil && resource.Same(a.claims, watched) {
		return true
	}
	claims := make([]address.Claim, len(watched))
	for i, c := range watched {
		claims[i] = *c
	}
	a.node.freed.observe(claims)
	a.claims, a.decision = watched, a.state(claims).Decide()
	a.node.store.SetAssigned(a.decision.Assigned)
	a.setResult(a.decision.Assigned)
	return true
}

func (a *allocator) setResult(assigned address.Assigned) {
	next := &model.Addresses{Assigned: maps.Clone(assigned), VIP: a.vip, Sources: assigned[a.settings.Source()].Addresses}
	delete(next.Assigned, a.settings.Source())
	if !reflect.DeepEqual(next, a.result) {
		a.result = next
	}
}

// run writes the claims while this node is the holder, until ctx ends.
func (a *allocator) run(ctx context.Context) {
	for pause := minRound; ctx.Err() == nil; {
		var retry <-chan time.Time
		var err error
		if a.Leads() && a.hasWork() {
			err = a.write(ctx)
			retry, pause = time.After(pause), min(2*pause, maxRound)
		} else {
			retry, pause = time.After(rereadInterval), minRound
		}
		a.setRefusal(err)
		_ = sleep.For(ctx, minRound)
		// While writes fail, changes in the cluster do not hasten the next round.
		wake := a.wake
		if err != nil {
			wake = nil
		}
		select {
		case <-ctx.Done():
		case <-wake:
		case <-retry:
		}
	}
}

func (a *allocator) hasWork() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	isDue := func(c address.Claim) bool { return !a.kept[c] || time.Since(a.keptAt) >= rereadInterval }
	return a.decide() && (len(a.decision.Create) > 0 || slices.ContainsFunc(a.decision.Unneeded, isDue))
}

// write makes and frees claims. It starts from a fresh list, since the watch may not yet show the last round. It
// stops claiming at the first failure, which may mean that another node is writing too.
func (a *allocator) write(ctx context.Context) error {
	claims, err := a.leases.ListClaims(ctx)
	if err != nil {
		return err
	}
	a.mu.Lock()
	state := a.state(claims)
	a.mu.Unlock()
	decision := state.Decide()
	for _, c := range decision.Create {
		if err = a.leases.Claim(ctx, c); err != nil {
			break
		}
		a.node.log.Info("claimed an address", "address", c.Address, "kind", c.Object.Kind, "object", c.Object)
	}
	return cmp.Or(err, a.free(ctx, state, decision.Unneeded))
}

// free deletes those of the unneeded claims that the API confirms.
func (a *allocator) free(ctx context.Context, state address.State, unneeded []address.Claim) error {
	// If one object cannot be read, as when its CRD is missing, the others of its kind are not tried.
	unreadable := map[model.Kind]bool{}
	reread := func(object model.Origin) ([]model.AddressRequest, bool) {
		if unreadable[object.Kind] {
			return nil, false
		}
		requests, err := a.leases.Reread(ctx, a.settings, object)
		unreadable[object.Kind] = err != nil
		return requests, err == nil
	}
	confirmed := state.Confirm(unneeded, reread)
	a.setKept(state.Requests, unneeded, confirmed)
	for _, c := range confirmed {
		a.node.freed.add(c.Address)
		if err := a.leases.Free(ctx, c); err != nil {
			return err
		}
		a.node.log.Info("freed an address", "address", c.Address, "kind", c.Object.Kind, "object", c.Object)
	}
	return nil
}

// setKept records which of the unneeded claims have to stay, unless the requests have changed since they were read.
func (a *allocator) setKept(requests []model.AddressRequest, unneeded, confirmed []address.Claim) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.kept, a.keptAt = map[address.Claim]bool{}, time.Now()
	for _, c := range unneeded {
		a.kept[c] = resource.Same(requests, a.requests) && !slices.Contains(confirmed, c)
	}
}

func (a *allocator) setRefusal(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !kube.IsRefusal(err) {
		err = nil
	} else if a.refusal == nil {
		a.node.log.Error("new Gateways and Services get no addresses; will keep trying", "error", err)
	}
	a.refusal = err
}

// status returns the number of free addresses, which is nil until it is known, and what is wrong.
func (a *allocator) status() (free map[model.Family]int64, problems []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.refusal != nil {
		problems = append(problems, a.refusal.Error())
	}
	if source := a.decision.Assigned[a.settings.Source()]; source.Failure != "" {
		problems = append(problems, fmt.Sprintf("connections will not survive a change of the holder, since NAT has no source address: %s; %s", source.Cause, source.Fix))
	}
	return a.decision.Free, problems
}
