package loop

import (
	"container/list"
	"errors"
	"time"

	"github.com/lbd/lbd/pkg/l7/internal/buffer"
)

// Queue holds the bytes that a stream cannot send yet. An empty one takes no memory.
type Queue struct {
	loop  *Loop
	owner Shedder
	buf   []byte
	read  int
	place *list.Element
	// moved is when it was last read from, or else filled.
	moved time.Time
}

const (
	// stalledAfter is how long a queue must stand still to be shed, unless the queues
	// take overdraft times their limit. Many busy streams may pass it for a moment.
	stalledAfter = 5 * time.Second
	overdraft    = 4
	// maxSlack is the capacity above which a queue shrinks as it empties.
	maxSlack = 32 << 10
)

// ErrShed is why a [Shedder] ends.
var ErrShed = errors.New("the buffers are full, and this stream had been stalled longest")

// Shedder is a stream that can be given up.
type Shedder interface {
	// Shed is called when the loop's queues are full and this stream's has waited
	// longest. The queue has been emptied.
	Shed()
}

// NewQueue returns an empty queue, which must not be copied once it is written to.
func (l *Loop) NewQueue(owner Shedder) Queue {
	return Queue{loop: l, owner: owner}
}

// Queued is the memory that the queues take.
func (l *Loop) Queued() int { return l.queued }

// Crowded reports whether streams should be given smaller windows.
func (l *Loop) Crowded() bool { return l.queued > l.maxQueued/2 }

func (l *Loop) shed() {
	for l.queued > l.maxQueued {
		q := l.queues.Front().Value.(*Queue)
		if l.queued <= overdraft*l.maxQueued && l.Now().Sub(q.moved) < stalledAfter {
			return
		}
		q.Clear()
		q.owner.Shed()
	}
}

// Len is the number of bytes held.
func (q *Queue) Len() int { return len(q.buf) - q.read }

// Bytes is valid until the queue changes.
func (q *Queue) Bytes() []byte { return q.buf[q.read:] }

// Append adds a copy of p.
func (q *Queue) Append(p []byte) {
	if len(p) == 0 {
		return
	}
	if q.place == nil {
		q.place, q.moved = q.loop.queues.PushBack(q), q.loop.Now()
	}
	if len(q.buf)+len(p) > cap(q.buf) {
		// Leave room, or a full queue that trickles would be moved for every append.
		q.replace(append(buffer.Get(q.Len()+q.Len()/4+len(p)), q.Bytes()...))
	}
	q.buf = append(q.buf, p...)
}

// Discard drops the first n bytes.
func (q *Queue) Discard(n int) {
	q.read += n
	if q.Len() == 0 {
		q.Clear()
		return
	}
	if n > 0 {
		q.loop.queues.MoveToBack(q.place)
		q.moved = q.loop.Now()
	}
	if cap(q.buf) > maxSlack && q.Len() < cap(q.buf)/8 {
		q.replace(append(buffer.Get(q.Len()), q.Bytes()...))
	}
}

// Clear drops everything.
func (q *Queue) Clear() {
	if q.place != nil {
		q.loop.queues.Remove(q.place)
		q.place = nil
		q.replace(nil)
	}
}

func (q *Queue) replace(buf []byte) {
	q.loop.queued += cap(buf) - cap(q.buf)
	buffer.Put(q.buf)
	q.buf, q.read = buf, 0
}
