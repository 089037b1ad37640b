package even

import "time"

const (
	// Round is the time between calls to [Pacer.Next].
	Round = 500 * time.Millisecond
	// A round moves at most a share of the load, or a few in a small pool.
	roundShare, roundFloor = 50, 2
	// Stopping on the very Limit would leave the pool one connection from starting
	// again. So many needed moves therefore earn one more.
	movesPerSpare = 4
	// spareLife is how long after the last move those may be spent.
	spareLife = 10 * time.Second
	// patience is how long successors are waited for. A client makes its next
	// connection only when it has something to ask.
	patience = 10 * time.Minute
)

// Pacer levels one kind of load in one pool, a little in each round. The zero
// value is ready for use.
type Pacer struct {
	// away counts the moves whose successors have yet to come.
	away   int
	moved  time.Time
	placed uint64
	// needed counts the moves that it took to reach Limit, less those spent on spares.
	needed int
}

// Expect adds to members the successors that are still to come. Without them the
// mean would sink with each move, and call for more. placed counts all that the
// pool has ever been given.
func (p *Pacer) Expect(members []Member, placed uint64, now time.Time) {
	p.away -= int(min(placed-p.placed, uint64(p.away)))
	if p.placed = placed; now.Sub(p.moved) > patience {
		p.away = 0
	}
	if now.Sub(p.moved) > spareLife {
		p.needed = 0
	}
	place(members, p.away)
}

// Moved notes n moves, whoever decided on them. It follows a call to Expect.
func (p *Pacer) Moved(n int, now time.Time) {
	if n > 0 {
		p.away, p.moved = p.away+n, now
	}
}

// Wants reports whether Next would take anything, if all the load were movable.
func (p *Pacer) Wants(members []Member) bool {
	s := newScales(members)
	for i := range s.members {
		s.members[i].Movable = s.members[i].Load
	}
	return s.move(Limit) || p.needed >= movesPerSpare && s.move(1)
}

// Next returns how much to take from each member in this round.
func (p *Pacer) Next(members []Member) []int {
	s := newScales(members)
	for range max(roundFloor, int(s.load)/roundShare) {
		switch {
		case s.move(Limit):
			p.needed++
		case p.needed >= movesPerSpare && Skew(s.members) <= Limit && s.move(1):
			p.needed -= movesPerSpare
		default:
			return s.taken
		}
	}
	return s.taken
}
