package daemon

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

// httpTimeout bounds each stage of a call to the admin socket or the metrics.
const httpTimeout = 30 * time.Second

// server serves the admin socket or the metrics.
type server struct {
	*http.Server
	// busy counts the loop that accepts, and each connection.
	busy sync.WaitGroup

	limit func() int
	mu    sync.Mutex
	// open holds the connections, in the order of their last change of state.
	open []net.Conn
}

// anyNumber is the limit on connections for the admin socket, whose callers are trusted.
func anyNumber() int { return math.MaxInt }

// serve starts a server that keeps at most limit() connections. It closes the stalest to make room for
// a new one, so that callers who hold theirs open can neither use up the descriptors nor block /readyz.
func serve(l net.Listener, handler http.Handler, limit func() int, log *slog.Logger) *server {
	s := &server{limit: limit}
	s.Server = &http.Server{
		Handler: handler, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadTimeout: httpTimeout, WriteTimeout: httpTimeout, ConnState: s.track,
	}
	s.busy.Go(func() {
		if err := s.Serve(l); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			log.Error("no longer serving; restart lbd to get it back", "address", l.Addr(), "error", err)
		}
	})
	return s
}

func (s *server) track(conn net.Conn, state http.ConnState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open = slices.DeleteFunc(s.open, func(c net.Conn) bool { return c == conn })
	switch state {
	case http.StateClosed, http.StateHijacked:
		s.busy.Done()
		return
	case http.StateNew:
		s.busy.Add(1)
		for limit := s.limit(); len(s.open) >= limit; s.open = s.open[1:] {
			_ = s.open[0].Close()
		}
	default:
	}
	s.open = append(s.open, conn)
}

// finish answers the connections that were accepted before the listener closed,
// until ctx ends. Shutdown would hang up on one whose request is still to be read.
func (s *server) finish(ctx context.Context) {
	s.SetKeepAlivesEnabled(false)
	defer context.AfterFunc(ctx, func() { _ = s.Close() })()
	s.busy.Wait()
}
