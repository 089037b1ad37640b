package l7

import (
	"github.com/lbd/lbd/pkg/l7/internal/buffer"
	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// pumpWindow is how far a kept body runs ahead of the backend. Passing it on all
// at once would only copy it into a queue.
const pumpWindow = 64 << 10

// body is what follows a request's head. It is kept from its first byte, so that
// another attempt can send it, until it is too big or the response begins. From then
// on it passes straight through.
type body struct {
	kept     []byte
	charge   loop.Charge // for kept
	trailers stream.Fields
	limit    int
	// received counts the bytes that the client has sent, and credited those that its window has been reopened for.
	received, credited int64
	// absent means that the head ended the request.
	absent, ended, dropped bool
}

func (x *exchange) upload(p []byte) {
	b := &x.body
	b.received += int64(len(p))
	if b.dropped {
		x.send(p)
	} else if len(p) > 0 {
		b.kept = append(buffer.Grow(b.kept, len(p)), p...)
	}

	if t := x.attempt; t != nil && t.up != nil && !t.over {
		x.pump()
	} else {
		// The body cannot be dropped before a backend has taken it, so it is charged to the client.
		b.charge.Set(x.client.account, cap(b.kept))
	}
}

// pump sends what is kept as fast as the backend takes it. The attempt must have started.
func (x *exchange) pump() {
	b, t := &x.body, x.attempt
	if !b.dropped {
		keep := !x.committed() && len(b.kept) <= b.limit && (len(b.kept) == 0 || x.client.worker.Budget.HasSpare())
		for rest := b.kept[t.sent:]; !t.sentEnd && (!keep || t.sent-t.taken < pumpWindow); {
			n := min(len(rest), pumpWindow)
			x.send(rest[:n])
			rest = rest[n:]
			if len(rest) == 0 {
				break
			}
		}
		if keep && !b.dropped {
			b.charge.Set(x.client.worker.replay, cap(b.kept))
		} else {
			x.dropBody()
		}
	}
	// Bytes that an earlier attempt took have been credited already.
	if owed := t.taken - b.credited; owed > 0 {
		b.credited = t.taken
		x.down.Credit(int(owed))
	}
	x.finishIfEnded()
}

// send passes on the next bytes, and the end if they are the last.
func (x *exchange) send(p []byte) {
	b, t := &x.body, x.attempt
	t.sent += int64(len(p))
	t.sentEnd = b.ended && t.sent == b.received
	end := t.sentEnd && len(b.trailers) == 0
	if len(p) > 0 || end {
		t.taken += int64(t.up.Data(p, end))
	}
	if t.sentEnd && !end {
		t.up.Trailers(b.trailers)
	}
}

func (x *exchange) dropBody() {
	b := &x.body
	b.charge.Release()
	buffer.Put(b.kept)
	b.kept, b.dropped = nil, true
}
