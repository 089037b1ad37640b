package kube

import (
	"cmp"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// outageGrace is how long the watches may fail before lbd warns. A failover to another server takes less time than this.
	outageGrace = 2 * time.Second
	// warnInterval is the time between repeats of a warning.
	warnInterval = 5 * time.Minute
)

var (
	// errConnecting is the state of an informer whose first attempt has not ended.
	errConnecting = errors.New("connecting")
	// errNoCRD is the state of an informer whose CRD is not installed.
	errNoCRD = errors.New("the CRD is not installed")
)

// optionalError is the state of an informer for an optional kind that the API refuses.
type optionalError struct{ error }

func (e optionalError) Unwrap() error { return e.error }

func isOptional(err error) bool { return errors.As(err, &optionalError{}) }

// outage is a period in which a watch that lbd needs is failing. The zero value means that there is no outage.
type outage struct{ began, warned time.Time }

// Err returns nil while every watch that lbd needs is open. Otherwise it returns the error of a watch that is not open.
func (c *Client) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.informers) == 0 {
		return errors.New("not in use, since no pool has lease or endpoints, no service has l7.ingress, and gateways and loadBalancers are off")
	}
	return c.watchError()
}

// watchError returns the error of a watch that lbd needs. It returns errConnecting only if no watch has failed. The caller holds c.mu.
func (c *Client) watchError() (err error) {
	for _, i := range c.informers {
		if isOptional(i.err) || errors.Is(i.err, errNoCRD) {
			continue
		}
		if i.err != nil && !errors.Is(i.err, errConnecting) {
			return i.err
		}
		err = cmp.Or(err, i.err)
	}
	return err
}

// Warnings lists what the API refuses but lbd can run without: Secrets or policies that it
// may not read, and Events or status that it cannot write. Each has also been logged.
func (c *Client) Warnings() (all []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, i := range c.informers {
		if isOptional(i.err) {
			all = append(all, i.err.Error())
		}
	}
	for _, w := range c.writers {
		if err := w.refusal(); err != nil {
			all = append(all, err.Error())
		}
	}
	return all
}

// setState records the result of an informer's latest attempt, which is nil if its watch opened.
func (c *Client) setState(i *informer, err error) {
	c.mu.Lock()
	before, wasRefused, wasDenied := i.err, i.refused, i.isDenied()
	i.err, i.everRefused, i.refused = err, i.everRefused || isOptional(err), i.refused || isOptional(err)
	if err == nil || errors.Is(err, errNoCRD) {
		i.refused, i.denials = false, 0
	} else if apierrors.IsForbidden(err) {
		i.denials++
	}
	refusalChanged := i.refused != wasRefused || i.isDenied() != wasDenied
	c.logOptionalKind(i, err)
	c.logOutage(err)
	c.mu.Unlock()
	if (before == nil) != (err == nil) || errors.Is(before, errConnecting) || isOptional(before) != isOptional(err) || refusalChanged {
		c.changed()
	}
}

// logOptionalKind logs when an optional kind becomes unavailable, and when it is available again.
func (c *Client) logOptionalKind(i *informer, err error) {
	switch {
	case isOptional(err) && !isOptional(i.logged):
		c.log.Warn("going on without some of the cluster's objects", "error", err)
	case errors.Is(err, errNoCRD) && !errors.Is(i.logged, errNoCRD):
		c.log.Info("a CRD is not installed; lbd will notice if it comes", "resource", i.kind.plural)
	case err == nil && i.logged != nil:
		c.log.Info("now following more of the cluster's objects", "resource", i.kind.plural)
	default:
		return
	}
	i.logged = err
}

// logOutage logs the start and the end of an outage, and a reminder every warnInterval,
// however many informers fail and however often they retry.
func (c *Client) logOutage(err error) {
	o, now := &c.outage, time.Now()
	switch {
	case c.watchError() == nil:
		if !o.warned.IsZero() {
			c.log.Info("in touch with the Kubernetes API again", "after", now.Sub(o.began).Round(time.Second))
		}
		*o = outage{}
	case err == nil, isOptional(err), errors.Is(err, errNoCRD):
	case o.began.IsZero():
		o.began = now
	case now.Sub(o.began) >= outageGrace && now.Sub(o.warned) >= warnInterval:
		o.warned = now
		c.log.Warn("out of touch with the Kubernetes API; going by the probes and by what it last said, and will keep trying", "error", err)
	}
}
