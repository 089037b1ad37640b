package main

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lbd/lbd/test/internal/objects"
)

// change is one write that turns an app's requests to the marker, or back.
type change struct {
	name  string
	write func(ctx context.Context, s *site, l layout, a app, marked bool) error
}

// Each of changes has the app with its index.
var changes = []change{
	{"an Ingress's backend", func(ctx context.Context, s *site, l layout, a app, marked bool) error {
		service := a.String()
		if marked {
			service = marker
		}
		_, err := s.api.Ingresses(namespace).Update(ctx, l.ingress(a, service), metav1.UpdateOptions{})
		return err
	}},
	{"an EndpointSlice", func(ctx context.Context, s *site, _ layout, a app, marked bool) error {
		endpoint := objects.Endpoint(a.String(), a.ip())
		if marked {
			endpoint = objects.Endpoint(marker, markerIP)
		}
		_, err := s.api.EndpointSlices(namespace).Update(ctx, objects.Slice(a.String(), ports, endpoint), metav1.UpdateOptions{})
		return err
	}},
	{"a canary's weight", func(ctx context.Context, s *site, l layout, a app, marked bool) error {
		annotations := objects.Annotations{"backend-protocol": "GRPC", "canary": "true", "canary-weight": "0"}
		if marked {
			annotations["canary-weight"] = "100"
		}
		return objects.Put(ctx, s.api.Ingresses(namespace), objects.Ingress("canary", annotations, l.path(a, marker)))
	}},
}

// timeChanges returns the samples of each kind. It leaves the apps as they were.
func (s *site) timeChanges(ctx context.Context, l layout, b *balancer) (map[string][]time.Duration, error) {
	samples := map[string][]time.Duration{}
	for round := range s.changes + s.changes%2 {
		for i, c := range changes {
			took, err := s.timeChange(ctx, l, b, c, app(i), round%2 == 0)
			if err != nil {
				return nil, fmt.Errorf("change %s: %w", c.name, err)
			}
			if round < s.changes {
				samples[c.name] = append(samples[c.name], took)
			}
		}
	}
	return samples, nil
}

func (s *site) timeChange(ctx context.Context, l layout, b *balancer, c change, a app, marked bool) (time.Duration, error) {
	// Otherwise a write that did nothing would seem instant.
	if err := b.serves(ctx, l.target(a), !marked); err != nil {
		return 0, fmt.Errorf("before the write: %w", err)
	}
	if err := c.write(ctx, s, l, a, marked); err != nil {
		return 0, err
	}
	written := time.Now()
	err := b.await(ctx, 2*time.Millisecond, func() error { return b.serves(ctx, l.target(a), marked) })
	return time.Since(written), err
}
