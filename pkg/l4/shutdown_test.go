package l4_test

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

// beginShutdown returns once the proxy takes no more connections.
func (r *rig) beginShutdown(ctx context.Context, t *testing.T, s l4.Service) <-chan error {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- r.Shutdown(ctx) }()
	for _, to := range s.Listen {
		eventually.True(t, patience, "new connections are refused", func() bool {
			c, err := r.node.tryDial(l4.TCP, to, patience)
			if err == nil {
				c.Close()
			}
			return errors.Is(err, syscall.ECONNREFUSED)
		})
	}
	return done
}

func expectWaiting(t *testing.T, done <-chan error) {
	t.Helper()
	select {
	case err := <-done:
		t.Fatalf("Shutdown returned %v with a connection open", err)
	case <-time.After(50 * time.Millisecond):
	}
}

func TestShutdownWaitsForItsOwnConnections(t *testing.T) {
	eachHook(t, []l4.Hook{l4.HookTC, l4.HookUserspace}, func(t *testing.T, r *rig) {
		r.holdVIPs(t)
		s := service(l4.NAT, r.two)
		r.apply(t, s)
		doomed := r.node.reach(t, "two", l4.TCP, s.Listen[0])
		s = service(l4.NAT, r.one, r.two)
		change(s, r.two, drain)
		s.Divert = r.divert(100, r.far)
		r.apply(t, s)
		proxied, diverted := r.node.reach(t, "one", l4.TCP, s.Listen[1]), r.far.reach(t, "diverted", l4.TCP, s.Listen[0])
		var forwarded []*conn
		if r.opts.Hook != l4.HookUserspace {
			forwarded = append(forwarded, r.client.reach(t, "one", l4.TCP, s.Listen[0]))
		}

		done := r.beginShutdown(t.Context(), t, s)
		// Backends can still come, and still go down.
		change(s, r.two, func(b *l4.Backend) { b.Reset = l4.ResetDown })
		s.Backends = append(s.Backends, l4.Backend{Address: r.three.at(ipv4, port)})
		r.apply(t, s)
		r.expectReset(t, doomed)

		for _, c := range []*conn{proxied, diverted} {
			expectWaiting(t, done)
			expectAlive(t, c)
			must(t, c.Close())
			must(t, r.ending(t, c))
		}
		must(t, <-done)
		must(t, r.Close())
		expectAlive(t, forwarded...)

		expectError(t, r.Apply(nil), "closed")
		_, err := r.Stats()
		expectError(t, err, "closed")
	})
}

func TestShutdownResetsWhatIsLeftAtTheDeadline(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookUserspace})
	s := service(l4.NAT, r.one)
	s.Listen, s.Divert = r.node.both(port), r.divert(100, r.far)
	r.apply(t, s)
	proxied, diverted := r.client.reach(t, "one", l4.TCP, s.Listen[0]), r.far.reach(t, "diverted", l4.TCP, s.Listen[0])

	ctx, cancel := context.WithCancel(t.Context())
	done := r.beginShutdown(ctx, t, s)
	expectWaiting(t, done)
	cancel()
	expectError(t, <-done, context.Canceled.Error())
	r.expectReset(t, proxied)
	expectAlive(t, diverted)
}
