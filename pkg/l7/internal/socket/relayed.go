package socket

import (
	"net"
	"sync"

	"github.com/lbd/lbd/pkg/l7/internal/buffer"
	"github.com/lbd/lbd/pkg/l7/internal/loop"
)

// A relayed connection reads so much at a time, and writes up to maxRelayedWrite.
const relayedRead, maxRelayedWrite = 4 << 10, 64 << 10

// relayed is the transport for a [net.Conn] that is no plain TCP socket. Its reads and writes
// block, so each direction has a goroutine.
type relayed struct {
	conn  *Conn
	loop  *loop.Loop
	other net.Conn
	// changed wakes the goroutines.
	changed sync.Cond

	input   []byte
	readErr error
	// output is what is being written.
	output         []byte
	writeErr       error
	ending, closed bool
}

func newRelayed(c *Conn, other net.Conn) *relayed {
	r := &relayed{conn: c, loop: c.poller.loop, other: other}
	r.changed.L = r.loop
	r.loop.Go(r.readAll)
	r.loop.Go(r.writeAll)
	return r
}

func (r *relayed) readAll() {
	buf := make([]byte, relayedRead)
	for more := true; more; {
		n, err := r.other.Read(buf)
		r.loop.Do(func() {
			if r.input, r.readErr = buf[:n], err; err != nil {
				r.conn.handle(hungUp)
			}
			r.conn.handle(readable)
			for len(r.input) > 0 && !r.closed {
				r.changed.Wait()
			}
			more = err == nil && !r.closed
		})
	}
}

func (r *relayed) read(p []byte) (int, error) {
	n := copy(p, r.input)
	r.input = r.input[n:]
	r.changed.Broadcast()
	switch {
	case n > 0:
		return n, nil
	case r.readErr != nil:
		return 0, r.readErr
	}
	return 0, errNotReady
}

// rearm has nothing to do, since no read is smaller than relayedRead.
func (r *relayed) rearm() {}

func (r *relayed) writeAll() {
	for output := r.nextOutput(); output != nil; output = r.nextOutput() {
		_, err := r.other.Write(output)
		r.loop.Do(func() {
			buffer.Put(output)
			r.output, r.writeErr = nil, err
			r.conn.flushLater() // A close may be waiting.
			if r.conn.handle(writable); err != nil {
				r.conn.handle(broken)
			}
		})
	}
	var closed bool
	r.loop.Do(func() { closed = r.closed })
	if half, ok := r.other.(interface{ CloseWrite() error }); ok && !closed {
		_ = half.CloseWrite() // The reader finds out if the peer has gone.
		return
	}
	_ = r.other.Close()
}

// nextOutput returns nil when the output has ended.
func (r *relayed) nextOutput() []byte {
	r.loop.Lock()
	defer r.loop.Unlock()
	for r.output == nil && !r.ending && !r.closed {
		r.changed.Wait()
	}
	return r.output
}

func (r *relayed) write(p []byte, _ bool) (int, error) {
	switch {
	case r.writeErr != nil:
		return 0, r.writeErr
	case r.output != nil:
		return 0, errNotReady
	}
	p = p[:min(len(p), maxRelayedWrite)]
	r.output = append(buffer.Get(len(p)), p...)
	r.changed.Broadcast()
	return len(p), nil
}

func (r *relayed) unacknowledged() int { return len(r.output) }

func (r *relayed) busy() bool { return r.output != nil }

func (r *relayed) closeWrite() {
	r.ending = true
	r.changed.Broadcast()
}

func (r *relayed) close(reset bool) {
	r.closed = true
	r.changed.Broadcast()
	if tcp, ok := r.other.(interface{ SetLinger(seconds int) error }); ok && reset {
		_ = tcp.SetLinger(0) // It fails only if the socket is closed.
	}
	r.loop.Go(func() { _ = r.other.Close() }) // That of TLS may block.
}
