package kube

import (
	"cmp"
	"slices"
	"sync"
)

// feed digests all of an informer's objects at once, so it suits few of them.
type feed[T any] struct {
	*informer
	latest func() (T, bool)
}

// get returns a result that nobody may change. It is not ok until there has been
// a list. In an outage, the last result stays.
func (f *feed[T]) get() (latest T, ok bool) {
	if f == nil {
		return latest, false
	}
	return f.latest()
}

// follow adds an informer to c. digest gets the objects in the order of their names.
func follow[V any, O interface {
	*V
	object
}, T any](c *Client, i *informer, digest func([]O) T) *feed[T] {
	objects := &store[O, V]{keep: func(o O, _ *V) *V { return o }, changed: c.changed}
	c.inform(i, objects)

	var (
		mu       sync.Mutex
		digested *[]*V
		result   T
	)
	return &feed[T]{informer: i, latest: func() (T, bool) {
		mu.Lock()
		defer mu.Unlock()
		if all := objects.all(); all != digested {
			sorted := make([]O, len(*all))
			for n, o := range *all {
				sorted[n] = o
			}
			slices.SortFunc(sorted, func(a, b O) int { return cmp.Compare(a.GetName(), b.GetName()) })
			digested, result = all, digest(sorted)
		}
		return result, digested != nil
	}}
}
