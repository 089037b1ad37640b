package loop

import (
	"runtime"
	"sync/atomic"
)

// Meter charges an account for what a library keeps of the bytes that it reads, as net/http does of
// a head and crypto/tls of a handshake. Only Restart needs the lock.
type Meter struct {
	account *Account
	cost    func(read []byte) int
	stopped atomic.Bool
	total   atomic.Int64
	charge  Charge
}

// NewMeter returns one that is running.
func (a *Account) NewMeter(cost func(read []byte) int) *Meter { return &Meter{account: a, cost: cost} }

// Count takes each read. It takes a turn only once the total is more than an ordinary client's.
func (m *Meter) Count(read []byte) {
	if m.stopped.Load() || m.total.Add(int64(m.cost(read))) < Allowance/2 {
		return
	}
	m.account.loop.Do(func() { m.charge.Set(m.account, int(m.total.Load())) })
	// A client that was shed frees such memory only when its goroutine runs, so this one must not run ahead.
	runtime.Gosched()
}

// Stop has further reads ignored. The charge stays.
func (m *Meter) Stop() { m.stopped.Store(true) }

// Restart gives the charge back, and counts from zero.
func (m *Meter) Restart() {
	m.charge.Release()
	m.total.Store(0)
	m.stopped.Store(false)
}
