package l7

import "slices"

// load changes, by one, the load that the client puts on a backend.
func (c *client) load(b *backend, by loadKind, change int) {
	b.load[by].Add(int64(change))
	c.countUse(b, change)
}

// use counts a client's attempts and pins on one backend.
type use struct {
	backend *backend
	count   int
	// clients is the worker's count of those that use the backend through this service.
	clients *int
}

func (c *client) countUse(b *backend, change int) {
	i := slices.IndexFunc(c.uses, func(u use) bool { return u.backend == b })
	if i < 0 {
		i, c.uses = len(c.uses), append(c.uses, use{backend: b, clients: c.worker.counts.clientsOf(b, c.service.Name)})
		*c.uses[i].clients++
	}
	c.uses[i].count += change
	if c.uses[i].count == 0 {
		*c.uses[i].clients--
		c.uses = slices.Delete(c.uses, i, i+1)
	}
}
