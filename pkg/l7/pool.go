package l7

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/lbd/lbd/internal/even"
	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/pkg/l7/internal/policy"
	"github.com/lbd/lbd/pkg/l7/internal/watch"
)

var defaultBudget = RetryBudget{
	Percent: limit.DefaultBudgetPercent, Interval: limit.DefaultBudgetInterval,
	MinRetries: limit.DefaultMinRetries, MinInterval: limit.DefaultMinInterval,
}

// pool is a [Pool] in one plan.
type pool struct {
	*ledger
	drainTimeout time.Duration
	frontProxy   bool
	apiServers   bool
	// levels says which kinds of load some service keeps level.
	levels [measures]bool
	// targets holds the backends that take new work, and weights has one for each.
	targets []*target
	weights policy.Weights
}

// ledger is what a pool keeps from one plan to the next.
type ledger struct {
	budget                  policy.Budget
	turns                   [measures]atomic.Uint64
	retried, denied, resent atomic.Uint64
	// seenAuditID is set once a backend has answered a watch with an Audit-Id.
	seenAuditID atomic.Bool
	// Proxy.mu guards these two.
	pacers   [measures]even.Pacer
	timeline watch.Timeline
}

func (p *Proxy) newPool(spec Pool) *pool {
	next := &pool{ledger: &ledger{}, drainTimeout: spec.DrainTimeout, frontProxy: spec.Identity == FrontProxy, apiServers: spec.APIServers}
	if previous := p.plan.pools[spec.Name]; previous != nil {
		next.ledger = previous.ledger
	}
	terms := defaultBudget
	if spec.RetryBudget != nil {
		terms = *spec.RetryBudget
	}
	next.budget.SetTerms(policy.Terms(terms), time.Now())

	for _, member := range spec.Backends {
		b := p.backend(backendKey{spec.Name, member.Address})
		b.leaving = member.Leaving && member.Weight == 0
		if member.Weight > 0 && !member.Reset {
			next.targets = append(next.targets, b.target(spec, p.plan.targets[b]))
			next.weights.Add(member.Weight)
		}
	}
	return next
}

// takesWork is false for a pool that is gone, too.
func (p *pool) takesWork() bool { return p != nil && len(p.targets) > 0 }

// pick returns the lightest target by a measure. It prefers one that a request has
// not tried, and then any but the last that it tried. The pool must take work.
func (p *pool) pick(by measure, tried []*backend) *target {
	turn := p.turns[by].Add(1)
	for _, avoided := range [...][]*backend{tried, tried[max(len(tried)-1, 0):]} {
		member, found := p.weights.Lightest(turn, func(member int) (uint64, bool) {
			b := p.targets[member].backend
			return uint64(b.load[by].Load()), !slices.Contains(avoided, b)
		})
		if found {
			return p.targets[member]
		}
	}
	return p.targets[0]
}
