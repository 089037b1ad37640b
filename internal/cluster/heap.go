package cluster

import (
	"runtime/debug"
	"time"
)

const (
	// manyObjects is the fewest deleted objects whose memory is worth a collection.
	manyObjects = 100
	// trimDelay lets a run of deletions end, and the work that follows from it.
	trimDelay = 3 * time.Second
)

// heapTrimmer returns memory to the system when many objects are deleted. An idle Go program would take minutes to do
// so. The zero value is ready to use.
//
// It trims along the way, and not only at the end, which may be far off. Besides, while the heap shrinks, the background
// scavenger of Go 1.26 can mark a 4 MiB chunk as done although it has free pages. [debug.FreeOSMemory] then skips those too.
type heapTrimmer struct {
	// most is the highest number of objects since they last fell by a quarter.
	most int
	// final runs the trim that ends a run of deletions, and scheduled is the number of objects when it was last set.
	final     *time.Timer
	scheduled int
}

// observe takes the current number of objects. It trims the heap whenever they have become many fewer, and by a quarter
// or more, and then once more after the last deletion.
func (h *heapTrimmer) observe(objects int) {
	if h.most = max(h.most, objects); h.most-objects >= max(manyObjects, h.most/4) {
		h.most = objects
		go debug.FreeOSMemory()
	} else if objects >= h.scheduled || !h.final.Stop() {
		return
	}
	if h.scheduled = objects; h.final == nil {
		h.final = time.AfterFunc(trimDelay, finalTrim)
	}
	h.final.Reset(trimDelay)
}

func finalTrim() {
	debug.FreeOSMemory()
	debug.FreeOSMemory() // What a sync.Pool or package unique holds is freed only by a second collection.
}
