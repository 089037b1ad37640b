// Package daemon is the process that `lbd run` starts. It handles the start, signals, systemd,
// reloads, handovers and the shutdown. The balancing is done by the components that it connects.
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
	"github.com/lbd/lbd/internal/predecessor"
	"github.com/lbd/lbd/internal/preflight"
	"github.com/lbd/lbd/internal/state"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

type daemon struct {
	components
	log *slog.Logger
	// file is the config's path, and binary is the path that lbd was started from.
	file, binary string
	balancer     *l4.Balancer
	proxy        *l7.Proxy
	socket       *admin.Socket
	metrics      *net.TCPListener
	systemd      *systemd
	served       *state.Served
	// pins is the file in stateDir that records node.pinDir. It is nil until start is about to write it.
	pins *state.PinRecord
	// pinLifetime is that of the bpffs on node.pinDir.
	pinLifetime preflight.Lifetime

	// untilFirstSignal is cancelled by the first SIGTERM or SIGINT.
	untilFirstSignal context.Context
	// handingOver is set while a handover is under way or is waiting to lock the mutex changing.
	handingOver atomic.Bool
	// successor is a client for the process that has taken over. It is set at the end of a handover.
	successor atomic.Pointer[admin.Client]
	// left is closed once successor is set.
	left         chan struct{}
	predecessors predecessor.Tracker

	// changing guards config. It is held for the length of a reload, a certificate renewal, a drain request or a handover.
	changing sync.Mutex
	config   *config.Config
}

// heapFloor is the size of an allocation that is never used, and only makes the heap larger (a GC ballast). Go's
// collector runs whenever the heap has doubled. With only lbd's own few MiB, that would be every 2,500 requests.
const heapFloor = 4 << 20

// Run runs the load balancer with the given config file, until SIGTERM, SIGINT or a handover. It installs the
// process's signal handlers. If it cannot start, it returns why and has changed nothing.
func Run(file string, log *slog.Logger) error {
	// Signals are caught first, so that one sent during the start is handled after it.
	untilFirstSignal, untilSecondSignal := catchStops()
	hangups, upgrades := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	signal.Notify(upgrades, syscall.SIGUSR2)
	signal.Ignore(syscall.SIGPIPE) // Losing the log's reader must not end lbd.

	defer runtime.KeepAlive(make([]byte, heapFloor))
	kube.RouteLogs(log)
	d := &daemon{log: log, file: file, systemd: newSystemd(log), binary: handover.OwnPath(), untilFirstSignal: untilFirstSignal, left: make(chan struct{})}
	if err := d.begin(); err != nil {
		return err
	}
	defer d.socket.Release()
	callers := serve(d.socket, admin.Handler(adminAPI{d}), unlimited, log)
	defer callers.Close()
	scrapers := serve(d.metrics, metrics.Handler(adminAPI{d}.Status, adminAPI{d}.unready), descriptor.Scrapers, log)
	defer scrapers.Close()
	log.Info("started", "file", file, "metrics", d.metrics.Addr(), "socket", admin.SocketPath(d.socket.Lock().Name()), "pid", os.Getpid())

	// The components run until the shutdown is complete, since the kernel keeps forwarding meanwhile and backends may still fail.
	ctx, cancel := context.WithCancel(context.Background())
	wait := d.runComponents(ctx)
	stopComponents := func() { cancel(); wait() }
	defer stopComponents()
	go d.systemd.follow(ctx, d.gate)
	go d.followCertificates(ctx)
	// Reload and Handover log their own errors.
	go onSignal(ctx, hangups, func() { _, _ = adminAPI{d}.Reload() })
	go onSignal(ctx, upgrades, func() { _, _ = d.Handover(admin.HandoverRequest{}) })

	select {
	case <-untilFirstSignal.Done():
	case <-d.left:
	}
	node := d.refuseReloads()
	if d.successor.Load() == nil {
		return d.shutdown(untilSecondSignal, node.ShutdownTimeout)
	}
	return d.retire(untilSecondSignal, node, stopComponents, callers, scrapers)
}

// begin loads the config. It then either starts afresh, or takes over from the old process if a handover started this one.
func (d *daemon) begin() (err error) {
	old, err := handover.FindPredecessor()
	if err != nil {
		return err
	}
	if old != nil {
		defer func() { old.End(err) }()
	}
	if d.config, err = config.Load(d.file); err != nil {
		return err
	}
	d.served = state.LoadServed(d.config.Node.Dirs, d.log)
	if old != nil {
		err = d.takeOver(old)
	} else if err = d.start(); err != nil {
		d.abandon()
	}
	if err == nil {
		d.served.Record(d.config)
	}
	return err
}

// start starts lbd without a handover. It locks pinDir and stateDir before it binds the metrics port, so that a second lbd
// reports that another is already running, and not that a port is in use. It changes the kernel last, when nothing else can fail.
func (d *daemon) start() (err error) {
	if err := d.openBalancer(nil); err != nil {
		return err
	}
	if d.socket, err = admin.Listen(d.config.Node.StateDir); err != nil {
		return err
	}
	if err := d.listenForMetrics(); err != nil {
		return err
	}
	if err := preflight.CheckFirewall(d.config, d.served); err != nil {
		return err
	}
	d.pins = new(state.NewPinRecord(d.config.Node.StateDir))
	if err := d.pins.Claim(d.config.Node); err != nil {
		return err
	}
	return d.assemble(handover.State{})
}

func (d *daemon) openBalancer(inherited []*os.File) (err error) {
	node := d.config.Node
	if node.Hook != l4.HookUserspace {
		d.pinLifetime = preflight.PinDirLifetime(node.PinDir)
	}
	d.balancer, err = l4.Open(l4.Options{
		Hook: node.Hook, Interfaces: node.Interfaces, Expected: d.config.ExpectedAddresses(),
		PinDir: node.PinDir, Transient: d.pinLifetime != preflight.EndsWithHost,
		MaxFlows: node.MaxFlows, NATPorts: node.NATPorts, Inherited: inherited, Logger: d.log,
	})
	return err
}

// releaseBalancer closes the L4 tier. A container's supervisor may be about to start lbd again, so there the tier is
// suspended first. It then leaves the kernel forwarding, and its addresses lapse unless the next lbd renews them.
func (d *daemon) releaseBalancer() error {
	if d.pinLifetime == preflight.EndsWithContainer {
		d.balancer.Suspend()
	}
	return d.balancer.Close()
}

func (d *daemon) listenForMetrics() error {
	l, err := net.Listen("tcp", d.config.Node.Metrics.String())
	if err != nil {
		return fmt.Errorf("node.metrics: %w; choose a free port on an address of this host", err)
	}
	d.metrics = l.(*net.TCPListener)
	return nil
}

// abandon cleans up after a start that failed, however far it got.
func (d *daemon) abandon() {
	if d.metrics != nil {
		_ = d.metrics.Close()
	}
	if d.proxy != nil {
		d.proxy.Close()
	}
	if d.balancer != nil {
		_ = d.releaseBalancer() // This comes before Abandon, which may remove stateDir, since pinDir may be inside it.
	}
	d.starts.Clear()
	if d.pins != nil {
		d.pins.RemoveIfUnused()
	}
	if d.socket != nil {
		d.socket.Abandon()
	}
}

// onSignal calls do for each signal, until ctx ends.
func onSignal(ctx context.Context, signals <-chan os.Signal, do func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			do()
		}
	}
}
