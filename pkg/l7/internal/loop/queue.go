package loop

import "github.com/lbd/lbd/pkg/l7/internal/buffer"

// maxSlack is the capacity above which a queue shrinks as it empties.
const maxSlack = 32 << 10

// Queue holds the bytes that a stream cannot send yet. An empty one takes no memory.
type Queue struct {
	account *Account
	buf     []byte
	read    int
}

// NewQueue returns an empty queue that charges the account. It must not be copied once it is written to.
func (a *Account) NewQueue() Queue { return Queue{account: a} }

// Len is the number of bytes held.
func (q *Queue) Len() int { return len(q.buf) - q.read }

// Bytes is valid until the queue changes.
func (q *Queue) Bytes() []byte { return q.buf[q.read:] }

// Append adds a copy of p.
func (q *Queue) Append(p []byte) {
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
	} else if cap(q.buf) > maxSlack && q.Len() < cap(q.buf)/8 {
		q.replace(append(buffer.Get(q.Len()), q.Bytes()...))
	}
}

// Clear drops everything.
func (q *Queue) Clear() {
	if q.buf != nil {
		q.replace(nil)
	}
}

func (q *Queue) replace(buf []byte) {
	q.account.Add(cap(buf) - cap(q.buf))
	buffer.Put(q.buf)
	q.buf, q.read = buf, 0
}
