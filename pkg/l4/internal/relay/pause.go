package relay

import (
	"time"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/descriptor"
	"github.com/lbd/lbd/internal/descriptor/rawtcp"
	"github.com/lbd/lbd/internal/sockopt"
)

const (
	tcpFlagsOffset   = 13
	flagSYN, flagACK = 0x02, 0x10
)

// dropSYNs is a filter for a TCP socket, which sees each packet from its TCP header on. It lets the
// handshakes under way end, and is harmless on their connections, which inherit it.
var dropSYNs = []bpf.Instruction{
	bpf.LoadAbsolute{Off: tcpFlagsOffset, Size: 1},
	bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: flagSYN | flagACK},
	bpf.JumpIf{Cond: bpf.JumpEqual, Val: flagSYN, SkipFalse: 1},
	bpf.RetConstant{Val: 0},
	bpf.RetConstant{Val: 1<<32 - 1},
}

// Pause takes no new TCP connections until resume is called. Their SYNs are dropped, so the
// clients try again a second later, and have sent nothing if the socket has closed by then.
//
// Recent kernels allow that only with CAP_NET_ADMIN. Without it the connections wait in the
// socket's queue, where [Listener.Shutdown] resets them. For UDP, Pause returns nil.
func (l *Listener) Pause() (resume func()) {
	tcp, ok := l.socket.(*rawtcp.Listener)
	if !ok {
		return nil
	}
	if descriptor.With(tcp, func(fd int) error { return sockopt.AttachFilter(fd, dropSYNs) }) != nil {
		return l.stopAccepting(tcp)
	}
	return func() {
		// It fails only if the socket is closed.
		_ = descriptor.With(tcp, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0) })
	}
}

func (l *Listener) stopAccepting(tcp *rawtcp.Listener) (resume func()) {
	l.notAccepting.Store(true)
	_ = tcp.SetDeadline(time.Now()) // It fails only if the socket is closed.
	return func() {
		_ = tcp.SetDeadline(time.Time{})
		l.notAccepting.Store(false)
	}
}
