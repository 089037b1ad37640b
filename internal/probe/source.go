package probe

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

var errNoPort = errors.New("no port is free on the service's source")

// Source is the local address that a probe is sent from. The zero value lets the kernel choose.
type Source struct {
	Addr netip.Addr
	// Ports holds the local ports to choose from. No NAT flow to the backend uses them.
	Ports []uint16
}

// tryPorts calls dial with the source's ports in order from a random one, until one is free. For the zero Source it
// calls dial once, with the zero address.
func (s Source) tryPorts(dial func(local netip.AddrPort) error) error {
	if !s.Addr.IsValid() {
		return dial(netip.AddrPort{})
	}
	first := rand.IntN(max(len(s.Ports), 1))
	for i := range s.Ports {
		err := dial(netip.AddrPortFrom(s.Addr, s.Ports[(first+i)%len(s.Ports)]))
		if taken := errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, syscall.EADDRNOTAVAIL); !taken || s.gone() {
			return err
		}
	}
	return errNoPort
}

// sharePort lets probes of different backends bind the same local port, since [Source.Ports] holds only a few.
func sharePort(fd int) error {
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
}

// gone reports whether the source address is no longer on this node, as after keepalived has moved it. A failed probe
// from that address then says nothing about the backend.
func (s Source) gone() bool {
	if !s.Addr.IsValid() {
		return false
	}
	held, err := IsLocal(s.Addr)
	return err == nil && !held
}
