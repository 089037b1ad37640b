package l7

import (
	"errors"
	"slices"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// Filter is a step that a route's requests pass before they are sent to a pool. It may change a
// request or its response, or answer by itself. The filters are the types of this package that implement it.
type Filter interface {
	// prepare checks the filter's settings against its route, and copies what it needs of them.
	prepare(route *Route) (filter, error)
}

// filter is a [Filter] that is ready to run. Its functions run in the turn of the request's worker, and may be nil.
type filter struct {
	// onRequest sees the head in exchange.head. It may answer with [exchange.reply], or call [exchange.pause].
	// Otherwise the request goes on to the next filter.
	onRequest func(x *exchange)
	// onResponse sees each final head, also that of a response of the proxy's own.
	onResponse func(head *stream.Head)
	// guards is set if the filter keeps some clients out. answers is set if it answers every request.
	guards, answers bool
}

// prepareFilters returns a route's filters in order, or the first fault.
func (r *Route) prepareFilters() (prepared []filter, err error) {
	all := r.Filters
	if r.RequireTLS {
		all = slices.Concat([]Filter{redirectToTLS}, all)
	}
	for _, spec := range all {
		if spec == nil {
			return nil, errors.New("a filter is nil")
		}
		f, err := spec.prepare(r)
		if err != nil {
			return nil, err
		}
		prepared = append(prepared, f)
	}
	return prepared, nil
}

// runFilters takes the request through the filters that are left, and then to its pool.
func (x *exchange) runFilters() {
	for len(x.filters) > 0 {
		next := &x.filters[0]
		x.filters = x.filters[1:]
		if next.onRequest != nil {
			next.onRequest(x)
		}
		if x.done || x.paused {
			return
		}
	}
	x.forward()
}

// pause holds the request in the current filter, for work that must not block the worker. The body
// is kept meanwhile, up to its window. resume must be called once, from any goroutine. Unless the client
// has left or the route's timeout has passed, it runs finish as the rest of onRequest.
func (x *exchange) pause() (resume func(finish func())) {
	x.paused = true
	w := x.client.worker
	return func(finish func()) {
		w.Post(func() {
			x.paused = false
			if x.done {
				return
			}
			finish()
			if !x.done && !x.paused {
				x.runFilters()
			}
		})
	}
}

// filterResponse lets the route's filters change a final head.
func (x *exchange) filterResponse(head *stream.Head) {
	for i := range x.route.filters {
		if onResponse := x.route.filters[i].onResponse; onResponse != nil {
			onResponse(head)
		}
	}
}
