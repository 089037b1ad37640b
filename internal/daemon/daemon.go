// Package daemon is `lbd run`: it wires the config, the probes, the cluster and the
// pools to both tiers, and serves the admin socket and the metrics.
package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/descriptor"
	"github.com/lbd/lbd/internal/handover"
	"github.com/lbd/lbd/internal/kube"
	"github.com/lbd/lbd/internal/metrics"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

type daemon struct {
	*controller
	file     string
	balancer *l4.Balancer
	proxy    *l7.Proxy
	socket   *admin.Socket
	metrics  *net.TCPListener
	systemd  *systemd
	// pins is empty until a start has got as far as claiming its pinDir.
	pins pinRecord

	// binary is the path that lbd was started from.
	binary string
	// wanted ends at the first SIGTERM or SIGINT.
	wanted      context.Context
	handingOver sync.Mutex // comes before reloading
	// successor is set, and then left is closed, when another process serves.
	successor atomic.Pointer[admin.Client]
	left      chan struct{}
	// orders is nil until the process that serves has answered a report from this one.
	orders       atomic.Pointer[orders]
	predecessors predecessors

	reloading sync.Mutex // guards node and served, and is held for the length of a reload, a drain request or a handover
	node      config.Node
	served    *servedRecord
}

// heapFloor is allocated and never touched. Go's collector runs whenever the heap has doubled, which for
// lbd's own few MiB would be every 2,500 requests.
const heapFloor = 4 << 20

// Run balances as the file says, until SIGTERM, SIGINT or a handover. It takes over
// the process's signals. If it cannot start, it returns why and has changed nothing.
func Run(file string, log *slog.Logger) error {
	// Signals are caught first, so that one sent during the start waits its turn.
	wanted, patient := catchStops()
	hangups, upgrades := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	signal.Notify(upgrades, syscall.SIGUSR2)
	signal.Ignore(syscall.SIGPIPE) // losing the log's reader must not end lbd

	defer runtime.KeepAlive(make([]byte, heapFloor))
	kube.RouteLogs(log)
	d := &daemon{file: file, systemd: newSystemd(log), binary: handover.OwnPath(), wanted: wanted, left: make(chan struct{})}
	if err := d.begin(log); err != nil {
		return err
	}
	defer d.socket.Release()
	callers := serve(d.socket, admin.Handler(front{d}), anyNumber, log)
	defer callers.Close()
	scrapers := serve(d.metrics, metrics.Handler(front{d}.Status, front{d}.unready), descriptor.Scrapers, log)
	defer scrapers.Close()
	log.Info("started", "file", file, "metrics", d.metrics.Addr(), "socket", admin.SocketPath(d.socket.Lock().Name()), "pid", os.Getpid())

	// The controller runs to the very end of a stop: the kernel forwards all through the
	// shutdown, and backends may fail during it.
	var controlling sync.WaitGroup
	defer controlling.Wait()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	controlling.Go(func() { d.run(ctx) })
	controlling.Go(func() { d.sampleAnswers(ctx) })
	controlling.Go(func() { d.keepMemory(ctx) })
	controlling.Go(func() { d.followIngresses(ctx) })
	controlling.Go(func() { d.intake.store.Run(ctx) })
	controlling.Go(func() { d.watchForFaults(ctx, d.systemd.isExcused) })
	controlling.Go(func() { d.attract(ctx) })
	go d.systemd.follow(ctx, d.controller)
	go d.followCertificates(ctx)
	go d.retryServed(ctx)
	// Both log their errors.
	go obey(ctx, hangups, func() { _ = front{d}.Reload() })
	go obey(ctx, upgrades, func() { _, _ = d.Handover(admin.HandoverRequest{}) })

	select {
	case <-wanted.Done():
	case <-d.left:
	}
	node := d.refuseReloads()
	if d.successor.Load() == nil {
		return d.shutdown(patient, node.ShutdownTimeout)
	}
	return d.retire(patient, node, func() { stop(); controlling.Wait() }, callers, scrapers)
}

// begin starts afresh, or takes over from the process that started this one.
func (d *daemon) begin(log *slog.Logger) (err error) {
	old, err := handover.FindPredecessor()
	if err != nil {
		return err
	}
	if old != nil {
		defer func() { old.End(err) }()
	}
	cfg, err := config.Load(d.file)
	if err != nil {
		return err
	}
	d.node, d.served = cfg.Node, loadServed(cfg.Node.Dirs)
	if old != nil {
		err = d.takeOver(old, cfg, log)
	} else if err = d.start(cfg, log); err != nil {
		d.abandon()
	}
	if err == nil {
		d.served.record(cfg, log)
	}
	return err
}

// start takes the locks before the port, so that a second lbd learns of the
// first, and it changes the kernel last, when nothing else can fail.
func (d *daemon) start(cfg *config.Config, log *slog.Logger) (err error) {
	if err := d.openBalancer(nil, log); err != nil {
		return err
	}
	if d.socket, err = admin.Listen(d.node.StateDir); err != nil {
		return err
	}
	if err := d.listenForMetrics(); err != nil {
		return err
	}
	if err := checkFirewall(cfg, d.served); err != nil {
		return err
	}
	d.pins = pinRecordIn(d.node.StateDir)
	if err := d.pins.claim(d.node); err != nil {
		return err
	}
	return d.control(cfg, bequest{}, log)
}

func (d *daemon) openBalancer(inherited []*os.File, log *slog.Logger) (err error) {
	node := d.node
	d.balancer, err = l4.Open(l4.Options{
		Hook: node.Hook, Interfaces: node.Interfaces, PinDir: node.PinDir,
		MaxFlows: node.MaxFlows, NATPorts: node.NATPorts, Inherited: inherited, Logger: log,
	})
	return err
}

func (d *daemon) listenForMetrics() error {
	l, err := net.Listen("tcp", d.node.Metrics.String())
	if err != nil {
		return fmt.Errorf("node.metrics: %w; choose a free port on an address of this host", err)
	}
	d.metrics = l.(*net.TCPListener)
	return nil
}

// control makes the controller, and puts cfg in force.
func (d *daemon) control(cfg *config.Config, known bequest, log *slog.Logger) error {
	d.proxy = l7.New(l7.Options{Logger: log})
	d.predecessors.record(known.Reports...)
	d.controller = newController(tiers{
		orderedPath{countingPath{d.balancer, &d.predecessors}, &d.orders},
		orderedProxy{countingProxy{d.proxy, &d.predecessors}, &d.orders},
	}, log)
	d.bequest = known
	d.probed.Store(known.Ready)
	d.joined.Store(known.Ready)
	if err := d.restore(d.node.StateDir); err != nil {
		return err
	}
	if err := d.intake.inherits(known, cfg); err != nil {
		return err
	}
	if err := d.configure(cfg); err != nil {
		return err
	}
	return d.syncErr // nothing else runs yet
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
	if d.pins != "" {
		d.pins.tidy()
	}
	if d.socket != nil {
		d.socket.Abandon()
	}
}

func obey(ctx context.Context, signals <-chan os.Signal, do func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			do()
		}
	}
}
