package l4

import (
	"context"

	"github.com/lbd/lbd/internal/sleep"
)

// PauseAccepting holds off new TCP connections to proxy or divert, without refusing them. It returns
// once the handshakes under way have had time to end, or ctx has ended. The kernel forwards as before.
//
// Follow it with [Balancer.Shutdown], or else call resume. A client repeats its SYN after one
// second and then backs off, so a pause should be shorter than that. Do not pause during a handover.
func (b *Balancer) PauseAccepting(ctx context.Context) (resume func()) {
	var paused []func()
	b.mu.Lock()
	for _, s := range b.proxy.sockets {
		if resume := s.Pause(); resume != nil {
			paused = append(paused, resume)
		}
	}
	b.mu.Unlock()
	if len(paused) > 0 {
		_ = sleep.For(ctx, handshakeGrace) // The caller sees that ctx has ended.
	}
	return func() {
		for _, resume := range paused {
			resume()
		}
	}
}
