package relay

import (
	"context"
	"errors"
	"net"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/descriptor"
)

// forbidFilters has the kernel answer as it does to a process without CAP_NET_ADMIN.
func forbidFilters(t *testing.T, l *Listener) {
	must(t, descriptor.With(l.socket, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_LOCK_FILTER, 1) }))
}

func TestAPauseDelaysNewClientsAndLeavesOpenConnectionsAlone(t *testing.T) {
	for name, prepare := range map[string]func(*testing.T, *Listener){"by a filter": func(*testing.T, *Listener) {}, "in the queue": forbidFilters} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			l := start(t, Listen, Config{Picker: inOrder(s.Upstream)})
			client, backend := s.through(t, l)
			prepare(t, l)
			resume := l.Pause()
			send(t, client, "still")
			expect(t, backend, "still")

			resumed := make(chan struct{})
			time.AfterFunc(200*time.Millisecond, func() {
				close(resumed)
				resume()
			})
			s.through(t, l)
			select {
			case <-resumed:
			default:
				t.Error("a new client was served during the pause")
			}
		})
	}
}

func TestAShutdownTakesNoClientThatCameDuringAPause(t *testing.T) {
	for name, prepare := range map[string]func(*testing.T, *Listener){"by a filter": func(*testing.T, *Listener) {}, "in the queue": forbidFilters} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			l := start(t, Listen, Config{Picker: inOrder(s.Upstream)})
			prepare(t, l)
			l.Pause()
			want := syscall.ECONNREFUSED
			if l.notAccepting.Load() {
				want = syscall.ECONNRESET
			}
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			time.AfterFunc(200*time.Millisecond, func() { l.Shutdown(ctx) })

			client, err := net.DialTimeout("tcp", l.Addr().String(), patience)
			if err == nil {
				own(t, client)
				_, err = client.Read(make([]byte, 1))
			}
			// On a busy machine the socket may have closed before the client came.
			if !errors.Is(err, want) && !errors.Is(err, syscall.ECONNREFUSED) {
				t.Errorf("the client got %v, want %v", err, want)
			}
			expectStats(t, s.Upstream, Stats{})
		})
	}
}
