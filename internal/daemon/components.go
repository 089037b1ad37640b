package daemon

import (
	"context"
	"sync"

	"github.com/lbd/lbd/internal/cluster"
	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/drain"
	"github.com/lbd/lbd/internal/handover"
	"github.com/lbd/lbd/internal/healthcheck"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/predecessor"
	"github.com/lbd/lbd/internal/readiness"
	"github.com/lbd/lbd/internal/reconcile"
	"github.com/lbd/lbd/internal/resolve"
	"github.com/lbd/lbd/internal/state"
	"github.com/lbd/lbd/internal/status"
	"github.com/lbd/lbd/pkg/l7"
)

// components holds the parts that do the balancing. The daemon only connects, starts and stops them.
type components struct {
	gate       *readiness.Gate
	reconciler *reconcile.Reconciler
	cluster    *cluster.Cluster
	source     *cluster.Source
	addresses  *cluster.Addresses
	resolver   *resolve.Resolver
	drains     *drain.Requests
	reporter   *status.Reporter
	// savers write the files in stateDir in the background. They include the saver of
	// objectFile, which is the saved copy of the cluster's objects.
	objectFile *state.Objects
	savers     []*state.Saver
	starts     state.Starts
}

// assemble creates the L7 tier and the components, and puts d.config in force.
// inherited is empty unless this process takes over from another.
func (d *daemon) assemble(inherited handover.State) (err error) {
	stateDir, log := d.config.Node.StateDir, d.log
	d.proxy = l7.New(l7.Options{Logger: log, TempDir: stateDir})
	d.predecessors.Record(inherited.Reports...)
	path := predecessor.Balancer{Balancer: d.balancer, Tracker: &d.predecessors}
	proxy := predecessor.Proxy{Proxy: d.proxy, Tracker: &d.predecessors}

	cache, hosts, claims := state.LoadAPICache(stateDir, log), state.LoadHosts(stateDir, log), state.LoadAddresses(stateDir, log)
	d.objectFile = state.NewObjects(stateDir, log)
	d.savers = []*state.Saver{cache.Saver, hosts.Saver, claims.Saver, d.objectFile.Saver, d.served.Saver}
	d.resolver = resolve.New(resolve.System, hosts, log)
	d.gate = readiness.New(log, inherited.Ready)
	if d.starts = state.NewStarts(stateDir); d.config.HasRoutedAddresses() && !inherited.Ready {
		d.gate.SetCrashes(d.starts.Add(log), d.balancer.Attract)
	}
	d.reconciler = reconcile.New(reconcile.Options{
		DataPath: path, Proxy: proxy, Probes: healthcheck.NewMonitor(path, log), Resolver: d.resolver, Gate: d.gate, Log: log, Inherited: inherited,
	})
	d.source = cluster.NewSource(d.reconciler, d.gate, d.objectFile, log)
	d.addresses = cluster.NewAddresses(claims, d.gate, d.balancer, log, d.source.Changed)
	d.cluster = cluster.New(cache, d.addresses, log, func() { d.reconciler.ClusterChanged(); d.source.Changed() })
	d.reporter = &status.Reporter{
		View: d.reconciler.View, DataPath: path, Proxy: proxy, Gate: d.gate, Kubernetes: d.cluster.Status, ObjectsListed: d.source.Listed,
	}
	if d.drains, err = drain.Load(stateDir, d.reconciler, d.cluster); err != nil {
		return err
	}
	if inherited.Ingresses {
		if err := d.source.CheckLoaded(d.config); err != nil {
			return err
		}
	}
	d.source.CatchUp(d.cluster, d.config)
	return d.configure(d.config)
}

// configure puts a config in force. On an error, everything stays as it was.
func (d *daemon) configure(cfg *config.Config) error {
	return d.reconnect(cfg, func(conn *cluster.Connection, models map[string]*model.Model) error {
		return d.reconciler.Configure(cfg, conn, models)
	})
}

// reconnect makes a connection to the Kubernetes API for cfg, and switches to it if commit succeeds.
func (d *daemon) reconnect(cfg *config.Config, commit func(conn *cluster.Connection, models map[string]*model.Model) error) error {
	conn, err := d.cluster.Connect(cfg)
	if err != nil {
		return err
	}
	if err := d.source.Configure(cfg, conn.API(), conn.Allocator(), func(models map[string]*model.Model) error { return commit(conn, models) }); err != nil {
		return err
	}
	d.cluster.Use(conn)
	d.config = cfg
	return nil
}

// runComponents starts the components' goroutines, which end with ctx. It returns a function that waits for them to end.
func (d *daemon) runComponents(ctx context.Context) (wait func()) {
	var running sync.WaitGroup
	running.Go(func() { d.reconciler.Run(ctx); d.resolver.Close() })
	running.Go(func() { d.addresses.Run(ctx); d.cluster.Close() })
	running.Go(func() { d.source.Run(ctx) })
	running.Go(func() { d.reporter.Run(ctx) })
	running.Go(func() { d.gate.WatchForFaults(ctx, d.balancer.SetServing, d.systemd.isBusy) })
	running.Go(func() { d.gate.Announce(ctx, d.balancer.Attract) })
	running.Go(func() { d.gate.AwaitStable(ctx); d.starts.Clear() })
	for _, s := range d.savers {
		running.Go(func() { s.Run(ctx) })
	}
	return running.Wait
}
