package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

const (
	listTimeout = 10 * time.Second
	// watchLife bounds how long a watch can be stuck on a live connection.
	watchLife = time.Minute
	// The pause between sessions doubles from minPause to maxPause, while they
	// fail or end at once.
	minPause = 100 * time.Millisecond
	maxPause = time.Second
	// refusedPause follows an answer that only an administrator can change.
	refusedPause = 3 * time.Second
)

// errWatchEnded is routine: the watch's time was up, or its server is leaving.
var errWatchEnded = errors.New("the watch ended")

// informer follows the objects of one kind that match a selector.
//
// Each list and its watch are a session, with a client-go informer of its own.
// One that lived on would back off for up to a minute after an outage.
type informer struct {
	resource
	namespace, selector string
	example             runtime.Object
	publish             func(cache.Store)
	// contact is nil if its latest watch opened, and else says why not.
	contact error
}

// feed holds the latest result of an informer, which nobody may change.
type feed[T any] struct {
	*informer
	latest atomic.Pointer[T]
}

// get is not ok until there has been a list. In an outage, the last result stays.
func (f *feed[T]) get() (latest T, ok bool) {
	if f == nil || f.latest.Load() == nil {
		return latest, false
	}
	return *f.latest.Load(), true
}

type object interface {
	runtime.Object
	metav1.Object
}

// follow adds an informer to c. digest gets the objects in the order of their names.
func follow[O object, T any](c *Client, i *informer, digest func([]O) T) *feed[T] {
	f := &feed[T]{informer: i}
	i.contact = errConnecting
	i.publish = func(store cache.Store) {
		var objects []O
		for _, item := range store.List() {
			if o, ok := item.(O); ok {
				objects = append(objects, o)
			}
		}
		slices.SortFunc(objects, func(a, b O) int { return cmp.Compare(a.GetName(), b.GetName()) })
		f.latest.Store(new(digest(objects)))
	}
	c.informers = append(c.informers, i)
	return f
}

func (c *Client) keepInformed(ctx context.Context, i *informer) {
	pause := minPause
	for ctx.Err() == nil {
		began := time.Now()
		err := c.attempt(ctx, i)
		pause = min(2*pause, maxPause)
		switch {
		case err != nil && !serversFault(err):
			pause = refusedPause
		case time.Since(began) > maxPause:
			pause = minPause
		}
		select {
		case <-ctx.Done():
		case <-time.After(wait.Jitter(pause, 0.2)):
		}
	}
}

// attempt runs one session. It returns nil if that ended through no fault.
func (c *Client) attempt(ctx context.Context, i *informer) error {
	l, err := c.route.link()
	if err == nil {
		err = c.session(ctx, i, l)
		if errors.Is(err, errWatchEnded) || l.givenUp() {
			return nil
		}
		if serversFault(err) {
			c.route.blame(l)
		}
		err = fmt.Errorf("watch %s in %s at %s: %w%s", i.plural, i.namespace, l.host, withoutURL(err), advice(err))
	}
	if ctx.Err() == nil {
		c.setContact(i, err)
	}
	return err
}

func advice(err error) string {
	switch {
	case apierrors.IsForbidden(err):
		return "; grant that, as lbd's examples/rbac does"
	case apierrors.IsUnauthorized(err):
		return "; renew lbd's credentials, and reload"
	}
	return ""
}

// session publishes the objects as they change, and returns why it no longer can.
func (c *Client) session(ctx context.Context, i *informer, l *link) error {
	// What client-go would log of a session, it returns.
	ctx, end := context.WithCancelCause(klog.NewContext(ctx, klog.Logger{}))
	defer end(nil)
	defer context.AfterFunc(l.open, func() { end(errWatchEnded) })()

	news := make(chan struct{}, 1)
	tell := func() {
		select {
		case news <- struct{}{}:
		default:
		}
	}
	var watching atomic.Bool
	store, controller := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType:    i.example,
		ListerWatcher: i.listWatch(ctx, l, end, func() { watching.Store(true); tell() }),
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(any) { tell() }, UpdateFunc: func(_, _ any) { tell() }, DeleteFunc: func(any) { tell() },
		},
	})
	go controller.RunWithContext(ctx)

	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-news:
		}
		// Half a list would look as if the rest had been deleted.
		if controller.HasSynced() {
			i.publish(store)
			if watching.Load() {
				c.setContact(i, nil)
			}
			c.changed()
		}
	}
}

// listWatch calls end with the first failure, or when the watch is over.
func (i *informer) listWatch(ctx context.Context, l *link, end context.CancelCauseFunc, opened func()) *cache.ListWatch {
	return &cache.ListWatch{
		ListWithContextFunc: func(_ context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// The default is any version, and a server's cache may be far behind what
			// lbd has seen: old renewals would look new, and deleted objects return.
			options.ResourceVersion, options.LabelSelector = "", i.selector
			timed, cancel := context.WithTimeout(ctx, listTimeout)
			defer cancel()
			list, err := l.request(http.MethodGet, i.resource, i.namespace).SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Do(timed).Get()
			if err != nil {
				end(err)
			}
			return list, err
		},
		WatchFuncWithContext: func(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
			life := wait.Jitter(watchLife, 0.2)
			options.Watch, options.LabelSelector, options.TimeoutSeconds = true, i.selector, new(int64(life.Seconds()))
			overdue := time.AfterFunc(life+listTimeout, func() { end(errors.New("the watch is stuck")) })
			context.AfterFunc(ctx, func() { overdue.Stop() })
			w, err := l.request(http.MethodGet, i.resource, i.namespace).SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Watch(ctx)
			if err != nil {
				end(err)
				return nil, err
			}
			opened()
			return lastWatch{w, end}, nil
		},
	}
}

// lastWatch ends the session when the informer has done with it.
type lastWatch struct {
	watch.Interface
	end context.CancelCauseFunc
}

func (w lastWatch) Stop() {
	w.end(errWatchEnded)
	w.Interface.Stop()
}
