package watch

import (
	"slices"
	"time"
)

// maxMarks lets a [Timeline] reach back further than a minute, the time between bookmarks.
const maxMarks = 256

// Position is the resource version from which a client would resume. A server
// knows none from before its own start, and answers those with 410.
type Position struct {
	// Version is zero if it is unknown.
	Version uint64
	// Date is a time at which etcd had no newer version than that. It is zero if none is known.
	Date time.Time
}

func (p *Position) advance(date time.Time) {
	if date.After(p.Date) {
		p.Date = date
	}
}

// Merge takes in another watch's position. The higher version is no older than either date.
func (p *Position) Merge(other Position) {
	if other.Version != 0 {
		p.Version = max(p.Version, other.Version)
		p.advance(other.Date)
	}
}

// Timeline dates the bookmarks of quiet watches by the events of busy ones. That
// works because the versions of all resources count the writes to one etcd. Where
// some have another, only those that count higher are dated.
type Timeline struct {
	// marks is in order of date.
	marks []Position
}

// Mark records the merged position of all of a pool's watches.
func (t *Timeline) Mark(p Position) {
	if n := len(t.marks); n == 0 || p.Date.After(t.marks[n-1].Date) {
		t.marks = append(t.marks[max(0, n+1-maxMarks):], p)
	}
}

// Known reports whether a server that began to follow etcd by start knows a position.
func (t *Timeline) Known(p Position, start time.Time) bool {
	if !p.Date.Before(start) {
		return true
	}
	i, _ := slices.BinarySearchFunc(t.marks, start, func(mark Position, start time.Time) int { return mark.Date.Compare(start) })
	return i < len(t.marks) && p.Version >= t.marks[i].Version
}
