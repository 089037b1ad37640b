package relay

import (
	"slices"

	"github.com/lbd/lbd/internal/descriptor/rawtcp"
)

// maxInput is the most that a turn reads before any of it is written.
const maxInput = 256 << 10

// turn is a poller's work on one batch of events. It reads all the sockets before it writes to any, so that the writes can
// share a system call. It keeps each relaying pair locked until it finishes, so no socket is closed in between.
type turn struct {
	pairs []*pair
	// writes holds the payload that has been read, and streams the stream of each.
	writes  []rawtcp.Write
	streams []*stream
	batch   rawtcp.Batch
	// input holds the small reads side by side, which causes fewer CPU cache misses than a buffer for each read.
	input [maxInput]byte
	used  int
}

// handle acts on the events of one of p's sockets, unless the poller has stopped watching that socket since.
func (t *turn) handle(p *pair, s *peer, id watchID, events uint32) {
	if !p.inTurn {
		p.mu.Lock()
	}
	wasRelaying := p.phase == relaying
	if s.watched && s.id == id {
		s.note(events)
		if wasRelaying {
			t.read(s)
		} else {
			p.step()
		}
	}
	switch {
	case !wasRelaying:
		p.mu.Unlock()
	case !p.inTurn:
		p.inTurn, t.pairs = true, append(t.pairs, p)
	}
}

// read reads from a socket if its pair wants input that will be neither spliced nor passed through TLS.
func (t *turn) read(src *peer) {
	p := src.pair
	s := &p.upload
	if src == &p.backend {
		s = &p.download
	}
	if !s.wantsInput() || s.bulk || p.client.tls != nil || len(t.input)-t.used < spliceFrom {
		return
	}
	n := p.readInto(s, t.input[t.used:][:spliceFrom])
	t.used, s.borrowed = t.used+n, true
	// The last payload is left to [pair.flush], which sends it in one packet with the FIN.
	if n > 0 && s.dst.writable && src.seen == 0 {
		t.writes, t.streams = append(t.writes, rawtcp.Write{Socket: s.dst.Socket, Payload: s.pending}), append(t.streams, s)
	}
}

// finish relays as much payload as it can without blocking, copies the rest out of t.input, and unlocks the pairs.
func (t *turn) finish() {
	for i, w := range t.batch.Send(t.writes) {
		s := t.streams[i]
		s.pending = s.pending[w.N:]
		s.src.pair.afterWrite(s, w.Err)
	}
	for _, p := range t.pairs {
		p.advance()
		for _, s := range [...]*stream{&p.upload, &p.download} {
			if s.borrowed {
				s.pending, s.borrowed = slices.Clone(s.pending), false
			}
		}
		p.inTurn = false
		p.mu.Unlock()
	}
	clear(t.pairs)
	clear(t.streams)
	t.pairs, t.writes, t.streams, t.used = t.pairs[:0], t.writes[:0], t.streams[:0], 0
}
