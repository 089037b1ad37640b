// Package h1 is the HTTP/1.1 codec (RFC 9112), upgrades included, for both sides of the proxy.
//
// A message goes on as it came wherever that is safe, but its framing is always written anew. So
// the next hop cannot find other boundaries than lbd did.
package h1

import (
	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/socket"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

const (
	// window is how much the peer may owe before reading stops, and smallWindow the same while memory is short.
	window, smallWindow = 64 << 10, 8 << 10
	// lowWater is how full the output may be for data in it to count as gone on.
	lowWater = 4 << 10
)

// transfer moves the two bodies of an exchange between a socket and a peer, with back-pressure.
type transfer struct {
	loop   *loop.Loop
	socket *socket.Conn
	peer   stream.Peer

	// in is the body that is read. owed counts its bytes that the peer has taken but not yet sent on.
	in   body
	owed int
	// chunked describes the body that is written. due counts its bytes that still wait in the socket, and that
	// the peer has not been credited for.
	chunked bool
	due     int
	// over means that the connection has moved on, and nothing may be written.
	over bool
}

// write adds data to the body that is written, and returns how much counts as gone on.
func (t *transfer) write(p []byte) int {
	switch {
	case t.over || len(p) == 0:
		return len(p)
	case t.chunked:
		t.socket.Send(appendChunk(t.socket.Available(len(p)+chunkOverhead), p))
	default:
		t.socket.Send(p)
	}
	if t.socket.Buffered() <= lowWater {
		return len(p)
	}
	t.due += len(p)
	return 0
}

// writeEnd ends the body that is written. Only chunks can be followed by trailers.
func (t *transfer) writeEnd(trailers stream.Fields) {
	if t.chunked && !t.over {
		t.socket.Send(appendLastChunk(t.socket.Available(chunkOverhead), trailers))
	}
}

// flushed credits the peer once the output has shrunk.
func (t *transfer) flushed() {
	if due := t.due; due > 0 && t.socket.Buffered() <= lowWater {
		t.due = 0
		t.peer.Credit(due)
	}
}

// pass gives the peer a part of the body that is read.
func (t *transfer) pass(p part, end bool) {
	switch {
	case len(p.trailers) > 0:
		t.peer.Trailers(p.trailers)
	case len(p.data) > 0 || end:
		t.owed += len(p.data)
		forwarded := t.peer.Data(p.data, end)
		t.owed -= forwarded
	}
}

// throttle stops reading a body of which the peer owes too much.
func (t *transfer) throttle() {
	if !t.over && !t.in.ended() && t.owed >= t.window() {
		t.socket.Pause()
	}
}

func (t *transfer) window() int {
	if t.loop.Budget.Crowded() {
		return smallWindow
	}
	return window
}

// Credit implements [stream.Peer].
func (t *transfer) Credit(n int) {
	t.owed -= n
	if !t.over && t.owed < t.window() && t.socket.Paused() {
		t.socket.Resume()
	}
}

// detach returns the peer, which is told nothing more.
func (t *transfer) detach() stream.Peer {
	peer := t.peer
	t.peer = stream.Nobody
	return peer
}
