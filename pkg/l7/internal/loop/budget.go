package loop

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	// Allowance is what an account may hold without counting against the budget. That is enough for
	// ordinary requests, and for one transfer while memory is short, so such clients are never shed.
	Allowance = 64 << 10
	// step is the unit in which the rest is counted, which spares most changes a word that all loops share.
	step = 16 << 10
	// closed is the count of an account that counts no more.
	closed = -1
)

// Budget bounds the memory that several loops hold for their clients. It is safe for concurrent use.
type Budget struct {
	limit atomic.Int64
	used  atomic.Int64
	shed  atomic.Uint64

	// mu may be taken with a loop's lock held.
	mu sync.Mutex
	// accounts holds those that have counted against the budget, and can be shed.
	accounts map[*Account]struct{}
}

// NewBudget returns a budget of that many bytes.
func NewBudget(limit int) *Budget {
	b := &Budget{accounts: map[*Account]struct{}{}}
	b.SetLimit(limit)
	return b
}

// SetLimit changes the budget. A lower one takes effect when an account next grows.
func (b *Budget) SetLimit(limit int) { b.limit.Store(int64(limit)) }

// Used is what the accounts hold beyond their allowances.
func (b *Budget) Used() int { return int(b.used.Load()) }

// Shed counts the accounts that have been shed.
func (b *Budget) Shed() uint64 { return b.shed.Load() }

// HasSpare reports whether there is room for memory that is useful but not needed.
func (b *Budget) HasSpare() bool { return b.used.Load() <= b.limit.Load()/2 }

// Crowded reports whether streams should be given small windows and buffers.
func (b *Budget) Crowded() bool { return b.used.Load() > b.limit.Load()/4*3 }

// reclaim sheds the heaviest accounts. It frees an eighth more than it must, so that it seldom runs.
func (b *Budget) reclaim() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.used.Load() <= b.limit.Load() {
		return
	}
	type holding struct {
		account *Account
		bytes   int64
	}
	var heavy []holding
	for a := range b.accounts {
		if bytes := a.counted.Load(); bytes > 0 {
			heavy = append(heavy, holding{a, bytes})
		}
	}
	slices.SortFunc(heavy, func(a, b holding) int { return cmp.Compare(b.bytes, a.bytes) })
	for _, h := range heavy {
		if b.used.Load() <= b.limit.Load()/8*7 {
			return
		}
		if h.account.writeOff() {
			b.shed.Add(1)
			h.account.loop.post(h.account.shed)
		}
	}
}

// Account is the memory that a loop holds for one client. Its methods need the loop's lock. A nil
// Account counts nothing.
type Account struct {
	loop *Loop
	shed func()
	held int
	// counted is its part of Budget.used, or closed. Only writeOff changes it from another loop.
	counted atomic.Int64
	listed  bool
}

// NewAccount returns an empty account. If the budget runs out while this is among the heaviest, it stops
// counting, and shed is called at the end of a turn to free its memory. With a nil shed that never happens.
func (l *Loop) NewAccount(shed func()) *Account { return &Account{loop: l, shed: shed} }

// Held is the sum of all that was added.
func (a *Account) Held() int { return a.held }

// Add charges n bytes, or gives them back if n is negative.
func (a *Account) Add(n int) {
	if a == nil {
		return
	}
	a.held += n
	next := int64(max(a.held-Allowance, 0)+step-1) / step * step
	if previous := a.counted.Load(); next != previous && previous != closed {
		a.count(previous, next)
	}
}

func (a *Account) count(previous, next int64) {
	b := a.loop.Budget
	if !a.listed && a.shed != nil {
		b.mu.Lock()
		a.listed, b.accounts[a] = true, struct{}{}
		b.mu.Unlock()
	}
	if a.counted.CompareAndSwap(previous, next) && b.used.Add(next-previous) > b.limit.Load() && next > previous {
		b.reclaim()
	}
}

// Close ends the account, whatever it still holds.
func (a *Account) Close() {
	if a.writeOff(); a.listed {
		b := a.loop.Budget
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.accounts, a)
	}
}

// writeOff reports whether the account still counted.
func (a *Account) writeOff() bool {
	counted := a.counted.Swap(closed)
	if counted > 0 {
		a.loop.Budget.used.Add(-counted)
	}
	return counted != closed
}

// Charge is an amount on an account that is set as a whole, such as a buffer's capacity.
type Charge struct {
	account *Account
	bytes   int
}

// Set replaces the charge, which may thereby move to another account.
func (c *Charge) Set(account *Account, bytes int) {
	if c.account != account {
		c.account.Add(-c.bytes)
		c.account, c.bytes = account, 0
	}
	if bytes != c.bytes {
		account.Add(bytes - c.bytes)
		c.bytes = bytes
	}
}

// Release gives the bytes back.
func (c *Charge) Release() { c.Set(c.account, 0) }
