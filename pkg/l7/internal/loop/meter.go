package loop

import "runtime"

// Meter charges an account for the input that a library buffers, as crypto/tls does during a handshake. It is
// used by one goroutine, without the lock.
type Meter struct {
	account *Account
	cost    func(read []byte) int
	total   int
	charge  Charge
}

// NewMeter returns a Meter for the account. cost estimates the memory that the library keeps for one read.
func (a *Account) NewMeter(cost func(read []byte) int) *Meter { return &Meter{account: a, cost: cost} }

// Count records one read. It takes the loop's lock to charge the account only once the total exceeds an ordinary client's.
func (m *Meter) Count(read []byte) {
	m.total += m.cost(read)
	if m.total < Allowance/4 {
		return
	}
	m.account.loop.Do(func() { m.charge.Set(m.account, m.total) })
	// Yield, because a client that was shed frees this memory only when its own goroutine runs.
	runtime.Gosched()
}
