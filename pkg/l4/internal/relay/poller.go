package relay

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// maxEvents is the most events that one epoll_wait returns.
	maxEvents = 256
	// interest is the edge-triggered event mask of every socket.
	interest = unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLPRI | unix.EPOLLET
)

// Pollers serves several listeners' TCP connections, with one goroutine for each processor. The goroutines
// run while any of the listeners is open. The zero value is ready to use.
type Pollers struct {
	pipes pipes
	count atomic.Uint32

	mu        sync.Mutex
	listeners int
	all       []*poller
}

// open registers a listener. The first listener starts the pollers.
func (ps *Pollers) open() error {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for ps.listeners == 0 && len(ps.all) < runtime.GOMAXPROCS(0) {
		p, err := newPoller()
		if err != nil {
			ps.stop()
			return err
		}
		ps.all = append(ps.all, p)
	}
	ps.listeners++
	return nil
}

// close undoes open, once the listener's connections have ended.
func (ps *Pollers) close() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.listeners--; ps.listeners == 0 {
		ps.stop()
	}
}

func (ps *Pollers) stop() {
	for _, p := range ps.all {
		_ = p.epoll.Close() // It fails only if closed already.
	}
	for _, p := range ps.all {
		p.running.Wait()
	}
	ps.all = nil
	ps.pipes.closeSpares()
}

// next returns the poller for a new connection of an open listener.
func (ps *Pollers) next() *poller { return ps.all[ps.count.Add(1)%uint32(len(ps.all))] }

// poller is an epoll instance, and the goroutine that handles its events. Go's own poller does not say which events have occurred, so
// with it each read would need a second read to learn that no more input is waiting.
type poller struct {
	epoll   *os.File
	fd      int
	running sync.WaitGroup
	turn    turn

	mu sync.Mutex
	// peers holds the watched sockets by their slot, and free lists the slots that are nil.
	peers []*peer
	free  []int32
	// watches counts the calls of watch. It may wrap.
	watches int32
}

// watchID names a socket in its events. An event may outlive its socket, and serial then tells it from the slot's next one.
type watchID struct{ slot, serial int32 }

func newPoller() (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(os.NewSyscallError("fcntl", err), unix.Close(fd))
	}
	p := &poller{epoll: os.NewFile(uintptr(fd), "epoll"), fd: fd}
	p.running.Go(p.run)
	return p, nil
}

// run handles events until the epoll instance is closed. It waits in the runtime's poller, so no thread blocks for it.
func (p *poller) run() {
	defer p.turn.batch.Close()
	raw, _ := p.epoll.SyscallConn() // It fails only for a nil file.
	events := make([]unix.EpollEvent, maxEvents)
	_ = raw.Read(func(fd uintptr) (done bool) {
		for full := true; full; {
			full = p.poll(fd, events) == len(events)
		}
		return false
	})
}

// poll handles the events that have occurred, and returns their number.
func (p *poller) poll(fd uintptr, events []unix.EpollEvent) int {
	n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, fd, uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	if errno != 0 {
		return 0 // With a zero timeout the call cannot even fail with EINTR.
	}
	for _, event := range events[:n] {
		id := watchID{slot: event.Fd, serial: event.Pad}
		if owner, ready := p.lookUp(id.slot); ready != nil {
			p.turn.handle(owner, ready, id, event.Events)
		}
	}
	p.turn.finish()
	return int(n)
}

// lookUp returns the socket in a slot, if any, and its pair. The pair must be read under mu, because a new dial
// overwrites the whole peer once its socket has been forgotten.
func (p *poller) lookUp(slot int32) (*pair, *peer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.peers[slot]; s != nil {
		return s.pair, s
	}
	return nil, nil
}

// watch starts to report a socket's events, beginning with its present state. Even if it fails, forget must follow. The caller
// of watch, rearm, forget and unwatch holds s.pair.mu.
func (p *poller) watch(s *peer) error {
	p.mu.Lock()
	if len(p.free) == 0 {
		p.free, p.peers = append(p.free, int32(len(p.peers))), append(p.peers, nil)
	}
	p.watches++
	last := len(p.free) - 1
	s.id, s.watched, p.free = watchID{slot: p.free[last], serial: p.watches}, true, p.free[:last]
	p.peers[s.id.slot] = s
	p.mu.Unlock()
	return p.control(unix.EPOLL_CTL_ADD, s)
}

// rearm makes epoll report a socket's state again, behind the events that are already waiting.
func (p *poller) rearm(s *peer) { _ = p.control(unix.EPOLL_CTL_MOD, s) } // It fails only for a socket that is not watched.

// forget ignores the events of a socket that is about to close. Closing removes it from the epoll instance.
func (p *poller) forget(s *peer) {
	if s.watched {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.peers[s.id.slot], p.free, s.watched = nil, append(p.free, s.id.slot), false
	}
}

// unwatch is forget for a socket that stays open under another owner.
func (p *poller) unwatch(s *peer) {
	_ = p.control(unix.EPOLL_CTL_DEL, s) // It fails only for a socket that is not watched.
	p.forget(s)
}

func (p *poller) control(operation int, s *peer) error {
	event := unix.EpollEvent{Events: interest, Fd: s.id.slot, Pad: s.id.serial}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.fd, operation, int(s.Socket), &event))
}
