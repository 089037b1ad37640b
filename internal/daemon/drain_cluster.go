package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/kube"
)

// echoTimeout is how long the watch has to show a change that lbd made itself.
const echoTimeout = 5 * time.Second

func (s subject) errNoLeases() error {
	if s.ofIngress {
		return fmt.Errorf("the pool %s comes from an Ingress, and follows no Leases; leave out --cluster, or take the pod out of its Service", s.pool)
	}
	return fmt.Errorf("the pool %s follows no Leases; give it a lease key, as in \"lease: {}\", on every node, or leave out --cluster", s.pool)
}

func (c *controller) drainCluster(ctx context.Context, s subject, lasting time.Duration) error {
	if s.client == nil {
		return s.errNoLeases()
	}
	if lasting < 0 {
		return errors.New("a drain Lease cannot last less than no time; give --for a duration such as 10m")
	}
	made, err := s.client.RequestDrain(ctx, s.namespace, s.pool, s.member.Name, lasting)
	if err != nil {
		return err
	}
	return c.awaitEcho(ctx, s, func(drains []kube.Drain) bool {
		return slices.ContainsFunc(drains, func(d kube.Drain) bool { return d.Lease == made.Lease && !d.Until.Before(made.Until) })
	})
}

func (c *controller) undrainCluster(ctx context.Context, s subject) (found bool, _ error) {
	switch {
	case s.client != nil:
	case s.unknown != nil:
		return false, s.unknown
	default:
		return false, s.errNoLeases()
	}
	unwanted := func(d kube.Drain) bool { return s.coveredBy(leased(s.namespace, d)) }
	deleted, err := s.client.DeleteDrains(ctx, s.namespace, unwanted)
	if err != nil {
		return false, err
	}
	return len(deleted) > 0, c.awaitEcho(ctx, s, func(drains []kube.Drain) bool { return !slices.ContainsFunc(drains, unwanted) })
}

// awaitEcho returns once the watch has shown a change, and that is in force and saved.
func (c *controller) awaitEcho(ctx context.Context, s subject, shown func([]kube.Drain) bool) error {
	ctx, cancel := context.WithTimeout(ctx, echoTimeout)
	defer cancel()
	for {
		if drains, ok := s.client.Drains(s.namespace); ok && shown(drains) {
			defer c.saveMemory()
			return c.enforce()
		}
		select {
		case <-ctx.Done():
			return errors.New("the API has taken the change, but this node's watch has not shown it yet; `lbd status` says whether it is in touch")
		case <-time.After(10 * time.Millisecond):
		}
	}
}
