package loop

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
)

// TotalFactor is the bound on a budget's total memory, including fixed costs and allowances, as a multiple of its limit.
const TotalFactor = 8

// tier is one of a budget's two bounds.
type tier uint8

const (
	// excess is what accounts hold beyond their allowances. The limit applies to it.
	excess tier = iota
	// total is everything that accounts hold, including allowances and fixed costs.
	total
	tiers
)

// Budget bounds the memory that several loops hold for their clients. It is safe for concurrent use.
type Budget struct {
	limit atomic.Int64
	used  [tiers]atomic.Int64
	shed  atomic.Uint64

	// mu may be taken with a loop's lock held.
	mu sync.Mutex
	// accounts holds the candidates for shedding: the accounts that have grown beyond light.
	accounts map[*Account]struct{}
}

// NewBudget returns a budget with that limit, in bytes.
func NewBudget(limit int) *Budget {
	b := &Budget{accounts: map[*Account]struct{}{}}
	b.SetLimit(limit)
	return b
}

// SetLimit changes the limit. A lower limit takes effect when an account next grows.
func (b *Budget) SetLimit(limit int) { b.limit.Store(int64(limit)) }

func (b *Budget) bound(t tier) int64 {
	if t == total {
		return b.limit.Load() * TotalFactor
	}
	return b.limit.Load()
}

// Used is what the accounts hold beyond their allowances.
func (b *Budget) Used() int { return int(b.used[excess].Load()) }

// Shed counts the accounts that have been shed.
func (b *Budget) Shed() uint64 { return b.shed.Load() }

// HasSpare reports whether there is room for optional memory: at most half of the limit is in use.
func (b *Budget) HasSpare() bool { return b.used[excess].Load() <= b.limit.Load()/2 }

// Crowded reports whether streams should be given small windows and buffers.
func (b *Budget) Crowded() bool {
	return b.used[excess].Load() > b.bound(excess)/4*3 || b.used[total].Load() > b.bound(total)/4*3
}

// reclaim sheds the largest accounts of a tier until usage is at 7/8 of the bound, so that it seldom runs. If
// only light accounts are left, it sheds the account that has just grown.
func (b *Budget) reclaim(t tier, grown *Account) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.used[t].Load() <= b.bound(t) {
		return
	}
	type holding struct {
		account *Account
		bytes   int64
	}
	var heavy []holding
	for a := range b.accounts {
		if a.counted[total].Load() <= light && a.counted[excess].Load() <= 0 {
			a.listed.Store(false)
			delete(b.accounts, a)
		} else if bytes := a.counted[t].Load(); bytes > 0 {
			heavy = append(heavy, holding{a, bytes})
		}
	}
	slices.SortFunc(heavy, func(a, b holding) int { return cmp.Compare(b.bytes, a.bytes) })
	for _, h := range heavy {
		if b.used[t].Load() <= b.bound(t)/8*7 {
			return
		}
		b.evict(h.account)
	}
	if t == total && b.used[t].Load() > b.bound(t) && grown.shed != nil {
		b.evict(grown)
	}
}

func (b *Budget) evict(a *Account) {
	if a.stopCounting() {
		b.shed.Add(1)
		a.loop.Post(a.shed)
	}
}
