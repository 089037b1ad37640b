// Package h1 is the HTTP/1.1 codec, upgrades included, for both sides of the
// proxy. net/http does the parsing. It blocks, so each request has goroutines
// that carry its parts to and from the loop.
package h1

import (
	"errors"
	"io"
	"sync"

	"github.com/lbd/lbd/pkg/l7/internal/buffer"
	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/socket"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

const (
	chunkSize = 32 << 10
	// window is how much may be owed before reading stops, and smallWindow the same
	// while memory is short.
	window, smallWindow = 64 << 10, 8 << 10
)

var errReset = errors.New("the stream was reset")

// bridge is a [stream.Peer] that keeps what it is given for a goroutine to take.
// Its lower-case methods are for those goroutines, and take the lock themselves.
type bridge struct {
	loop    *loop.Loop
	socket  *socket.Conn
	changed sync.Cond
	peer    stream.Peer

	heads        []*stream.Head
	queue        loop.Queue
	trailers     stream.Fields
	ended, reset bool
	owed         int
}

func (b *bridge) init(l *loop.Loop, s *socket.Conn, account *loop.Account) {
	b.loop, b.socket, b.changed.L, b.peer = l, s, l, stream.Nobody
	b.queue = account.NewQueue()
}

// Headers implements [stream.Peer].
func (b *bridge) Headers(head *stream.Head, end bool) {
	b.heads, b.ended = append(b.heads, head.Clone()), end
	b.changed.Broadcast()
}

// Data implements [stream.Peer].
func (b *bridge) Data(p []byte, end bool) int {
	if b.reset {
		return len(p)
	}
	b.queue.Append(p)
	b.ended = end
	b.changed.Broadcast()
	return 0
}

// Trailers implements [stream.Peer].
func (b *bridge) Trailers(fields stream.Fields) {
	b.trailers, b.ended = fields, true
	b.changed.Broadcast()
}

// Credit implements [stream.Peer].
func (b *bridge) Credit(n int) {
	b.owed -= n
	b.changed.Broadcast()
}

// Reset implements [stream.Peer]. What came before can still be taken.
func (b *bridge) Reset(stream.Failure) {
	b.peer, b.reset = stream.Nobody, true
	b.changed.Broadcast()
}

// Fail resets the stream from this side.
func (b *bridge) Fail(failure stream.Failure) {
	peer := b.peer
	b.peer, b.reset, b.ended = stream.Nobody, true, false
	b.queue.Clear()
	b.changed.Broadcast()
	peer.Reset(failure)
}

// sink is where a goroutine writes a body.
type sink interface {
	io.Writer
	Flush() error
}

// send writes the data that the bridge is given until its end, and flushes
// whenever it must wait for more. It leaves the last flush to the caller.
func (b *bridge) send(to sink) error {
	for {
		chunk, err := b.take(false)
		if chunk == nil && !errors.Is(err, io.EOF) {
			if err := to.Flush(); err != nil {
				return err
			}
			chunk, err = b.take(true)
		}
		if chunk != nil {
			_, err = to.Write(chunk)
			buffer.Put(chunk)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// take returns the next data, or else io.EOF or errReset. It returns neither if
// it would have to wait and may not.
func (b *bridge) take(wait bool) ([]byte, error) {
	b.loop.Lock()
	defer b.loop.Unlock()
	for b.queue.Len() == 0 {
		switch {
		case b.ended:
			return nil, io.EOF
		case b.reset:
			return nil, errReset
		case !wait:
			return nil, nil
		}
		b.changed.Wait()
	}
	n := min(b.queue.Len(), chunkSize)
	chunk := append(buffer.Get(n), b.queue.Bytes()[:n]...)
	b.queue.Discard(n)
	b.peer.Credit(n)
	return chunk, nil
}

// receive passes a body to the peer. The last of it is left to last, which is
// called with the lock held. After a reset it reads on, and passes nothing.
func (b *bridge) receive(from io.Reader, last func(p []byte)) error {
	chunk := buffer.Get(chunkSize)[:chunkSize]
	defer buffer.Put(chunk)
	for allowed := smallWindow; ; {
		n, err := from.Read(chunk[:min(allowed, chunkSize)])
		b.loop.Do(func() {
			if err == io.EOF {
				last(chunk[:n])
				return
			}
			if n > 0 {
				b.pass(chunk[:n], false)
			}
			for b.owed >= b.window() && !b.reset && err == nil {
				b.changed.Wait()
			}
			allowed = max(b.window()-b.owed, smallWindow)
		})
		switch err {
		case nil:
		case io.EOF:
			return nil
		default:
			return err
		}
	}
}

func (b *bridge) window() int {
	if b.loop.Budget.Crowded() {
		return smallWindow
	}
	return window
}

func (b *bridge) pass(p []byte, end bool) {
	b.owed += len(p)
	forwarded := b.peer.Data(p, end)
	b.owed -= forwarded
}

// passLast ends the message that goes to the peer.
func (b *bridge) passLast(p []byte, trailers stream.Fields) {
	if len(trailers) == 0 {
		b.pass(p, true)
		return
	}
	if len(p) > 0 {
		b.pass(p, false)
	}
	b.peer.Trailers(trailers)
}

// direct is a sink without a buffer, for an upgraded connection.
type direct struct{ io.Writer }

func (direct) Flush() error { return nil }
