package relay

import "sync"

// diverted counts the connections that a listener has handed to another owner, such as the L7 tier. Each is added to
// the listener's WaitGroup until its owner calls done, so that [Listener.Shutdown] waits for it. [Listener.Close] does
// not wait for them.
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

// begin counts a connection. The caller must itself be counted in work. Otherwise work.Wait might already
// have returned, and would miss the connection.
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
	if d.open > 0 { // Add(0) panics if it coincides with the last Done.
		d.work.Add(-d.open)
	}
	d.open, d.closed = 0, true
}
