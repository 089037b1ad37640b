package loop

import "runtime"

// Meter charges an account for what a library keeps of the bytes that it reads, as crypto/tls does of
// a handshake. It is used by one goroutine, without the lock.
type Meter struct {
	account *Account
	cost    func(read []byte) int
	total   int
	charge  Charge
}

// NewMeter returns one that has counted nothing.
func (a *Account) NewMeter(cost func(read []byte) int) *Meter { return &Meter{account: a, cost: cost} }

// Count takes each read. It takes a turn only once the total is more than an ordinary client's.
func (m *Meter) Count(read []byte) {
	m.total += m.cost(read)
	if m.total < Allowance/4 {
		return
	}
	m.account.loop.Do(func() { m.charge.Set(m.account, m.total) })
	// A client that was shed frees such memory only when its goroutine runs, so this one must not run ahead.
	runtime.Gosched()
}
