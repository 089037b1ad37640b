package socket

import (
	"errors"
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/pkg/l7/internal/loop"
)

const (
	// maxEvents is the most events that one epoll_wait returns.
	maxEvents = 256
	// maxBytesInTurn is the most that is read from all sockets in one turn of the event loop. The output that this input
	// causes is written before more is read.
	maxBytesInTurn = 256 << 10
)

// Poller serves the connections of one loop, with one goroutine for all TCP sockets. Only Close
// may be called without the loop's lock.
type Poller struct {
	loop *loop.Loop

	// epoll is nil until Open. fd is its descriptor.
	epoll   *os.File
	fd      int
	started bool
	closed  bool
	// sockets is indexed by slot, with nil in free slots.
	sockets []*tcpSocket
	// free holds the free slots.
	free []int32
	// serial is the number given to the newest socket. Each epoll event carries its socket's number, so that an event for a
	// closed socket is not delivered to a new socket in the same slot.
	serial int32

	input, plaintext []byte
	arrivals         []arrival
	// unflushed holds the connections that have output from this turn.
	unflushed []*Conn
	flushAll  func()
	batch     batch
}

// NewPoller returns a Poller with no connections.
func NewPoller(l *loop.Loop) *Poller {
	p := &Poller{loop: l}
	p.flushAll = p.flush
	return p
}

// Loop returns the loop that the poller runs on.
func (p *Poller) Loop() *loop.Loop { return p.loop }

// Close closes the remaining sockets, and refuses new ones.
func (p *Poller) Close() {
	var epoll *os.File
	p.loop.Do(func() {
		if !p.closed {
			p.loop.Go(p.batch.kernel.Close) // It is slow. No write can follow, since every socket closes in this turn.
		}
		epoll, p.epoll, p.closed = p.epoll, nil, true
		for _, s := range p.sockets {
			if s != nil {
				s.conn.fail(net.ErrClosed)
			}
		}
	})
	if epoll != nil {
		_ = epoll.Close() // It fails only if closed already.
	}
}

// Open creates the epoll instance, unless it exists. Call it early: otherwise the instance is created for the first socket,
// and by then the process may have run out of descriptors.
func (p *Poller) Open() error {
	if p.closed {
		return net.ErrClosed
	}
	if p.epoll != nil {
		return nil
	}
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return errors.Join(os.NewSyscallError("fcntl", err), unix.Close(fd))
	}
	p.fd, p.epoll = fd, os.NewFile(uintptr(fd), "epoll")
	return nil
}

// start starts the polling goroutine, unless it is running. The runtime's own poller watches the epoll
// instance, so the goroutine is scheduled like any other, and no thread blocks in the kernel for it.
func (p *Poller) start() error {
	if err := p.Open(); err != nil || p.started {
		return err
	}
	p.started = true
	raw, _ := p.epoll.SyscallConn() // It fails only for a nil file.
	p.loop.Go(func() {
		ready := make([]unix.EpollEvent, maxEvents)
		_ = raw.Read(func(fd uintptr) (done bool) { // It ends when the file closes.
			for full := true; full; {
				full = p.poll(fd, ready) == len(ready)
			}
			return false
		})
	})
	return nil
}

// poll serves the sockets that are ready, and returns their number.
func (p *Poller) poll(fd uintptr, ready []unix.EpollEvent) int {
	n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, fd, uintptr(unsafe.Pointer(&ready[0])), uintptr(len(ready)), 0, 0, 0)
	if errno != 0 {
		return 0 // With a zero timeout the call cannot even fail with EINTR.
	}
	for rest := ready[:n]; len(rest) > 0; {
		rest = p.serve(rest)
	}
	return int(n)
}

// serve handles events in one turn of the event loop. It stops when the shared input buffer is full, and returns the events
// that are left. It reads all the sockets, then handles their input, and then writes. Alternating between the kernel and the
// proxy for each socket would thrash the CPU's caches.
func (p *Poller) serve(ready []unix.EpollEvent) (rest []unix.EpollEvent) {
	p.loop.Lock()
	defer p.loop.Unlock()
	for buf := p.inputBuffer(); len(ready) > 0 && len(buf) >= maxRead; ready = ready[1:] {
		s := p.sockets[ready[0].Fd]
		if s == nil || s.serial != ready[0].Pad {
			continue
		}
		next := arrival{conn: s.conn, events: eventsOf(ready[0].Events)}
		s.conn.ready |= next.events
		if s.conn.wantsInput() {
			next.reading = s.conn.fetch(buf)
			buf = buf[len(next.data):]
		}
		p.arrivals = append(p.arrivals, next)
	}
	for _, a := range p.arrivals {
		if len(a.data) > 0 || a.err != nil {
			a.conn.deliver(a.reading)
		}
	}
	for _, a := range p.arrivals {
		a.conn.handle(a.events &^ readable)
	}
	clear(p.arrivals)
	p.arrivals = p.arrivals[:0]
	return ready
}

// arrival holds one socket's events and input during a turn.
type arrival struct {
	conn   *Conn
	events events
	reading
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

// inputBuffer returns the buffer that all reads share.
func (p *Poller) inputBuffer() []byte {
	if p.input == nil {
		p.input = make([]byte, maxBytesInTurn)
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
	for done := 0; done < len(p.unflushed); { // A flush may append to the slice.
		due := p.unflushed[done:]
		for _, c := range due {
			c.noteUsual()
			p.batch.add(c)
		}
		p.batch.send()
		for _, c := range due {
			c.flush()
		}
		done += len(due)
	}
	clear(p.unflushed)
	p.unflushed = p.unflushed[:0]
}
