// Package vip puts virtual addresses on the node and tells its neighbours. It
// keeps no record of which addresses it added. Each call works in the calling
// thread's network namespace, and links are named by their index.
package vip

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/netdev"
)

// loopback is the index of lo in every network namespace.
const loopback = 1

// Address is one of the node's addresses.
type Address struct {
	Addr netip.Addr
	Link int
	// Lifetime is the time until the kernel removes the address. It is zero for a permanent address, and for an address
	// with a prefix shorter than /32 or /128, which [Add] cannot have created.
	Lifetime time.Duration
}

// List returns all of the node's addresses, whoever added them.
func List() ([]Address, error) {
	found, err := netdev.Dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	var addresses []Address
	for _, a := range found {
		if addr, ok := netip.AddrFromSlice(a.IP); ok {
			address := Address{Addr: addr, Link: a.LinkIndex}
			if ones, bits := a.Mask.Size(); ones == bits && a.Flags&unix.IFA_F_PERMANENT == 0 {
				address.Lifetime = time.Duration(max(a.ValidLft, 1)) * time.Second
			}
			addresses = append(addresses, address)
		}
	}
	return addresses, nil
}

// On returns the addresses of one link.
func On(link int) (map[netip.Addr]Address, error) {
	all, err := List()
	on := map[netip.Addr]Address{}
	for _, address := range all {
		if address.Link == link {
			on[address.Addr] = address
		}
	}
	return on, err
}

// Expire sets a lifetime on addr, if the link has addr as a permanent address.
func Expire(link int, addr netip.Addr, lifetime time.Duration) error {
	on, err := On(link)
	if held, ok := on[addr]; !ok || held.Lifetime > 0 {
		return err
	}
	return Add(link, addr, lifetime)
}

// Add puts addr on a link as a /32 or /128, or renews it. The kernel removes it
// after lifetime, rounded up to a second; zero means never.
//
// An IPv6 address is added as deprecated, so that the host does not send from
// it, and without duplicate detection, which is the job of [Probe].
func Add(link int, addr netip.Addr, lifetime time.Duration) error {
	seconds := uint32(math.MaxUint32) // The kernel's "for ever".
	if lifetime > 0 {
		seconds = uint32(min(math.Ceil(lifetime.Seconds()), math.MaxInt32))
	}
	a := hostAddress(link, addr)
	a.ValidLft = int(seconds)
	if addr.Is4() {
		a.PreferedLft = a.ValidLft
	} else {
		a.Flags = unix.IFA_F_NODAD
	}
	// Leave IFA_F_NOPREFIXROUTE off an address on lo that has a lifetime. Such an address is there for a routing daemon
	// to announce, and recent releases of FRR ignore an address with that flag.
	if addr.Is6() && (link != loopback || lifetime == 0) {
		a.Flags |= unix.IFA_F_NOPREFIXROUTE
	}
	if err := netlink.AddrReplace(nil, a); err != nil {
		return fmt.Errorf("add address %s to %s: %w%s", addr, LinkName(link), err, hint(err))
	}
	return nil
}

// Remove undoes [Add]. It is no error if the address or the link is gone.
func Remove(link int, addr netip.Addr) error {
	err := netlink.AddrDel(nil, hostAddress(link, addr))
	// ENXIO says that the link has no IPv6 at all.
	if err == nil || errors.Is(err, unix.EADDRNOTAVAIL) || errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENXIO) {
		return nil
	}
	return fmt.Errorf("remove address %s from %s: %w%s", addr, LinkName(link), err, hint(err))
}

// Permitted reports whether the caller has the privilege to add and remove addresses.
func Permitted() bool {
	const noLink = 0 // The kernel checks the privilege before it looks for the link.
	return !errors.Is(Remove(noLink, netip.IPv6Loopback()), unix.EPERM)
}

func hostAddress(link int, addr netip.Addr) *netlink.Addr {
	bits := addr.BitLen()
	return &netlink.Addr{LinkIndex: link, IPNet: &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(bits, bits)}}
}

// LinkName returns a link's name for use in messages.
func LinkName(link int) string {
	if l, err := netlink.LinkByIndex(link); err == nil {
		return l.Attrs().Name
	}
	return fmt.Sprintf("interface %d", link)
}

// hint returns advice to append to the message of err, or "" if it has none.
func hint(err error) string {
	switch {
	case errors.Is(err, unix.EPERM):
		return "; run as root or grant CAP_NET_ADMIN and CAP_NET_RAW"
	case errors.Is(err, unix.EACCES):
		return "; IPv6 may be off there, see the disable_ipv6 sysctl"
	case errors.Is(err, unix.ENETDOWN):
		return "; bring the interface up"
	}
	return ""
}
