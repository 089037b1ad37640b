// Package stream is what the proxy's core and its codecs know of each other.
// Every method in it is called with the loop's lock held, and none blocks.
package stream

import (
	"golang.org/x/net/http2"
)

// Peer takes one direction of an exchange: any interim heads, one final head,
// data, and perhaps trailers. A codec's stream and the core are each other's Peer.
//
// A codec never calls a Peer from within a call by that Peer, nor after Reset.
type Peer interface {
	// Headers passes a head. A request's is given away. A response's is only lent for
	// the call, so whoever keeps one keeps a [Head.Clone].
	Headers(head *Head, end bool)
	// Data takes all of p, and copies what it must keep. It returns how much has
	// gone on already. The rest is owed, and is paid by calls to Credit.
	Data(p []byte, end bool) (forwarded int)
	// Trailers ends the message.
	Trailers(fields Fields)
	// Credit says that n more bytes which this Peer passed to Data have gone on.
	// A sender stops when too much is owed to it; that is the back-pressure.
	Credit(n int)
	// Reset ends both directions.
	Reset(failure Failure)
}

// Failure says why a stream was reset.
type Failure struct {
	Fate Fate
	// Code is what an HTTP/2 peer said, or is to be told. After a whole response,
	// ErrCodeNo only stops the upload.
	Code http2.ErrCode
	// Status is that of the response with which a client's codec has refused the rest of the request, or zero.
	Status int
	Err    error
}

// Fate is what is known of a failed request.
type Fate uint8

// The fates.
const (
	// MayHaveRun is the fate of any request that a backend may have seen.
	MayHaveRun Fate = iota
	// Unsent covers a request that never left, or was above a GOAWAY's last id.
	Unsent
	// Refused is a backend's REFUSED_STREAM.
	Refused
	// Stale is MayHaveRun on an HTTP/1.1 connection that had served others, and closed with no answer.
	// Most likely the backend closed it for being idle, and never saw the request.
	Stale
)

// MayHaveRun reports whether a backend may have acted on the request.
func (f Fate) MayHaveRun() bool { return f == MayHaveRun || f == Stale }

// Nobody is the Peer of a stream whose exchange is over.
var Nobody Peer = nobody{}

type nobody struct{}

func (nobody) Headers(*Head, bool)       {}
func (nobody) Data(p []byte, _ bool) int { return len(p) }
func (nobody) Trailers(Fields)           {}
func (nobody) Credit(int)                {}
func (nobody) Reset(Failure)             {}
