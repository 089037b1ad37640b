package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/lbd/lbd/internal/sleep"
)

// addGateway returns once the Gateway serves the first route.
func (b *balancer) addGateway(ctx context.Context) error {
	if err := b.cluster.Apply(ctx, metav1.NamespaceDefault, fmt.Sprintf(gatewayManifest, b.gateway, b.controller)); err != nil {
		return err
	}
	if err := b.create(ctx, b.route(0).object(b.gateway)); err != nil {
		return err
	}
	return b.await(ctx, 100*time.Millisecond, func() error {
		var g gatewayv1.Gateway
		if err := b.cluster.API.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: b.gateway}, &g); err != nil {
			return err
		}
		if len(g.Status.Addresses) == 0 {
			return fmt.Errorf("the Gateway has no address: %+v", g.Status)
		}
		b.address = g.Status.Addresses[0].Value
		return b.serves(ctx, b.route(0))
	})
}

// awaitStatus returns a route's status, once it has one.
func (b *balancer) awaitStatus(ctx context.Context, r route) (gatewayv1.HTTPRouteStatus, error) {
	o := r.object(b.gateway)
	err := b.await(ctx, 50*time.Millisecond, func() error {
		if err := b.cluster.API.Get(ctx, client.ObjectKeyFromObject(o), o); err != nil || len(o.Status.Parents) > 0 {
			return err
		}
		return fmt.Errorf("%s has no status", o.Name)
	})
	return o.Status, err
}

// addRoutes adds the bulk of the routes. It returns once each has served a request, and has its status.
func (b *balancer) addRoutes(ctx context.Context) error {
	accepted, err := b.awaitStatus(ctx, b.route(b.first))
	if err != nil {
		return err
	}
	err = forEach(ctx, b.routes-1, func(ctx context.Context, i int) error {
		o := b.route(b.first + i + 1).object(b.gateway)
		if err := b.create(ctx, o); err != nil || !b.needsStatuses {
			return err
		}
		accepted.DeepCopyInto(&o.Status)
		if err := b.cluster.API.Status().Update(ctx, o); !apierrors.IsConflict(err) {
			return err
		}
		return nil // The balancer was first.
	})
	if err != nil {
		return err
	}
	for i := range b.routes {
		if err := b.await(ctx, 50*time.Millisecond, func() error { return b.serves(ctx, b.route(b.first+i)) }); err != nil {
			return err
		}
	}
	return b.awaitStatuses(ctx)
}

// addOtherRoutes starts another round, which tells a leak from a cost that is paid once. Its routes have new names, so
// that they cannot reuse any record of the earlier ones.
func (b *balancer) addOtherRoutes(ctx context.Context) error {
	b.first += b.routes + 2*b.samples
	if err := b.create(ctx, b.route(b.first).object(b.gateway)); err != nil {
		return err
	}
	return b.addRoutes(ctx)
}

// awaitStatuses reads one namespace at a time, since the API takes long to list all routes.
func (b *balancer) awaitStatuses(ctx context.Context) error {
	for n := range service(namespaces) {
		err := b.await(ctx, time.Second, func() error {
			var list gatewayv1.HTTPRouteList
			err := b.cluster.API.List(ctx, &list, client.InNamespace(n.namespace()))
			for _, o := range list.Items {
				if len(o.Status.Parents) == 0 {
					return fmt.Errorf("%s has no status", o.Name)
				}
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// newRoutes holds the samples of one kind of new route.
type newRoutes struct {
	took []time.Duration
	// failedFirst counts the routes that gave an answer other than 404 before they served.
	failedFirst int
}

// timeNewRoutes adds routes one at a time. Every other one comes with a new Service and its EndpointSlice.
func (b *balancer) timeNewRoutes(ctx context.Context) error {
	for i := range b.samples {
		if err := b.timeNewRoute(ctx, &b.result.alone, b.route(b.routes+2*i)); err != nil {
			return err
		}
		r := route{b.routes + 2*i + 1, b.newService(i)}
		if err := b.timeNewRoute(ctx, &b.result.withService, r, r.to.objects()...); err != nil {
			return err
		}
	}
	return nil
}

// timeNewRoute creates some objects and then a route, and sends requests for it from before the first write. The time
// runs from the API's answer to the last write.
func (b *balancer) timeNewRoute(ctx context.Context, into *newRoutes, r route, first ...client.Object) error {
	if err := b.lacks(ctx, r); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	written := make(chan time.Time, 1)
	go func() {
		if err := b.create(ctx, append(first, r.object(b.gateway))...); err != nil {
			cancel(err)
		}
		written <- time.Now()
	}()
	failed := false
	err := b.await(ctx, 2*time.Millisecond, func() error {
		err := b.serves(ctx, r)
		failed = failed || err != nil && !errors.Is(err, errNotFound)
		return err
	})
	if err != nil {
		return errors.Join(err, context.Cause(ctx))
	}
	served := time.Now()
	into.took = append(into.took, max(served.Sub(<-written), 0))
	if failed {
		into.failedFirst++
	}
	// The pause varies, so that the samples do not fall in step with a balancer's own timers.
	return sleep.For(ctx, time.Duration(100+37*r.number%100)*time.Millisecond)
}

// deleteRoutes deletes every route, and returns once none is served.
func (b *balancer) deleteRoutes(ctx context.Context) error {
	err := forEach(ctx, namespaces, func(ctx context.Context, i int) error {
		return b.cluster.API.DeleteAllOf(ctx, &gatewayv1.HTTPRoute{}, client.InNamespace(service(i).namespace()))
	})
	if err != nil {
		return err
	}
	for i := range b.routes {
		if err := b.await(ctx, 50*time.Millisecond, func() error { return b.lacks(ctx, b.route(b.first+i)) }); err != nil {
			return err
		}
	}
	return nil
}

func (b *balancer) deleteExtraServices(ctx context.Context) (err error) {
	for _, s := range b.extraServices() {
		for _, o := range s.objects() {
			err = errors.Join(err, b.cluster.API.Delete(ctx, o))
		}
	}
	return err
}

// spareOf returns a Service in the namespace of a changing route, which no other route uses.
func (p plan) spareOf(r route) service {
	return service((p.services/namespaces+1+r.number)*namespaces) + r.to%namespaces
}

// newService returns the Service that comes with a new route.
func (p plan) newService(sample int) service {
	return service((p.services/namespaces+1+changingRoutes)*namespaces + sample)
}

func (p plan) extraServices() (all []service) {
	for i := range changingRoutes {
		all = append(all, p.spareOf(p.route(i)))
	}
	for i := range p.samples {
		all = append(all, p.newService(i))
	}
	return all
}
