package probe

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/descriptor/rawtcp"
	"github.com/lbd/lbd/internal/sockopt"
)

// IsLocal reports whether this node holds addr, and can use it now.
func IsLocal(addr netip.Addr) (bool, error) {
	routes, err := netlink.RouteGet(addr.AsSlice())
	for _, unroutable := range []error{unix.ENETUNREACH, unix.EHOSTUNREACH, unix.EACCES, unix.EINVAL} {
		if errors.Is(err, unroutable) {
			return false, nil
		}
	}
	return len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL, err
}

// connect begins a TCP connection. If speaksFirst is set, the handshake's last ACK waits for the first data, which saves a packet.
func connect(source Source, target netip.AddrPort, speaksFirst bool) (conn *tcpConn, _ error) {
	err := source.tryPorts(func(local netip.AddrPort) error {
		socket, err := rawtcp.NewSocket(target.Addr())
		if err != nil {
			return err
		}
		if local.IsValid() {
			err = sharePort(int(socket))
		} else {
			err = sockopt.QueueErrors(int(socket), target.Addr(), true) // The queue tells who sent an ICMP error.
		}
		if err == nil {
			err = socket.Dial(local, target, speaksFirst)
		}
		if err != nil {
			socket.Close(false)
			return err
		}
		conn = newTCPConn(socket, target)
		return nil
	})
	return conn, err
}

// awaitHandshake waits until the connection is open or has failed. reached is true if the target's own host accepted or refused
// the connection, and false after an ICMP error from a router or from this node's firewall. reached is worked out only for probes
// from the node's own address, and is always false if source.Addr is set.
func awaitHandshake(conn *tcpConn, source Source) (reached bool, err error) {
	interrupted := conn.raw.Write(func(fd uintptr) bool {
		err = unix.Send(int(fd), nil, unix.MSG_NOSIGNAL) // This sends nothing, and only returns the state of the handshake.
		return !errors.Is(err, unix.EAGAIN)
	})
	if err = cmp.Or(interrupted, err); err == nil && conn.local == conn.remote {
		err = syscall.ECONNREFUSED // The kernel has picked the target's own closed port, so the socket is connected to itself.
	}
	if source.Addr.IsValid() {
		return false, err
	}
	reached = err == nil || errors.Is(err, syscall.ECONNREFUSED)
	_ = conn.raw.Control(func(fd uintptr) { // The connection is open.
		if err == nil {
			_ = sockopt.QueueErrors(int(fd), conn.remote.Addr(), false) // With IP_RECVERR left on, one stray ICMP error would end the connection.
		} else if sender, ok := icmpSender(int(fd)); ok {
			reached = sender == conn.remote.Addr()
		}
	})
	return reached, err
}

// icmpSender returns who sent the oldest ICMP error in a socket's error queue.
func icmpSender(fd int) (netip.Addr, bool) {
	// The sender's socket address follows the error; see IP_RECVERR in ip(7).
	const (
		sockaddr = int(unsafe.Sizeof(unix.SockExtendedErr{}))
		ipv4     = sockaddr + int(unsafe.Offsetof(unix.RawSockaddrInet4{}.Addr))
		ipv6     = sockaddr + int(unsafe.Offsetof(unix.RawSockaddrInet6{}.Addr))
	)
	control := make([]byte, unix.CmsgSpace(sockaddr+unix.SizeofSockaddrInet6))
	_, n, _, _, err := unix.Recvmsg(fd, make([]byte, 1), control, unix.MSG_ERRQUEUE|unix.MSG_DONTWAIT)
	if err != nil || n == 0 {
		return netip.Addr{}, false
	}
	header, data, _, err := unix.ParseOneSocketControlMessage(control[:n])
	switch {
	case err != nil:
		return netip.Addr{}, false
	case header.Level == unix.SOL_IP:
		return netip.AddrFromSlice(data[ipv4 : ipv4+net.IPv4len])
	default:
		return netip.AddrFromSlice(data[ipv6 : ipv6+net.IPv6len])
	}
}
