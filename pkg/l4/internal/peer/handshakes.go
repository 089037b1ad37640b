package peer

import (
	"net"
	"net/netip"
	"slices"
	"sync"
)

// maxPendingHandshakes bounds the accepted connections that have not yet proved that they have the
// key.
const maxPendingHandshakes = 64

// pendingHandshakes holds those connections. When it is full, a new one evicts an old one.
// Otherwise idle connections could lock a peer out.
type pendingHandshakes struct {
	mu sync.Mutex
	// pending has the oldest first.
	pending []handshake
}

type handshake struct {
	conn net.Conn
	from netip.Addr
	// listed says that from is a peer's address.
	listed bool
}

// add records a new connection. If there are then too many, it closes the oldest from the address
// that has the most. On a tie it spares a configured peer's address.
func (l *pendingHandshakes) add(c handshake) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = append(l.pending, c)
	if len(l.pending) <= maxPendingHandshakes {
		return
	}

	counts := map[netip.Addr]int{}
	for _, c := range l.pending {
		counts[c.from]++
	}
	out := 0
	for i, c := range l.pending {
		worst := l.pending[out]
		if more := counts[c.from] - counts[worst.from]; more > 0 || more == 0 && worst.listed && !c.listed {
			out = i
		}
	}
	l.pending[out].conn.Close()
	l.pending = slices.Delete(l.pending, out, out+1)
}

func (l *pendingHandshakes) remove(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = slices.DeleteFunc(l.pending, func(c handshake) bool { return c.conn == conn })
}
