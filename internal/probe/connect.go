package probe

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/descriptor/rawtcp"
	"github.com/lbd/lbd/internal/model"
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

// connect begins the TCP connection. If the probe will send data, the handshake's last ACK waits for that, which saves a packet.
func (a *attempt) connect() error {
	return a.source.tryPorts(func(local netip.AddrPort) (err error) {
		if a.socket, err = rawtcp.NewSocket(a.target.Addr()); err != nil {
			return err
		}
		if local.IsValid() {
			err = sharePort(int(a.socket))
		} else {
			err = sockopt.QueueErrors(int(a.socket), a.target.Addr(), true) // The queue tells who sent an ICMP error.
		}
		if !a.plain() {
			a.socket.NoDelay() // The probe may write more than once.
		}
		if err == nil {
			err = a.socket.Dial(local, a.target, a.health.Type != model.ProbeTCP)
		}
		if err != nil {
			a.socket.Close(false)
		}
		return err
	})
}

// checkHandshake returns nil if the connection has opened, EAGAIN while it is being opened, and otherwise why it has failed. It
// finds that out by sending the request, which may be empty.
func (a *attempt) checkHandshake(request []byte) (err error) {
	if a.sent, err = a.socket.Send(request, false); errors.Is(err, unix.EAGAIN) {
		return err
	}
	if a.health.Type == model.ProbeTCP && (errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EPIPE)) {
		err = nil // The backend reset the connection after the handshake. A reset before that gives ECONNREFUSED.
	}
	return a.endHandshake(err)
}

// awaitHandshake waits until the connection is open or has failed.
func (a *attempt) awaitHandshake(conn *tcpConn) (err error) {
	if a.connected {
		return nil
	}
	interrupted := conn.raw.Write(func(uintptr) bool {
		err = a.checkHandshake(nil)
		return !errors.Is(err, unix.EAGAIN)
	})
	if interrupted != nil {
		return a.endHandshake(interrupted)
	}
	return err
}

// endHandshake takes the result of the handshake, sets connected and reached, and returns the probe's error, if any.
func (a *attempt) endHandshake(err error) error {
	if err == nil && a.socket.LocalAddr() == a.target {
		err = syscall.ECONNREFUSED // The kernel has picked the target's own closed port, so the socket is connected to itself.
	}
	a.connected = err == nil
	if a.source.Addr.IsValid() {
		return err
	}
	a.reached = err == nil || errors.Is(err, syscall.ECONNREFUSED)
	if err == nil {
		_ = sockopt.QueueErrors(int(a.socket), a.target.Addr(), false) // With IP_RECVERR left on, one stray ICMP error would end the connection.
	} else if sender, ok := icmpSender(int(a.socket)); ok {
		a.reached = sender == a.target.Addr()
	}
	return err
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
