package rawtcp

import (
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Socket is the descriptor of a non-blocking TCP socket that its owner polls. Its methods use raw system calls, since they never wait.
type Socket int

// Err returns and clears the socket's pending error, such as that of a failed connection attempt.
func (s Socket) Err() error {
	errno, err := unix.GetsockoptInt(int(s), unix.SOL_SOCKET, unix.SO_ERROR)
	if errno != 0 {
		return unix.Errno(errno)
	}
	return err
}

// LocalAddr returns the socket's own address.
func (s Socket) LocalAddr() netip.AddrPort {
	var local endpoint
	local.setLocal(uintptr(s))
	return local.AddrPort()
}

// KeepAlive turns on the keep-alives that accepted sockets have.
func (s Socket) KeepAlive() {
	for _, o := range keepAlive {
		s.set(o)
	}
}

// NoDelay makes a socket from [Connect] send small writes and acknowledgements at once, including any that it has delayed. Call it
// before the second write, and before waiting for the rest of a reply, which a peer that uses Nagle's algorithm holds back for an ACK.
func (s Socket) NoDelay() {
	s.set(noDelay)
	s.set(option{unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1})
}

func (s Socket) set(o option) {
	value := int32(o.value) // The call cannot fail on an open socket.
	_, _, _ = syscall.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(s), uintptr(o.level), uintptr(o.name), uintptr(unsafe.Pointer(&value)), unsafe.Sizeof(value), 0)
}

// Receive reads into p, which must not be empty. It returns 0 and no error at EOF.
func (s Socket) Receive(p []byte) (int, error) { return s.receive(p, 0) }

// Peek is like [Socket.Receive], but leaves the input in the socket. Closing a socket with unread input sends a reset.
func (s Socket) Peek(p []byte) (int, error) { return s.receive(p, unix.MSG_PEEK) }

func (s Socket) receive(p []byte, flags uintptr) (int, error) {
	return result(syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(s), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), flags|unix.MSG_DONTWAIT, 0, 0))
}

// Send writes as much of p as fits. Set last if a FIN will follow at once, so that the payload and the FIN can share a packet.
// Even if p is empty, Send returns EAGAIN while the connection is being opened, and the error if that has failed.
func (s Socket) Send(p []byte, last bool) (int, error) {
	flags := uintptr(unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL)
	if last {
		flags |= unix.MSG_MORE
	}
	return result(syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(s), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), flags, 0, 0))
}

// Splice moves up to n bytes between a socket and a pipe, in either direction, without copying them.
func Splice(from, to, n int) (int, error) {
	return result(syscall.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(n), unix.SPLICE_F_NONBLOCK))
}

// CloseWrite sends a FIN.
func (s Socket) CloseWrite() error {
	_, err := result(syscall.RawSyscall(unix.SYS_SHUTDOWN, uintptr(s), unix.SHUT_WR, 0))
	return err
}

// ResetOnClose makes the socket send a reset when it is closed, and not a FIN.
func (s Socket) ResetOnClose() {
	linger := unix.Linger{Onoff: 1} // The call cannot fail on an open socket.
	_, _, _ = syscall.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(s), unix.SOL_SOCKET, unix.SO_LINGER, uintptr(unsafe.Pointer(&linger)), unsafe.Sizeof(linger), 0)
}

// Close closes the socket, with a reset if abort is set. It cannot fail on an open socket.
func (s Socket) Close(abort bool) {
	if abort {
		s.ResetOnClose()
	}
	_, _, _ = syscall.RawSyscall(unix.SYS_CLOSE, uintptr(s), 0, 0)
}

func result(n, _ uintptr, errno syscall.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
