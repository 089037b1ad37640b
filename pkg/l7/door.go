package l7

import "sync"

// door counts the calls to [Proxy.Serve]. A WaitGroup would not do, since more may
// come while one waits.
type door struct {
	sync.Mutex
	emptied sync.Cond
	entered uint64
	inside  int
	shut    bool
}

// enter numbers a call. It must be followed by leave, whether or not the door was open.
func (d *door) enter() (turn uint64, open bool) {
	d.Lock()
	defer d.Unlock()
	d.entered++
	d.inside++
	return d.entered, !d.shut
}

func (d *door) leave() {
	d.Lock()
	defer d.Unlock()
	if d.inside--; d.inside == 0 {
		d.emptied.Broadcast()
	}
}

func (d *door) shutIfEmpty() bool {
	d.Lock()
	defer d.Unlock()
	d.shut = d.shut || d.inside == 0
	return d.inside == 0
}

func (d *door) shutWhenEmpty() {
	d.Lock()
	defer d.Unlock()
	for d.inside > 0 {
		d.emptied.Wait()
	}
	d.shut = true
}
