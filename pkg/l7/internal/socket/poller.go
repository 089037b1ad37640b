package socket

import (
	"errors"
	"net"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/pkg/l7/internal/loop"
)

const (
	// maxEvents is how many sockets one look at the kernel may find ready.
	maxEvents = 256
	// maxBytesInTurn is how much is read before the output that it causes is sent.
	maxBytesInTurn = 256 << 10
)

// Poller serves the connections of one loop, with one goroutine for all TCP sockets. Only Close
// may be called without the loop's lock.
type Poller struct {
	loop *loop.Loop

	// epoll is nil until the first socket comes. fd is its descriptor.
	epoll   *os.File
	fd      int
	stopped chan struct{}
	closed  bool
	// sockets goes by descriptor. serial numbers them, since an event may outlive its descriptor.
	sockets map[int32]*tcpSocket
	serial  int32

	input, plaintext []byte
	bytesInTurn      int
	// unflushed holds the connections that have output from this turn.
	unflushed []*Conn
	flushAll  func()
}

// NewPoller returns one with no connections.
func NewPoller(l *loop.Loop) *Poller {
	p := &Poller{loop: l, sockets: map[int32]*tcpSocket{}}
	p.flushAll = p.flush
	return p
}

// Loop returns the one that it runs on.
func (p *Poller) Loop() *loop.Loop { return p.loop }

// Close ends the sockets that are left, and refuses later ones.
func (p *Poller) Close() {
	var epoll *os.File
	p.loop.Do(func() {
		epoll, p.epoll, p.closed = p.epoll, nil, true
		for _, s := range p.sockets {
			s.conn.fail(net.ErrClosed)
		}
	})
	if epoll != nil {
		_ = epoll.Close() // It fails only if closed already.
		<-p.stopped
	}
}

// start makes an epoll instance that the runtime's own poller watches. The runtime thus runs this
// goroutine in turn with all others, and no thread waits in the kernel for it.
func (p *Poller) start() error {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return errors.Join(os.NewSyscallError("fcntl", err), unix.Close(fd))
	}
	p.fd, p.epoll, p.stopped = fd, os.NewFile(uintptr(fd), "epoll"), make(chan struct{})
	raw, _ := p.epoll.SyscallConn() // It fails only for a nil file.
	go func() {
		defer close(p.stopped)
		ready := make([]unix.EpollEvent, maxEvents)
		_ = raw.Read(func(fd uintptr) (done bool) { // It ends when the file closes.
			for p.poll(fd, ready) == len(ready) {
			}
			return false
		})
	}()
	return nil
}

// poll serves the sockets that are ready, and returns their number.
func (p *Poller) poll(fd uintptr, ready []unix.EpollEvent) int {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, fd, uintptr(unsafe.Pointer(&ready[0])), uintptr(len(ready)), 0, 0, 0)
	if errno != 0 {
		return 0 // With no wait, it cannot even be interrupted.
	}
	for rest := ready[:n]; len(rest) > 0; {
		p.loop.Lock()
		for p.bytesInTurn = 0; len(rest) > 0 && p.bytesInTurn < maxBytesInTurn; rest = rest[1:] {
			if s := p.sockets[rest[0].Fd]; s != nil && s.serial == rest[0].Pad {
				s.conn.handle(eventsOf(rest[0].Events))
			}
		}
		p.loop.Unlock()
	}
	return int(n)
}

func eventsOf(epoll uint32) (e events) {
	if epoll&unix.EPOLLIN != 0 {
		e |= readable
	}
	if epoll&unix.EPOLLOUT != 0 {
		e |= writable
	}
	if epoll&(unix.EPOLLRDHUP|unix.EPOLLHUP) != 0 {
		e |= readable | hungUp
	}
	if epoll&unix.EPOLLERR != 0 {
		e |= readable | writable | hungUp | broken
	}
	return e
}

// inputBuffer returns the one that every read goes to.
func (p *Poller) inputBuffer() []byte {
	if p.input == nil {
		p.input = make([]byte, maxRead)
	}
	return p.input
}

func (p *Poller) flushLater(c *Conn) {
	if len(p.unflushed) == 0 {
		p.loop.Later(p.flushAll)
	}
	p.unflushed = append(p.unflushed, c)
}

func (p *Poller) flush() {
	for i := 0; i < len(p.unflushed); i++ {
		p.unflushed[i].flush()
	}
	clear(p.unflushed)
	p.unflushed = p.unflushed[:0]
}
