package relay

import "sync"

// diverted counts the connections that a listener has given away. Each is a unit of its work until it
// is done, or until the listener closes, which does not wait for them.
type diverted struct {
	work *sync.WaitGroup
	// done is end, made once for all connections.
	done func()

	mu     sync.Mutex
	open   int
	closed bool
}

func newDiverted(work *sync.WaitGroup) *diverted {
	d := &diverted{work: work}
	d.done = d.end
	return d
}

// begin is called by a unit of the work.
func (d *diverted) begin() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.closed {
		d.open++
		d.work.Add(1)
	}
}

func (d *diverted) end() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.closed {
		d.open--
		d.work.Done()
	}
}

func (d *diverted) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.work.Add(-d.open)
	d.open, d.closed = 0, true
}
