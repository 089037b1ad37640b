// Package watch reads just enough of a Kubernetes watch to end it safely: where
// its events end, and from where its client would resume.
package watch

import (
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

const (
	// MinAge is how old a watch must be for its end to look routine. client-go lists
	// afresh after one that was empty and lasted under a second.
	MinAge = 2 * time.Second
	// settledAge is how old it must be to be moved by choice.
	settledAge = 5 * time.Second
	// lag allows for the time that an event takes from etcd to here.
	lag = time.Second
	// maxPrefix is how much of each event is read. Its version is near the start.
	maxPrefix = 1024
)

// Follower follows the body of one response.
type Follower struct {
	framing framing
	// prefix holds the start of an event that came in pieces.
	prefix       []byte
	inside, lost bool

	began, bookmarked time.Time
	position          Position
	bookmarks, failed bool
	initial           initialEvents
}

// initialEvents says what ends the events that only repeat the present state.
// They come in no order, so a client cannot resume from one.
type initialEvents uint8

const (
	noInitialEvents initialEvents = iota
	untilChange                   // any event but ADDED
	untilBookmark                 // the bookmark that says so
)

// Follow returns nil for a response that is not in an encoding that it reads.
func Follow(request, response *stream.Head, now time.Time) *Follower {
	framing := framingOf(response)
	if framing == nil || response.Status != http.StatusOK || response.Length != stream.UnknownLength {
		return nil
	}
	_, rawQuery, _ := strings.Cut(request.Target, "?")
	query, _ := url.ParseQuery(rawQuery) // the server too goes on with what parses
	f := &Follower{framing: framing, began: now, bookmarks: isTrue(query, "allowWatchBookmarks")}
	switch version := query.Get("resourceVersion"); {
	case isTrue(query, "sendInitialEvents"):
		f.initial = untilBookmark
	case !query.Has("sendInitialEvents") && (version == "" || version == "0"):
		f.initial = untilChange
	}
	return f
}

func isTrue(query url.Values, name string) bool {
	return query.Has(name) && meansTrue(query.Get(name))
}

// Take reads p up to the end of the next event, or all of it, and returns how much that is.
func (f *Follower) Take(p []byte, now time.Time) int {
	if f.lost || len(p) == 0 {
		return len(p)
	}
	n, ended := f.framing.advance(p)
	prefix := p[:min(n, maxPrefix-len(f.prefix))]
	if f.inside || !ended {
		f.prefix = append(f.prefix, prefix...)
		prefix = f.prefix
	}
	f.inside = !ended
	if ended {
		e, ok := f.framing.read(prefix)
		f.prefix, f.lost = nil, !ok
		f.note(e, now)
	}
	return n
}

func (f *Follower) note(e event, now time.Time) {
	if f.initial == untilChange && e.kind != added || e.endsInitial {
		f.initial = noInitialEvents
	}
	switch {
	case e.kind == failure:
		f.failed = true
	case e.kind == bookmark:
		// A bookmark repeats what the server last heard from etcd, however long ago.
		// If that has changed, it was since the bookmark before.
		if e.version > f.position.Version && !f.bookmarked.IsZero() {
			f.position.advance(f.bookmarked.Add(-lag))
		}
		f.bookmarked = now
	case f.initial == noInitialEvents && now.Sub(f.began) >= MinAge:
		// Earlier events may be old ones, which the client had yet to see.
		f.position.advance(now.Add(-lag))
	}
	f.position.Version = e.version
}

// AtEventBoundary reports whether all that was taken is whole events.
func (f *Follower) AtEventBoundary() bool { return !f.inside && !f.lost }

// Endable reports whether the watch can be ended without harm beyond a relist.
func (f *Follower) Endable(now time.Time) bool { return !f.lost && now.Sub(f.began) >= MinAge }

// Position returns where the client would resume, or false if it cannot be relied on to.
func (f *Follower) Position(now time.Time) (Position, bool) {
	return f.position, f.bookmarks && f.initial == noInitialEvents && !f.lost && !f.failed && now.Sub(f.began) > settledAge
}
