package loop

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

type shedder func()

func (s shedder) Shed() { s() }

func TestOnlyStalledQueuesAreShedUntilMemoryRunsOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := New(2 << 10)
		var shed []string
		fill := func(name string, size int) *Queue {
			q := l.NewQueue(shedder(func() { shed = append(shed, name) }))
			l.Do(func() { q.Append(make([]byte, size)) })
			return &q
		}
		want := func(when string, names ...string) {
			if !slices.Equal(shed, names) {
				t.Fatalf("%s, %v were shed; want %v", when, shed, names)
			}
		}

		slow := fill("slow", 4<<10)
		fill("stalled", 1<<10)
		for range stalledAfter / time.Second {
			want("over the limit for a moment")
			time.Sleep(time.Second)
			l.Do(func() { slow.Discard(1) })
		}
		want("over it for longer", "stalled")
		fill("huge", 8<<10)
		want("far over it", "stalled", "slow")
	})
}

func TestAQueueShrinksAsItEmpties(t *testing.T) {
	l := New(1 << 30)
	q := l.NewQueue(nil)
	q.Append(append(make([]byte, 1<<20-4), "last"...))
	q.Discard(1<<20 - 4)
	if string(q.Bytes()) != "last" || l.Queued() > 1<<10 {
		t.Errorf("%q takes %d bytes", q.Bytes(), l.Queued())
	}
}
