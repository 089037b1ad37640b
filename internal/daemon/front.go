package daemon

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/admin"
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

// front is the daemon as its callers see it. A call that reaches a process which
// has handed over, or that waited for the handover, goes on to the successor.
type front struct{ *daemon }

// relayed makes a call here, and there if this process has been replaced by its end.
func (f front) relayed(here func() error, there func(*admin.Client) error) error {
	if f.successor.Load() == nil {
		if err := here(); err == nil || f.successor.Load() == nil {
			return err
		}
	}
	return there(f.successor.Load())
}

func (f front) Status() (status admin.Status, err error) {
	err = f.relayed(func() error { status, err = f.daemon.Status(); return err },
		func(c *admin.Client) error { status, err = c.Status(context.Background()); return err })
	return status, err
}

// unready stays nil while a process that has handed over stops, since the node serves on.
func (f front) unready() error {
	if f.joined.Load() && f.successor.Load() != nil {
		return nil
	}
	return f.daemon.unready()
}

func (f front) Reload() error {
	return f.relayed(f.daemon.Reload, func(c *admin.Client) error { return c.Reload(context.Background()) })
}

func (f front) Drain(ctx context.Context, r admin.DrainRequest) error {
	return f.relayed(func() error { return f.daemon.Drain(ctx, r) }, func(c *admin.Client) error { return c.Drain(ctx, r) })
}

func (f front) Undrain(ctx context.Context, r admin.DrainRequest) error {
	return f.relayed(func() error { return f.daemon.Undrain(ctx, r) }, func(c *admin.Client) error { return c.Undrain(ctx, r) })
}

// errReplaced stops a call that would change what is now the successor's.
var errReplaced = errors.New("lbd has handed over")

// lockForChange takes the lock of a reload or a drain request, unless it fails.
func (d *daemon) lockForChange() error {
	d.reloading.Lock()
	if d.successor.Load() != nil {
		d.reloading.Unlock()
		return errReplaced
	}
	return nil
}
