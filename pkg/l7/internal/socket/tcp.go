package socket

import (
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/descriptor/rawtcp"
)

// tcpSocket is a transport that the poller watches.
type tcpSocket struct {
	conn *Conn
	fd   int
	// slot is the socket's index in Poller.sockets, and serial distinguishes it from earlier sockets in that slot.
	slot, serial int32
	// interest is the epoll event mask. EPOLLOUT is added only after a short write, which saves most sockets an event.
	interest uint32
}

// register adds the socket fd to the poller. If that fails, it closes fd.
func (p *Poller) register(c *Conn, fd int) (transport, error) {
	p.serial++
	s := &tcpSocket{conn: c, fd: fd, slot: int32(len(p.sockets)), serial: p.serial, interest: unix.EPOLLIN | unix.EPOLLRDHUP | unix.EPOLLET}
	if last := len(p.free) - 1; last >= 0 {
		s.slot, p.free = p.free[last], p.free[:last]
		p.sockets[s.slot] = s
	} else {
		p.sockets = append(p.sockets, s)
	}
	err := p.start()
	if err == nil {
		err = s.watch(unix.EPOLL_CTL_ADD)
	}
	if err != nil {
		s.close(false)
		return nil, err
	}
	return s, nil
}

// watch adds or modifies the socket's edge-triggered epoll registration. If the socket is ready, that causes an event at once.
func (s *tcpSocket) watch(operation int) error {
	event := unix.EpollEvent{Events: s.interest, Fd: s.slot, Pad: s.serial}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(s.conn.poller.fd, operation, s.fd, &event))
}

func (s *tcpSocket) rearm() { _ = s.watch(unix.EPOLL_CTL_MOD) } // It fails only for a socket that is not watched.

func (s *tcpSocket) read(p []byte) (int, error) {
	n, err := rawtcp.Socket(s.fd).Receive(p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (s *tcpSocket) write(p []byte, last bool) (int, error) {
	n, err := rawtcp.Socket(s.fd).Send(p, last)
	if n < len(p) && s.interest&unix.EPOLLOUT == 0 {
		s.interest |= unix.EPOLLOUT
		s.rearm()
	}
	return n, err
}

func (s *tcpSocket) unacknowledged() int {
	n, _ := unix.IoctlGetUint32(s.fd, unix.SIOCOUTQ) // It fails only for a listening socket.
	return int(n)
}

// busy is false, since the kernel goes on sending after a close.
func (s *tcpSocket) busy() bool { return false }

// closeWrite and close ignore errors, which only mean that the peer has gone.

func (s *tcpSocket) closeWrite() { _ = rawtcp.Socket(s.fd).CloseWrite() }

func (s *tcpSocket) close(reset bool) {
	p := s.conn.poller
	p.sockets[s.slot], p.free = nil, append(p.free, s.slot)
	rawtcp.Socket(s.fd).Close(reset)
}
