package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// tcpSocket is a transport that the poller watches. Its reads and writes bypass the scheduler,
// since they never wait.
type tcpSocket struct {
	conn       *Conn
	fd, serial int32
}

// register moves a socket from the runtime's poller to p, and closes tcp either way.
func (p *Poller) register(c *Conn, tcp *net.TCPConn) (transport, error) {
	defer tcp.Close()
	if p.closed {
		return nil, net.ErrClosed
	}
	if p.epoll == nil {
		if err := p.start(); err != nil {
			return nil, err
		}
	}
	fd, err := duplicate(tcp)
	if err != nil {
		return nil, err
	}
	p.serial++
	s := &tcpSocket{conn: c, fd: int32(fd), serial: p.serial}
	if err := s.watch(unix.EPOLL_CTL_ADD); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	p.sockets[s.fd] = s
	return s, nil
}

func duplicate(tcp *net.TCPConn) (fd int, err error) {
	raw, err := tcp.SyscallConn()
	if err != nil {
		return 0, err
	}
	closed := raw.Control(func(original uintptr) { fd, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, errors.Join(closed, os.NewSyscallError("dup", err))
}

// watch asks for an event at each change, and for one now if the socket is ready.
func (s *tcpSocket) watch(operation int) error {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLET, Fd: s.fd, Pad: s.serial}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(s.conn.poller.fd, operation, int(s.fd), &event))
}

func (s *tcpSocket) rearm() { _ = s.watch(unix.EPOLL_CTL_MOD) } // It fails only for a socket that is not watched.

func (s *tcpSocket) read(p []byte) (int, error) {
	n, err := s.transfer(unix.SYS_RECVFROM, p, 0)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (s *tcpSocket) write(p []byte, last bool) (int, error) {
	if last {
		return s.transfer(unix.SYS_SENDTO, p, unix.MSG_NOSIGNAL|unix.MSG_MORE) // The FIN then needs no packet of its own.
	}
	return s.transfer(unix.SYS_SENDTO, p, unix.MSG_NOSIGNAL)
}

func (s *tcpSocket) transfer(call uintptr, p []byte, flags uintptr) (int, error) {
	n, _, errno := unix.RawSyscall6(call, uintptr(s.fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), flags|unix.MSG_DONTWAIT, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

func (s *tcpSocket) unacknowledged() int {
	n, _ := unix.IoctlGetUint32(int(s.fd), unix.SIOCOUTQ) // It fails only for a listening socket.
	return int(n)
}

// busy is false, since the kernel goes on sending after a close.
func (s *tcpSocket) busy() bool { return false }

// These fail only if the peer has gone, which leaves nothing to do.

func (s *tcpSocket) closeWrite() { _ = unix.Shutdown(int(s.fd), unix.SHUT_WR) }

func (s *tcpSocket) close(reset bool) {
	if reset {
		_ = unix.SetsockoptLinger(int(s.fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	}
	delete(s.conn.poller.sockets, s.fd)
	_ = unix.Close(int(s.fd))
}
