package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/lbd/lbd/internal/kube/endpoint"
	"github.com/lbd/lbd/internal/model"
)

// Membership is the set of endpoints that a Service's EndpointSlices give a pool.
type Membership struct {
	// Endpoints is sorted by address, and has each address once.
	Endpoints []model.Endpoint
	// Err is set if the slices have no port that fits the pool.
	Err error
}

// Endpoints returns a Service's endpoints. It returns false until the Service's slices have been listed.
func (c *Client) Endpoints(e model.Endpoints) (Membership, bool) {
	return c.endpoints[e].get()
}

// Awaits reports whether the first attempt to list a Service's slices is still under way.
func (c *Client) Awaits(e model.Endpoints) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return errors.Is(c.endpoints[e].err, errConnecting) && c.outage.began.IsZero()
}

func watchEndpoints(c *Client, e model.Endpoints) *view[Membership] {
	i := &informer{kind: endpointSlices, namespace: e.Namespace, labels: discoveryv1.LabelServiceName + "=" + e.Service}
	return watchView(c, i, func(found []*discoveryv1.EndpointSlice) Membership { return membershipOf(found, e) })
}

func membershipOf(found []*discoveryv1.EndpointSlice, want model.Endpoints) (m Membership) {
	m.Endpoints, m.Err = endpoint.Resolve(found, want)
	return m
}

// ListEndpoints lists a Service's slices once. It does not need [Client.Run].
func (c *Client) ListEndpoints(ctx context.Context, e model.Endpoints) (Membership, error) {
	var list discoveryv1.EndpointSliceList
	err := c.call(ctx, func(ctx context.Context, conn *connection) error {
		return conn.request(http.MethodGet, endpointSlices, e.Namespace).Param("labelSelector", c.endpoints[e].labels).Do(ctx).Into(&list)
	})
	if err != nil {
		return Membership{}, fmt.Errorf("list the EndpointSlices of %s/%s: %w", e.Namespace, e.Service, err)
	}
	found := make([]*discoveryv1.EndpointSlice, len(list.Items))
	for i := range list.Items {
		found[i] = &list.Items[i]
	}
	return membershipOf(found, e), nil
}
