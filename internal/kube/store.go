package kube

import (
	"reflect"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

type object interface {
	runtime.Object
	metav1.Object
}

func keyOf(o object) types.NamespacedName {
	return types.NamespacedName{Namespace: o.GetNamespace(), Name: o.GetName()}
}

// sink takes what one informer reads.
type sink interface {
	// relist starts a list, which shows only once it is committed: half of one would
	// look as if the rest had been deleted.
	relist() (add func(object), commit func())
	put(object)
	remove(object)
}

// store keeps a part of each object, at a cost for each change that does not grow
// with their number. A part that is as before stays the same pointer, and is no news.
type store[O object, T any] struct {
	// keep returns nil for an object of no use. before is what it last returned for that name.
	keep    func(o O, before *T) *T
	changed func()

	mu     sync.Mutex
	listed bool
	table[T]
	// shown is a copy of the parts, or nil if they have changed since.
	shown *[]*T
}

// table is a map whose values are in a slice.
type table[T any] struct {
	keys  []types.NamespacedName
	parts []*T
	index map[types.NamespacedName]int
}

func (t *table[T]) get(key types.NamespacedName) *T {
	if i, ok := t.index[key]; ok {
		return t.parts[i]
	}
	return nil
}

// set deletes for a nil part.
func (t *table[T]) set(key types.NamespacedName, part *T) {
	switch i, found := t.index[key]; {
	case found && part != nil:
		t.parts[i] = part
	case found:
		last := len(t.keys) - 1
		t.keys[i], t.parts[i], t.index[t.keys[last]] = t.keys[last], t.parts[last], i
		t.keys, t.parts = slices.Delete(t.keys, last, last+1), slices.Delete(t.parts, last, last+1)
		delete(t.index, key)
	case part != nil:
		if t.index == nil {
			t.index = map[types.NamespacedName]int{}
		}
		t.index[key] = len(t.keys)
		t.keys, t.parts = append(t.keys, key), append(t.parts, part)
	}
}

// all returns the parts, which nobody may change, and the same pointer until one
// differs. It is nil until there has been a list. In an outage, the last result stays.
func (s *store[O, T]) all() *[]*T {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listed && s.shown == nil {
		s.shown = new(slices.Clone(s.parts))
	}
	return s.shown
}

func (s *store[O, T]) find(key types.NamespacedName) *T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.get(key)
}

// partOf returns what to keep of o, and whether that is news.
func (s *store[O, T]) partOf(o object) (part *T, news bool) {
	before := s.find(keyOf(o))
	if typed, ok := o.(O); ok {
		part = s.keep(typed, before)
	}
	if reflect.DeepEqual(part, before) {
		return before, false
	}
	return part, true
}

func (s *store[O, T]) update(change func()) {
	s.mu.Lock()
	change()
	s.shown = nil
	s.mu.Unlock()
	s.changed()
}

func (s *store[O, T]) put(o object) {
	if part, news := s.partOf(o); news {
		s.update(func() { s.set(keyOf(o), part) })
	}
}

func (s *store[O, T]) remove(o object) {
	if s.find(keyOf(o)) != nil {
		s.update(func() { s.set(keyOf(o), nil) })
	}
}

func (s *store[O, T]) relist() (add func(object), commit func()) {
	var next table[T]
	differs := false
	add = func(o object) {
		part, news := s.partOf(o)
		next.set(keyOf(o), part)
		differs = differs || news
	}
	return add, func() {
		if before := s.all(); differs || before == nil || len(*before) != len(next.parts) {
			s.update(func() { s.table, s.listed = next, true })
		}
	}
}
