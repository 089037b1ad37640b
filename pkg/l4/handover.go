package l4

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/pkg/maps"
)

// The names of the files, which pass between releases. A socket has that of its listener.
const (
	lockName    = "lock"
	conduitName = "connections"
)

var errSuspended = errors.New("the balancer is being handed over")

func nameOf(l maps.Listener) string {
	if l.UDP {
		return "udp " + l.Address.String()
	}
	return "tcp " + l.Address.String()
}

func listenerNamed(name string) (maps.Listener, bool) {
	protocol, text, _ := strings.Cut(name, " ")
	address, err := netip.ParseAddrPort(text)
	return maps.Listener{Address: address, UDP: protocol == "udp"}, err == nil
}

// Files begins a handover. It returns copies of the lock on PinDir and of the
// listening sockets, for the [Options.Inherited] of a successor, which may be in
// another process. They must keep their names, and the caller must close them.
//
// The successor opens. This Balancer then suspends, and the successor resumes and
// applies. Last, this one leaves, shuts down and closes. Up to then it accepts every
// connection, and if the successor fails it resumes, once that has ended.
func (b *Balancer) Files() (files []*os.File, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.writable(); err != nil {
		return nil, err
	}
	b.migrate()
	b.toSuccessor.close()
	var theirs *os.File
	if b.toSuccessor, theirs, err = newConduit(); err != nil {
		return nil, err
	}
	files = []*os.File{theirs}
	add := func(name string, source syscall.Conn) {
		if err == nil {
			var f *os.File
			f, err = duplicate(name, source)
			files = append(files, f)
		}
	}
	for _, lock := range b.kernel.locks() {
		add(lockName, lock)
	}
	for listener, s := range b.proxy.sockets {
		add(nameOf(listener), s)
	}
	if err != nil {
		closeAll(files)
		return nil, fmt.Errorf("copy the sockets: %w", err)
	}
	return files, nil
}

// Suspend stops changing the maps, the interfaces and the node's addresses. Proxying
// goes on, and follows Apply, which cannot add a listen address meanwhile. Under
// HookUserspace, the addresses that it added lapse 10 s later unless a Balancer resumes.
func (b *Balancer) Suspend() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.writable() != nil {
		return
	}
	b.report("return to hashing", b.aim(""))
	b.report("renew addresses", b.addresses.renewNow())
	b.syncing.stop()
	b.setSuspended(true)
}

// Resume makes this the Balancer that writes. It reads the maps afresh, and puts
// its own programs and the last Apply back in force. No other may write meanwhile.
func (b *Balancer) Resume() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.closed:
		return errClosed
	case b.proxy.retired:
		return errors.New("the balancer has left, or is shutting down")
	}
	b.toSuccessor.close()
	b.toSuccessor = nil
	if !b.suspended {
		return nil
	}
	if err := b.kernel.reread(b.addresses); err != nil {
		return err
	}
	b.setSuspended(false)
	if !b.applied {
		// Before the first Apply swaps the steering in, or that would find no socket.
		return errors.Join(b.proxy.steerInherited(), b.resumeSync())
	}
	return errors.Join(b.reinstate(), b.resumeSync())
}

// reinstate undoes whatever a successor did. Each step is worth taking without the others.
func (b *Balancer) reinstate() error {
	network, err := readNetwork()
	if err == nil {
		b.network = network
	}
	_, claimErr := b.addresses.claim(b.network, addressesOf(b.frontends))
	_, attachErr := b.kernel.attach(b.network, b.frontends)
	err = errors.Join(err, claimErr, attachErr, b.addresses.renewNow(), b.kernel.program(b.network, b.frontends), b.proxy.steer(b.frontends))
	if attachErr == nil {
		err = errors.Join(err, b.kernel.detachUnwanted())
	}
	for _, s := range b.proxy.sockets {
		s.picker.recount()
	}
	b.addresses.announce()
	return err
}

// Leave ends a handover: this Balancer stops accepting and gives up its share of the
// lock, and the successor accepts. Proxied TCP connections move to the successor,
// unless they are diverted or half closed. [Balancer.Shutdown] waits for the rest.
func (b *Balancer) Leave() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed || b.proxy.retired || !b.suspended || b.toSuccessor == nil {
		return errors.New("no handover is under way; call Files and Suspend first")
	}
	b.proxy.retired = true
	closeAll(b.kernel.locks())
	// This goes ahead of any connection. It fails only if the successor has died.
	err := b.toSuccessor.announce()
	for listener, s := range b.proxy.sockets {
		s.Leave(b.toSuccessor.moverFor(listener))
	}
	return err
}

// writable says why the kernel may not be changed. The caller holds mu.
func (b *Balancer) writable() error {
	switch {
	case b.closed:
		return errClosed
	case b.suspended:
		return errSuspended
	}
	return nil
}

func (b *Balancer) setSuspended(suspended bool) {
	b.suspended = suspended
	if k := b.kernel; k != nil {
		k.counting.Lock()
		defer k.counting.Unlock()
		k.muted = suspended
	}
}

// inheritance is this Balancer's own copy of [Options.Inherited].
type inheritance struct {
	locks   []*os.File
	sockets map[string]*os.File
	conduit *conduit
}

// inherit returns the zero value for no files.
func inherit(files []*os.File) (in inheritance, err error) {
	for _, f := range files {
		own, err := duplicate(f.Name(), f)
		if err == nil {
			err = in.add(own)
		}
		if err != nil {
			in.close()
			return inheritance{}, fmt.Errorf("inherit %s: %w", f.Name(), err)
		}
	}
	if len(files) > 0 && in.conduit == nil {
		in.close()
		return inheritance{}, errors.New("the inherited files are not those of Balancer.Files")
	}
	return in, nil
}

func (in *inheritance) add(f *os.File) (err error) {
	switch {
	case f.Name() == lockName:
		in.locks = append(in.locks, f)
	case f.Name() == conduitName:
		in.conduit, err = openConduit(f)
	case in.sockets == nil:
		in.sockets = map[string]*os.File{f.Name(): f}
	default:
		in.sockets[f.Name()] = f
	}
	return err
}

func (in inheritance) close() {
	closeAll(in.locks)
	for _, f := range in.sockets {
		_ = f.Close()
	}
	in.conduit.close()
}

// succeed opens the gate when the predecessor leaves or dies, and takes on the
// connections that it sends.
func (b *Balancer) succeed(from *conduit, gate chan<- struct{}) {
	defer from.close()
	from.awaitAnnouncement()
	b.mu.Lock()
	unwanted := b.closed || b.proxy.retired && !b.suspended
	b.mu.Unlock()
	if unwanted {
		return
	}
	close(gate)
	b.ifApplied(b.migrate)
	for c, err := range from.connections() {
		if err != nil {
			b.report("take over a connection", err)
			continue
		}
		b.mu.Lock()
		if reason := b.proxy.carryOn(c); reason != "" {
			b.resets[reason]++
		}
		b.mu.Unlock()
	}
}

// duplicate never changes whether the descriptor blocks, which all its copies share.
func duplicate(name string, source syscall.Conn) (*os.File, error) {
	raw, err := source.SyscallConn()
	if err != nil {
		return nil, err
	}
	var copied int
	var copyErr error
	err = raw.Control(func(fd uintptr) { copied, copyErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(err, copyErr); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(copied), name), nil
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close() // nothing was written through it
	}
}
