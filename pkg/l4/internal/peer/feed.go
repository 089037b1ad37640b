package peer

import (
	"context"
	"slices"
	"sync"
	"time"
)

// maxSubscribers bounds the memory that holders of the key can ask for.
const maxSubscribers = 64

// feed hands the table's changes to every subscriber, and waits for none.
type feed struct {
	mu      sync.Mutex
	inboxes []*inbox
}

// inbox has a bit for each slot that a subscriber has yet to hear about, so it
// does not grow while that subscriber is slow.
type inbox struct {
	filled chan struct{}

	mu      sync.Mutex
	changed []uint64
	// upTo is zero if nothing was put since the last swap.
	upTo time.Time
}

// run also takes the changes that nobody waits for: a first round covers those.
func (f *feed) run(ctx context.Context, table Table) {
	changed := make([]uint64, table.Slots()/64)
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		now := time.Now()
		clear(changed)
		table.TakeChanges(changed)

		f.mu.Lock()
		for _, in := range f.inboxes {
			in.put(changed, now)
		}
		f.mu.Unlock()
	}
}

// subscribe returns nil if there are too many subscribers.
func (f *feed) subscribe(slots int) *inbox {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.inboxes) >= maxSubscribers {
		return nil
	}
	in := &inbox{filled: make(chan struct{}, 1), changed: make([]uint64, slots/64)}
	f.inboxes = append(f.inboxes, in)
	return in
}

func (f *feed) unsubscribe(in *inbox) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.inboxes = slices.DeleteFunc(f.inboxes, func(other *inbox) bool { return other == in })
}

func (in *inbox) put(changed []uint64, upTo time.Time) {
	in.mu.Lock()
	for i, word := range changed {
		in.changed[i] |= word
	}
	in.upTo = upTo
	in.mu.Unlock()

	select {
	case in.filled <- struct{}{}:
	default:
	}
}

// swap trades an empty set for all that changed up to the time that it returns.
// If nothing was put, that time is zero and the set is the given one.
func (in *inbox) swap(empty []uint64) (changed []uint64, upTo time.Time) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.upTo.IsZero() {
		return empty, time.Time{}
	}
	changed, upTo = in.changed, in.upTo
	in.changed, in.upTo = empty, time.Time{}
	return changed, upTo
}
