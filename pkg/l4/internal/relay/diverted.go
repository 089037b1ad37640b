package relay

import "sync"

// diverted counts the connections that a listener has handed to another owner. Each counts in the
// listener's WaitGroup until it is done, so that Shutdown waits for it. Close does not wait for
// them.
type diverted struct {
	work *sync.WaitGroup
	// done is the method value of end, made once so that no connection allocates it.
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

// begin counts a connection. Its caller must itself be counted in work, so that a Wait cannot have
// returned.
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
