package peer

import (
	"net"
	"net/netip"
	"slices"
	"sync"
)

// lobbySize bounds the callers that have not proved the key yet.
const lobbySize = 64

// lobby holds those callers. When it is full a newcomer still gets in, or idle
// connections could lock a peer out.
type lobby struct {
	mu sync.Mutex
	// callers has the oldest first.
	callers []caller
}

type caller struct {
	conn net.Conn
	from netip.Addr
	// listed says that from is a peer's address.
	listed bool
}

// enter makes room at the cost of the address with the most callers. Of equals,
// it spares a peer's.
func (l *lobby) enter(c caller) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.callers = append(l.callers, c)
	if len(l.callers) <= lobbySize {
		return
	}

	counts := map[netip.Addr]int{}
	for _, c := range l.callers {
		counts[c.from]++
	}
	out := 0
	for i, c := range l.callers {
		worst := l.callers[out]
		if more := counts[c.from] - counts[worst.from]; more > 0 || more == 0 && worst.listed && !c.listed {
			out = i
		}
	}
	l.callers[out].conn.Close()
	l.callers = slices.Delete(l.callers, out, out+1)
}

func (l *lobby) leave(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.callers = slices.DeleteFunc(l.callers, func(c caller) bool { return c.conn == conn })
}
