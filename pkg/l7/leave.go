package l7

// GoAway asks every present client to reconnect, and closes nothing: an idle HTTP/1.1
// client hears of it with its next response. Where another process has taken over
// the listener, call it some time before [Proxy.Shutdown], which closes idle
// connections and so can cross a request.
func (p *Proxy) GoAway() {
	for _, w := range p.workers {
		w.Do(func() {
			for c := range w.clients {
				c.goAway(GoAwayShutdown)
			}
		})
	}
}
