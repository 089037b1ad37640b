package loop

import (
	"container/list"
	"errors"

	"github.com/lbd/lbd/pkg/l7/internal/buffer"
)

// Queue holds the bytes that a stream cannot send yet. An empty one takes no memory.
type Queue struct {
	loop  *Loop
	owner Shedder
	buf   []byte
	read  int
	place *list.Element
}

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
		q.place = q.loop.queues.PushBack(q)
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
	} else if n > 0 {
		q.loop.queues.MoveToBack(q.place)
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
