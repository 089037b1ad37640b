package daemon

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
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
}

func serve(l net.Listener, handler http.Handler, log *slog.Logger) *server {
	s := &server{}
	s.Server = &http.Server{
		Handler: handler, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadTimeout: httpTimeout, WriteTimeout: httpTimeout, ConnState: s.count,
	}
	s.busy.Go(func() {
		if err := s.Serve(l); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			log.Error("no longer serving; restart lbd to get it back", "address", l.Addr(), "error", err)
		}
	})
	return s
}

func (s *server) count(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		s.busy.Add(1)
	case http.StateClosed, http.StateHijacked:
		s.busy.Done()
	default:
	}
}

// finish answers the connections that were accepted before the listener closed,
// until ctx ends. Shutdown would hang up on one whose request is still to be read.
func (s *server) finish(ctx context.Context) {
	s.SetKeepAlivesEnabled(false)
	defer context.AfterFunc(ctx, func() { _ = s.Close() })()
	s.busy.Wait()
}
