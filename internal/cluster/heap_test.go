package cluster

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheHeapIsTrimmedOnlyAfterManyDeletions(t *testing.T) {
	for _, c := range []struct {
		counts []int
		trims  bool
	}{
		{[]int{50, 0}, false},
		{[]int{0, 5000, 4000, 5000, 4000}, false},
		{[]int{5000, 4500, 4000, 3500}, true},
	} {
		var h heapTrimmer
		for _, count := range c.counts {
			h.observe(count)
		}
		if trims := h.final != nil && h.final.Stop(); trims != c.trims {
			t.Errorf("after %v objects, a trim is scheduled: %t, want %t", c.counts, trims, c.trims)
		}
	}
}

func TestATrimWaitsForTheLastDeletion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h heapTrimmer
		for _, count := range []int{5000, 1200, 1100, 1000} {
			h.observe(count)
			time.Sleep(trimDelay * 2 / 3)
		}
		if !h.final.Stop() {
			t.Error("the heap was trimmed before the deletions ended, and will not be trimmed again")
		}
	})
}

func TestMemoryIsReturnedWhileDeletionsGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const objectBytes = 32 << 10
		objects := make([][]byte, 2000)
		for i := range objects {
			objects[i] = make([]byte, objectBytes)
		}
		before := retainedHeap()

		var h heapTrimmer
		for left := len(objects); left >= 400; left -= 50 {
			clear(objects[left:])
			h.observe(left)
			time.Sleep(trimDelay / 2)
		}
		if returned, deleted := before-retainedHeap(), 1600*objectBytes; returned < deleted/2 {
			t.Errorf("%d bytes of objects were deleted, and only %d went back to the system", deleted, returned)
		}
		runtime.KeepAlive(objects)
	})
}

// retainedHeap returns the bytes of the heap that have not been returned to the system.
func retainedHeap() int {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapSys - stats.HeapReleased)
}
