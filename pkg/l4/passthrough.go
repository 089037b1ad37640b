package l4

import (
	"context"
	"time"

	"github.com/lbd/lbd/internal/sleep"
)

// handshakeGrace is how long a socket stays open after its last SYN, for the handshakes
// under way, which closing it would reset. It covers a round trip between continents.
const handshakeGrace = 250 * time.Millisecond

// beginPassthrough has the kernel forward the new connections of each service with
// [Divert.Passthrough], and returns once its socket may close without harm.
func (b *Balancer) beginPassthrough(ctx context.Context) {
	if b.unsteerPassthrough() {
		_ = sleep.For(ctx, handshakeGrace)
	}
}

// unsteerPassthrough reports whether it took any socket from the data path. During and
// after a handover it takes none, since another Balancer accepts on them.
func (b *Balancer) unsteerPassthrough() (took bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.writable() != nil || b.proxy.retired {
		return false
	}
	b.proxy.retired = true // Otherwise an Apply could steer to the sockets again.
	for _, f := range b.frontends {
		if divert := f.service.Divert; divert != nil && divert.Passthrough {
			b.report("begin to pass connections through", b.forwarder.unsteer(f.Listener))
			took = true
		}
	}
	return took
}
