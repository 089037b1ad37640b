package l7

// The caps of one worker.
const MaxQueued, MaxKept = maxQueued, maxKept

// Held returns the memory taken by data that waits, and by bodies kept for replay.
func (p *Proxy) Held() (queued, kept int) {
	for _, w := range p.workers {
		w.Do(func() { queued, kept = queued+w.Queued(), kept+w.kept })
	}
	return queued, kept
}

// UseOneWorker makes all clients share their connections to backends. It must
// come before the first client.
func (p *Proxy) UseOneWorker() { p.workers = p.workers[:1] }
