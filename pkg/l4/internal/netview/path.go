package netview

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Path is the result of a route lookup: how the kernel would send a packet.
type Path struct {
	// Local says that the destination is this node.
	Local bool
	Link  int
	// Gateway is zero if the destination is on the link. An IPv4 destination may have an IPv6 gateway.
	Gateway netip.Addr
	// Source is the source address given to the lookup, or else the one that the kernel chose.
	Source netip.Addr
	// MTU is the route's MTU, or zero if the link's MTU applies.
	MTU int
}

// RouteTo asks the kernel for its path to dst, policy rules included. The source may be zero. An IPv4 source
// that the node does not hold yet is treated as zero, because the kernel rejects lookups from a foreign address.
func RouteTo(dst, src netip.Addr) (Path, error) {
	path, err := lookUp(dst, src)
	if err != nil && src.Is4() && !isLocal(src) {
		path, err = lookUp(dst, netip.Addr{})
	}
	if err != nil {
		return Path{}, fmt.Errorf("find a route to %s: %w", dst, err)
	}
	if src.IsValid() {
		path.Source = src
	}
	return path, nil
}

// IsBroadcast reports whether addr is the broadcast address of a network on a link.
func IsBroadcast(addr netip.Addr) bool {
	routes, err := netlink.RouteGet(addr.AsSlice())
	return err == nil && len(routes) > 0 && routes[0].Type == unix.RTN_BROADCAST
}

func isLocal(addr netip.Addr) bool {
	path, err := lookUp(addr, netip.Addr{})
	return err == nil && path.Local
}

func lookUp(dst, src netip.Addr) (Path, error) {
	if !dst.IsValid() || src.IsValid() && src.Is4() != dst.Is4() {
		return Path{}, fmt.Errorf("source %s is not of its family", src)
	}
	routes, err := netlink.RouteGetWithOptions(dst.AsSlice(), &netlink.RouteGetOptions{SrcAddr: src.AsSlice()})
	if err != nil {
		return Path{}, err
	}
	if len(routes) == 0 {
		return Path{}, unix.ENETUNREACH
	}
	r := routes[0]
	if r.Type != unix.RTN_UNICAST && r.Type != unix.RTN_LOCAL {
		return Path{}, errors.New("it is not a unicast address")
	}
	path := Path{Local: r.Type == unix.RTN_LOCAL, Link: r.LinkIndex, Gateway: toAddr(r.Gw), Source: toAddr(r.Src), MTU: r.MTU}
	if via, ok := r.Via.(*netlink.Via); ok {
		path.Gateway = toAddr(via.Addr)
	}
	return path, nil
}

// toAddr converts an address as the kernel sent it. Nil gives the zero Addr.
func toAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr
}
