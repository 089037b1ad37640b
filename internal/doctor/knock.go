package doctor

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/pkg/l4"
)

const knockWait = 400 * time.Millisecond

// knockHops holds the TTL of each round. A backend that lacks the address, and routes,
// would send the SYN on to lbd and so to another backend; a TTL of 1 stops that. The
// last round is for one that passes the address to a container.
var knockHops = []uint8{1, 1, 1, 2}

// knock is a SYN for a listen address, sent to one backend's MAC.
type knock struct {
	backend  *backend
	listen   netip.AddrPort
	protocol l4.Protocol
	// tunnelled puts it inside a packet to the backend's own address.
	tunnelled bool
	answer    answer
}

// frame sends a segment the way that the knock goes.
func (k *knock) frame(s segment, to net.HardwareAddr, hops uint8) frame {
	if k.tunnelled {
		return s.frame(k.backend.mac, hops).inside(k.backend.route.source, k.backend.Address.Addr())
	}
	return s.frame(to, hops)
}

type answer int

const (
	silence answer = iota
	accepted
	refused
)

// knockAll fills in the answers, and leaves no connection half open.
func knockAll(ctx context.Context, origin hop, knocks []*knock) error {
	// The port is held, so that no connection of this host's can have it.
	fd, err := bind(netip.AddrPortFrom(origin.addr, 0), l4.TCP)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	port, err := boundPort(fd)
	if err != nil {
		return err
	}
	w, err := openWire(origin.link, port)
	if err != nil {
		return err
	}
	defer w.close()

	k := knocker{wire: w, from: netip.AddrPortFrom(origin.addr, port), awaited: map[uint32]sentKnock{}}
	for _, hops := range knockHops {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := k.round(knocks, hops); err != nil {
			return err
		}
	}
	return nil
}

func boundPort(fd int) (uint16, error) {
	switch name, err := unix.Getsockname(fd); name := name.(type) {
	case *unix.SockaddrInet4:
		return uint16(name.Port), nil
	case *unix.SockaddrInet6:
		return uint16(name.Port), nil
	default:
		return 0, err
	}
}

type knocker struct {
	wire
	from netip.AddrPort
	// awaited holds each SYN by the number that will acknowledge it.
	awaited map[uint32]sentKnock
}

type sentKnock struct {
	*knock
	hops uint8
}

// round repeats the knocks that have no answer yet.
func (k knocker) round(knocks []*knock, hops uint8) error {
	unanswered := 0
	for _, next := range knocks {
		if next.answer != silence {
			continue
		}
		syn := segment{from: k.from, to: next.listen, seq: rand.Uint32(), flags: flagSYN}
		k.awaited[syn.seq+1] = sentKnock{next, hops}
		if err := k.send(next.frame(syn, next.backend.mac, hops)); err != nil {
			return err
		}
		unanswered++
	}
	if unanswered == 0 {
		return nil
	}
	return k.listen(knockWait, func(f frame) bool {
		if k.hear(f) {
			unanswered--
		}
		return unanswered > 0
	})
}

// hear reports whether a frame is the first answer to a knock.
func (k knocker) hear(f frame) bool {
	s := f.segment()
	sent, ok := k.awaited[s.ack]
	if !ok || s.from != sent.listen || s.to != k.from || s.flags&flagACK == 0 {
		return false
	}
	itself := sent.hops == 1 || slices.Equal(f.peer, sent.backend.mac)
	result := refused
	if s.flags&flagRST == 0 {
		result = accepted
		holder := f.peer
		if itself {
			holder = sent.backend.mac
		}
		// If this is lost, the backend gives up by itself.
		_ = k.send(sent.frame(segment{from: k.from, to: s.from, seq: s.ack, flags: flagRST}, holder, sent.hops))
	}
	if !itself || sent.answer != silence {
		return false
	}
	sent.answer = result
	return true
}
