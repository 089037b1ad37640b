package rolling

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/fleet"
	"github.com/lbd/lbd/test/internal/rig"
	"github.com/lbd/lbd/test/internal/rig/kuberig"
)

// roll restarts the servers of a cluster under a fleet of clients.
type roll struct {
	*kuberig.Cluster
	fleet *fleet.Fleet
	meter *fleet.Meter
	// stops holds the time from each server's SIGTERM until its next start.
	stops map[string]period
}

type period struct{ from, to time.Time }

// newRoll starts three servers, with kubeadm's defaults and then flags.
func newRoll(r *rig.Rig, flags ...string) *roll {
	r.T.Helper()
	c := kuberig.NewClusterWith(r, 0)
	policy := r.Write("audit.yaml", []byte(fleet.AuditPolicy))
	var logs []string
	for _, name := range []string{"1.audit", "2.audit", "3.audit"} {
		log := filepath.Join(r.Logs, name)
		c.StartServer(slices.Concat(flags, fleet.AuditFlags(policy, log))...)
		logs = append(logs, log)
	}
	return &roll{Cluster: c, meter: fleet.NewMeter(logs...), stops: map[string]period{}}
}

// startFleet starts lbd, and then the clients once all servers are ready.
func startFleet(c *kuberig.Cluster, from *lab.Host, config *rest.Config, o fleet.Options) *fleet.Fleet {
	r := c.Rig
	r.T.Helper()
	r.StartLBD()
	for _, s := range c.Servers {
		s.AwaitReadyInLBD()
	}
	o.Host, o.Config = from, config
	f, err := fleet.Start(r.T.Context(), o)
	rig.Check(r.T, err)
	r.T.Cleanup(f.Close)
	return f
}

// restart returns when lbd finds the server ready again. Its result is the
// earlier time at which the server's own /readyz passed.
func (x *roll) restart(i int) (returned time.Time) {
	t, s, began := x.Rig.T, x.Servers[i], time.Now()
	t.Helper()
	carried := x.watches()
	if carried[i] == 0 {
		t.Errorf("%s has no watches, so its restart proves nothing", s.Name)
	}
	rig.Check(t, s.Stop(kuberig.APIPatience))
	stopped := time.Now()
	rig.Check(t, x.meter.Gone(i))
	eventually.Succeeds(t, rig.Patience, func() error { return x.Rig.HasState(s.Name, rig.Draining) })
	// A stopping server defers watches for 5 s. If it were back by then, it would
	// answer them with 410, whatever the balancer: it knows no earlier version.
	eventually.Succeeds(t, rig.Patience, x.fleet.Watching)
	x.stops[s.Name] = period{began, time.Now()}

	s.MustStart()
	ctx, cancel := context.WithTimeout(t.Context(), kuberig.APIPatience)
	defer cancel()
	rig.Check(t, s.AwaitReady(ctx))
	returned = time.Now()
	s.AwaitReadyInLBD()
	t.Logf("%s: with watches at %v, %s stopped in %v and was back after %v",
		began.Format("15:04:05.000"), carried, s.Name, rig.Round(stopped.Sub(began)), rig.Round(returned.Sub(began)))
	return returned
}

// watches counts those that are open now, at the servers.
func (x *roll) watches() fleet.Load {
	x.Rig.T.Helper()
	now := time.Now()
	rig.Check(x.Rig.T, x.meter.Update())
	return x.meter.Watches(now)
}

// finish fails the test for a failed request, a broken watch or a wrong event.
func (x *roll) finish() fleet.Report {
	x.Rig.T.Helper()
	report := finishFleet(x.Rig, x.fleet)
	rig.Check(x.Rig.T, x.meter.Update())
	return report
}

func finishFleet(r *rig.Rig, f *fleet.Fleet) fleet.Report {
	r.T.Helper()
	report, err := f.Finish(r.T.Context())
	r.T.Log(report)
	if faults := report.Err(); faults != nil {
		r.T.Error(faults)
	}
	rig.Check(r.T, err)
	return report
}

func (x *roll) wasStopping(server string, at time.Time) bool {
	stop := x.stops[server]
	return at.After(stop.from) && at.Before(stop.to)
}

// drained tells whether a watch ended on a server that was stopping.
func (x *roll) drained(end fleet.WatchEnd) bool {
	i, ok := x.meter.ServerOf(end.AuditID)
	return ok && x.wasStopping(x.Servers[i].Name, end.At)
}
