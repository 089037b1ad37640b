// Package daemon is `lbd run`: it wires the config, the probes, the cluster and the
// pools to both tiers, and serves the admin socket and the metrics.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/kube"
	"github.com/lbd/lbd/internal/metrics"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// httpTimeout bounds each stage of a call to the admin socket or the metrics.
const httpTimeout = 30 * time.Second

type daemon struct {
	*controller
	file     string
	balancer *l4.Balancer
	proxy    *l7.Proxy
	socket   *admin.Socket
	metrics  net.Listener
	systemd  *systemd

	reloading sync.Mutex // guards node, and is held for the length of a reload or a drain request
	node      config.Node
}

// Run balances as the file says, until SIGTERM or SIGINT. It takes over the
// process's signals. If it cannot start, it returns why and has changed nothing.
func Run(file string, log *slog.Logger) error {
	// Signals are caught first, so that one sent during the start waits its turn.
	stops, others := make(chan os.Signal, 2), make(chan os.Signal, 2)
	signal.Notify(stops, syscall.SIGTERM, syscall.SIGINT)
	signal.Notify(others, syscall.SIGHUP, syscall.SIGUSR2)
	signal.Ignore(syscall.SIGPIPE) // losing the log's reader must not end lbd

	kube.RouteLogs(log)
	cfg, err := config.Load(file)
	if err != nil {
		return err
	}
	d := &daemon{file: file, node: cfg.Node, systemd: newSystemd(log)}
	if err := d.start(cfg, log); err != nil {
		d.abandon()
		return err
	}
	defer d.socket.Release()
	defer serve(d.socket, admin.Handler(d), log).Close()
	defer serve(d.metrics, metrics.Handler(d.Status, d.ready), log).Close()
	log.Info("started", "file", file, "metrics", d.metrics.Addr(), "socket", admin.SocketPath(cfg.Node.StateDir))

	// The controller runs to the very end: the kernel forwards all through the
	// shutdown, and backends may fail during it.
	var controlling sync.WaitGroup
	defer controlling.Wait()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	controlling.Go(func() { d.run(ctx) })
	controlling.Go(func() { d.keepMemory(ctx) })
	go d.systemd.follow(ctx, d.controller)
	go d.followKeyrings(ctx)
	go d.obey(ctx, others)

	<-stops
	return d.shutdown(d.refuseReloads(), stops)
}

// start takes the locks before the port, so that a second lbd learns of the
// first, and it changes the kernel last, when nothing else can fail.
func (d *daemon) start(cfg *config.Config, log *slog.Logger) (err error) {
	node := cfg.Node
	d.balancer, err = l4.Open(l4.Options{
		Hook: node.Hook, Interfaces: node.Interfaces, PinDir: node.PinDir,
		MaxFlows: node.MaxFlows, NATPorts: node.NATPorts, Logger: log,
	})
	if err != nil {
		return err
	}
	if d.socket, err = admin.Listen(node.StateDir); err != nil {
		return err
	}
	if d.metrics, err = net.Listen("tcp", node.Metrics.String()); err != nil {
		return fmt.Errorf("node.metrics: %w; choose a free port on an address of this host", err)
	}
	if err := pinRecordIn(node.StateDir).claim(node); err != nil {
		return err
	}
	d.proxy = l7.New(l7.Options{Logger: log})
	d.controller = newController(tiers{d.balancer, d.proxy}, log)
	if err := d.restore(node.StateDir); err != nil {
		return err
	}
	return d.configure(cfg)
}

// abandon undoes as much of start as was done.
func (d *daemon) abandon() {
	if d.metrics != nil {
		_ = d.metrics.Close()
	}
	if d.proxy != nil {
		d.proxy.Close()
	}
	if d.balancer != nil {
		_ = d.balancer.Close() // before the socket: pinDir may be inside stateDir
	}
	if d.socket != nil {
		pinRecordIn(d.node.StateDir).tidy()
		d.socket.Abandon()
	}
}

func (d *daemon) obey(ctx context.Context, signals <-chan os.Signal) {
	for {
		select {
		case <-ctx.Done():
			return
		case s := <-signals:
			if s == syscall.SIGHUP {
				_ = d.Reload() // it logs its error
			} else {
				d.log.Warn("ignoring SIGUSR2: this version has no handover; restart lbd to upgrade it")
			}
		}
	}
}

// refuseReloads waits for a reload under way, and returns the shutdownTimeout
// that is then in force.
func (d *daemon) refuseReloads() time.Duration {
	d.reloading.Lock()
	defer d.reloading.Unlock()
	d.stopping.Store(true)
	d.systemd.stop()
	return d.node.ShutdownTimeout
}

// shutdown sends the L7 tier's clients away, and waits for the proxied connections
// of both tiers, until the timeout or another signal.
func (d *daemon) shutdown(timeout time.Duration, stops <-chan os.Signal) error {
	d.log.Info("stopping; waiting for any proxied connections", "timeout", timeout)
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	go func() {
		select {
		case <-stops:
			cancel()
		case <-ctx.Done():
		}
	}()
	var draining sync.WaitGroup
	draining.Go(func() {
		if d.proxy.Shutdown(ctx) != nil {
			d.log.Warn("the wait is over; reset the HTTP requests that were still open")
		}
	})
	err := d.balancer.Shutdown(ctx)
	draining.Wait()
	if err != nil && !errors.Is(err, ctx.Err()) {
		return err
	}
	d.log.Info("stopped")
	return nil
}

func serve(l net.Listener, handler http.Handler, log *slog.Logger) *http.Server {
	server := &http.Server{
		Handler: handler, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadTimeout: httpTimeout, WriteTimeout: httpTimeout,
	}
	go func() {
		if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
			log.Error("no longer serving; restart lbd to get it back", "address", l.Addr(), "error", err)
		}
	}()
	return server
}
