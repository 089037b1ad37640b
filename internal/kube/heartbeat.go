package kube

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
)

// Heartbeats returns the Leases that a pool's selector matches. It is not ok
// until they have been listed.
func (c *Client) Heartbeats(l model.Lease) ([]pool.Lease, bool) {
	return c.heartbeats[heartbeatQuery{l.Namespace, l.Selector}].get()
}

func followHeartbeats(c *Client, q heartbeatQuery) *feed[[]pool.Lease] {
	// A drain request names its backend as a heartbeat does, and is never one.
	i := &informer{resource: leases, namespace: q.namespace, selector: q.selector + ",!" + drainLabel}
	return follow(c, i, heartbeatsOf)
}

func heartbeatsOf(found []*coordinationv1.Lease) []pool.Lease {
	heartbeats := make([]pool.Lease, len(found))
	for i, l := range found {
		heartbeats[i] = pool.Lease{
			Name: l.Name, Hostname: l.Labels[corev1.LabelHostname], Holder: ptr.Deref(l.Spec.HolderIdentity, ""),
			RenewTime: renewTime(l), Duration: duration(l),
		}
	}
	return heartbeats
}

// renewTime makes do with an earlier time where a Lease was never renewed.
func renewTime(l *coordinationv1.Lease) time.Time {
	switch {
	case l.Spec.RenewTime != nil:
		return l.Spec.RenewTime.UTC()
	case l.Spec.AcquireTime != nil:
		return l.Spec.AcquireTime.UTC()
	}
	return l.CreationTimestamp.UTC()
}

func duration(l *coordinationv1.Lease) time.Duration {
	return time.Duration(ptr.Deref(l.Spec.LeaseDurationSeconds, 0)) * time.Second
}
