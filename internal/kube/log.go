package kube

import (
	"errors"
	"time"
)

const (
	// grace is how long lbd may be out of touch unremarked, as it is while it
	// moves to another server.
	grace = 2 * time.Second
	// reminder is the time between warnings of one outage.
	reminder = 5 * time.Minute
)

// outage is the present time out of touch. It is zero if there is none.
type outage struct{ began, warned time.Time }

// setContact notes how an informer fares. However many fail, and however often,
// the log gets a line when an outage begins and a line when it ends.
func (c *Client) setContact(i *informer, err error) {
	c.mu.Lock()
	before := i.contact
	i.contact, i.refused = err, i.refused || isShortfall(err)
	c.logKind(i, err)
	c.logOutage(err)
	c.mu.Unlock()
	if (before == nil) != (err == nil) || errors.Is(before, errConnecting) || isShortfall(before) != isShortfall(err) {
		c.changed()
	}
}

// logKind tells when a kind that lbd can do without comes or goes.
func (c *Client) logKind(i *informer, err error) {
	switch {
	case isShortfall(err) && !isShortfall(i.logged):
		c.log.Warn("going on without some of the cluster's objects", "error", err)
	case errors.Is(err, errAbsent) && !errors.Is(i.logged, errAbsent):
		c.log.Info("a CRD is not installed; lbd will notice if it comes", "resource", i.plural)
	case err == nil && i.logged != nil:
		c.log.Info("now following more of the cluster's objects", "resource", i.plural)
	default:
		return
	}
	i.logged = err
}

// setFailing notes how a writer fares.
func (c *Client) setFailing(w *writer, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w.failing = err; err != nil && time.Since(w.warned) >= reminder {
		w.warned = time.Now()
		c.log.Warn("the Kubernetes API refuses a write; the routes are not affected, and lbd will keep trying", "error", err)
	}
}

func (c *Client) logOutage(err error) {
	o, now := &c.outage, time.Now()
	switch {
	case c.trouble() == nil:
		if !o.warned.IsZero() {
			c.log.Info("in touch with the Kubernetes API again", "after", now.Sub(o.began).Round(time.Second))
		}
		*o = outage{}
	case err == nil, isShortfall(err), errors.Is(err, errAbsent):
	case o.began.IsZero():
		o.began = now
	case now.Sub(o.began) >= grace && now.Sub(o.warned) >= reminder:
		o.warned = now
		c.log.Warn("out of touch with the Kubernetes API; going by the probes and by what it last said, and will keep trying", "error", err)
	}
}
