package l4

import (
	"net/netip"

	"golang.org/x/time/rate"

	"github.com/lbd/lbd/pkg/l4/internal/wire"
)

// The limits on the proxy's ICMP errors are Linux's defaults for a host's own.
const (
	unreachablesPerSecond = 1000
	unreachablesBurst     = 50
)

// unreachable sends ICMP errors for the datagrams that the proxy cannot deliver.
type unreachable struct {
	limit *rate.Limiter
	// sender is the kernel's if shared is set. Under HookUserspace it is opened for the
	// first UDP listener, and stays nil without CAP_NET_RAW.
	sender *wire.Sender
	shared bool
}

func newUnreachable(k *kernel) *unreachable {
	u := &unreachable{limit: rate.NewLimiter(unreachablesPerSecond, unreachablesBurst)}
	if k != nil {
		u.sender, u.shared = k.sender, true
	}
	return u
}

// senderFor returns the [relay.Config.Unreachable] of a listen address, or nil if the
// process may not send ICMP errors.
func (u *unreachable) senderFor(listen netip.AddrPort) func(client, received netip.AddrPort, size int) {
	if u.sender == nil {
		var err error
		if u.sender, err = wire.NewSender(); err != nil {
			return nil
		}
	}
	sender := u.sender
	return func(client, received netip.AddrPort, size int) {
		if !listen.Addr().IsUnspecified() {
			received = listen // Under the kernel hooks the socket has another address.
		}
		if u.limit.Allow() {
			// The sender waits a moment if a queue is full, and an error may be lost.
			go func() { _ = sender.PortUnreachable(client, received, size) }()
		}
	}
}

// close closes a sender that senderFor opened. A later call of that opens another.
func (u *unreachable) close() {
	if u.sender != nil && !u.shared {
		_ = u.sender.Close() // Its sockets hold nothing that could be lost.
		u.sender = nil
	}
}
