package admin

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// rebalanceTimeout bounds a rebalance call. It is long because a service that balances by hash may need several rounds of
// moves.
const rebalanceTimeout = 3 * time.Minute

// RebalanceRequest asks lbd to spread a service's load evenly over its backends.
type RebalanceRequest struct {
	Service string `json:"service"`
	DryRun  bool   `json:"dryRun"`
	// Reset is true to allow resetting L4 connections, which is the only way to move them to another backend.
	Reset bool `json:"reset"`
}

// LoadKind is a kind of long-lived load, which stays on its backend unless it is moved.
type LoadKind string

// The kinds of load, as reports name them.
const (
	L4Connections LoadKind = "l4 connections"
	L7Connections LoadKind = "l7 connections"
	Watches       LoadKind = "watches"
)

// Rebalanced is the report of a rebalance.
type Rebalanced struct {
	Service string          `json:"service"`
	Pools   []PoolRebalance `json:"levellings"`
	// Notes holds sentences on the service as a whole.
	Notes []string `json:"notes"`
}

// PoolRebalance is the result of rebalancing one kind of load in one pool.
type PoolRebalance struct {
	Pool    string   `json:"pool"`
	Measure LoadKind `json:"measure"`
	// Proposed is true if nothing was moved, as in a dry run. The figures then say what a rebalance would move.
	Proposed bool `json:"proposed"`
	// Before and After are the pool's skew before and after the moves.
	Before float64 `json:"before"`
	After  float64 `json:"after"`
	// LoadSkew is the skew of [Traffic.Load] before the moves. It is zero except for L4 connections under least-load.
	LoadSkew float64 `json:"loadSkew,omitempty"`
	// Backends has an entry for each backend that takes new connections or requests.
	Backends []BackendMoves `json:"backends"`
	// Notes holds sentences on what could not be moved, and why.
	Notes []string `json:"notes"`
}

// BackendMoves is one backend's load, and how much of it was moved away.
type BackendMoves struct {
	Name   string `json:"name"`
	Before int    `json:"before"`
	Moved  int    `json:"moved"`
	After  int    `json:"after"`
}

// Moved returns the number of moves from all backends.
func (l PoolRebalance) Moved() (n int) {
	for _, b := range l.Backends {
		n += b.Moved
	}
	return n
}

// Rebalance asks for a rebalance. It returns once the moves are made and the moved clients have had time to reconnect.
func (c *Client) Rebalance(ctx context.Context, r RebalanceRequest) (report Rebalanced, err error) {
	err = c.call(ctx, rebalanceTimeout, "POST /rebalance", r, &report)
	return report, err
}

// Text formats the report for a terminal.
func (r Rebalanced) Text() string {
	var sections []string
	for _, l := range r.Pools {
		sections = append(sections, r.Service+"  "+l.text())
	}
	if len(r.Notes) > 0 {
		sections = append(sections, strings.Join(r.Notes, "\n")+"\n")
	}
	return strings.Join(sections, "\n")
}

func (l PoolRebalance) text() string {
	heading := fmt.Sprintf("pool %s  %s  skew %.2f", l.Pool, l.Measure, l.Before)
	sentences := l.Notes
	if l.Moved() > 0 {
		heading += fmt.Sprintf(" → %.2f", l.After)
		sentences = append([]string{l.actionText()}, sentences...)
	}
	if l.LoadSkew > 0 {
		heading += fmt.Sprintf("  load skew %.2f", l.LoadSkew)
	}
	moved := "MOVED"
	switch {
	case l.Measure == L4Connections:
		moved = "RESET"
	case l.Proposed:
		moved = "MOVE"
	}
	table := renderTable([]column[BackendMoves]{
		{"BACKEND", false, func(s BackendMoves) string { return s.Name }},
		{"BEFORE", true, func(s BackendMoves) string { return strconv.Itoa(s.Before) }},
		{moved, true, func(s BackendMoves) string { return strconv.Itoa(s.Moved) }},
		{"AFTER", true, func(s BackendMoves) string { return strconv.Itoa(s.After) }},
	}, l.Backends)
	return heading + "\n\n" + table + "\n" + strings.Join(sentences, "\n") + "\n"
}

// actionText returns a sentence that says what was done, or what would be done.
func (l PoolRebalance) actionText() string {
	did, would, object := "Reset", "Would reset", quantity(l.Moved(), "connection")+", quietest first."
	switch l.Measure {
	case L7Connections:
		did, would, object = "Sent", "Would send", "GOAWAY to "+quantity(l.Moved(), "connection")+"."
	case Watches:
		did, would, object = "Ended", "Would end", quantity(l.Moved(), "watch")+" between two events."
	case L4Connections:
		if l.LoadSkew > 0 {
			object = quantity(l.Moved(), "connection") + ", busy and quiet alike."
		}
	}
	if l.Proposed {
		return would + " " + object
	}
	return did + " " + object
}
