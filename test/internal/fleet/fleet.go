// Package fleet runs many client-go clients against an API, and records what
// happens to them. Each has a connection of its own, an informer, and a share
// of a steady load of reads and writes.
//
// It observes below client-go, which retries failed reads, takes a cut watch
// for an ended one, and hides gaps by listing again.
//
//	f, err := fleet.Start(ctx, fleet.Options{Host: client, Config: config, Clients: 90, Quiet: 30, Rate: 225})
//	defer f.Close()
//	// Disturb the servers, and wait until f.Watching() returns nil.
//	report, err := f.Finish(ctx)
//	err = report.Err()
//
// A [Meter] counts the same load at the servers.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/lbd/lbd/internal/lab"
)

// Namespace holds all that a fleet reads and writes. [Start] creates it, so a
// cluster has room for one fleet.
const Namespace = "fleet"

// Options describes a fleet.
type Options struct {
	// Host is where the clients are.
	Host *lab.Host
	// Config gives the API's address, its authority and the credentials.
	Config *rest.Config
	// Clients is how many there are. Half speak protobuf, and half JSON.
	Clients int
	// Quiet is how many of them watch Secrets, which do not change before
	// [Fleet.Finish]. The others watch ConfigMaps, and get 4 events a second.
	Quiet int
	// Rate is the requests a second of all together, however slow the answers.
	// 20 of them are writes, so it must be at least that.
	Rate int
}

// Fleet is a set of running clients.
type Fleet struct {
	observer *observer
	clients  []*client

	load, informers task
}

// task is a group of goroutines that stop together.
type task struct {
	sync.WaitGroup
	cancel context.CancelFunc
}

func (t *task) stop() {
	t.cancel()
	t.Wait()
}

// Start connects the clients one by one, and returns once all are watching and
// the load has begun. They run until ctx ends or the fleet is closed.
func Start(ctx context.Context, o Options) (_ *Fleet, err error) {
	if o.Clients < 1 || o.Quiet < 0 || o.Quiet > o.Clients || o.Rate < writeRate {
		return nil, fmt.Errorf("fleet: %d clients, %d of them quiet, at %d requests a second; "+
			"it takes a client, and a rate of %d", o.Clients, o.Quiet, o.Rate, writeRate)
	}
	f := &Fleet{observer: &observer{host: o.Host}}
	ctx = klog.NewContext(ctx, logr.Discard()) // The report says more than client-go's log.
	var watching, loading context.Context
	watching, f.informers.cancel = context.WithCancel(ctx)
	loading, f.load.cancel = context.WithCancel(ctx)
	defer func() {
		if err != nil {
			f.Close()
			err = fmt.Errorf("fleet: start: %w", errors.Join(err, f.Report().Err()))
		}
	}()

	for i := range o.Clients {
		c, err := newClient(i, o, f.observer)
		if err != nil {
			return nil, err
		}
		f.clients = append(f.clients, c)
		if i == 0 {
			if err := c.createObjects(ctx); err != nil {
				return nil, err
			}
		}
		f.informers.Go(func() { c.informer.run(watching) })
		if err := await(ctx, c.informer.watching); err != nil {
			return nil, err
		}
	}
	f.load.Go(func() { f.offer(watching, loading.Done(), o.Rate) })
	return f, nil
}

// Watching returns nil if every informer has a watch open.
func (f *Fleet) Watching() error {
	var errs []error
	for _, c := range f.clients {
		errs = append(errs, c.informer.watching())
	}
	return errors.Join(errs...)
}

// Finish ends the load, lets the informers catch up, and closes the fleet. Its
// report is the only one that has missed events. The API must be up.
func (f *Fleet) Finish(ctx context.Context) (Report, error) {
	defer f.Close()
	f.load.stop()
	written, err := f.clients[0].finalVersions(ctx)
	if err != nil {
		return f.Report(), fmt.Errorf("fleet: list what was written: %w", err)
	}
	// What has not come by then is reported as missed.
	_ = await(ctx, func() error {
		for _, c := range f.clients {
			if err := c.informer.caughtUp(written[c.informer.watchScope]); err != nil {
				return err
			}
		}
		return nil
	})
	f.Close()

	report := f.Report()
	for _, c := range f.clients {
		report.WrongEvents = append(report.WrongEvents, c.informer.missed(written[c.informer.watchScope])...)
	}
	return report, nil
}

// Close stops the clients and closes their connections. It may be called again.
func (f *Fleet) Close() {
	f.informers.stop()
	f.load.stop()
	f.observer.hangUp()
}

// createObjects creates what the load needs.
func (c *client) createObjects(ctx context.Context) error {
	return c.observer.call(ctx, c.name, func(ctx context.Context) error {
		if _, err := c.api.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: named(Namespace)}, metav1.CreateOptions{}); err != nil {
			return err
		}
		_, err := c.api.ConfigMaps(Namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: named(readObject)}, metav1.CreateOptions{})
		return err
	})
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

// await waits up to [patience] for f to return nil.
func await(ctx context.Context, f func() error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := f()
		if err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(5 * time.Millisecond)
	}
}
