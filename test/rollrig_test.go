package test

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/fleet"
)

// roll restarts the servers of a cluster under a fleet of clients.
type roll struct {
	*cluster
	fleet *fleet.Fleet
	meter *fleet.Meter
	// stops holds the time from each server's SIGTERM until its next start.
	stops map[string]period
}

type period struct{ from, to time.Time }

// newRoll starts three servers, with kubeadm's defaults and then flags.
func newRoll(r *rig, flags ...string) *roll {
	r.t.Helper()
	c := newClusterWith(r, 0)
	policy := r.write("audit.yaml", []byte(fleet.AuditPolicy))
	var logs []string
	for _, name := range []string{"1.audit", "2.audit", "3.audit"} {
		log := filepath.Join(r.logs, name)
		c.addServer(slices.Concat(flags, fleet.AuditFlags(policy, log))...)
		logs = append(logs, log)
	}
	return &roll{cluster: c, meter: fleet.NewMeter(logs...), stops: map[string]period{}}
}

// startFleet starts lbd, and then the clients once all servers are ready.
func (c *cluster) startFleet(from *lab.Host, config *rest.Config, o fleet.Options) *fleet.Fleet {
	r := c.rig
	r.t.Helper()
	r.startLBD()
	for _, s := range c.servers {
		s.awaitReady()
	}
	o.Host, o.Config = from, config
	f, err := fleet.Start(r.t.Context(), o)
	check(r.t, err)
	r.t.Cleanup(f.Close)
	return f
}

// restart returns when lbd finds the server ready again. Its result is the
// earlier time at which the server's own /readyz passed.
func (x *roll) restart(i int) (returned time.Time) {
	t, s, began := x.rig.t, x.servers[i], time.Now()
	t.Helper()
	carried := x.watches()
	if carried[i] == 0 {
		t.Errorf("%s has no watches, so its restart proves nothing", s.Name)
	}
	check(t, s.Stop(apiPatience))
	stopped := time.Now()
	check(t, x.meter.Gone(i))
	eventually.Succeeds(t, patience, func() error { return x.rig.hasState(s.Name, draining) })
	// A stopping server puts watches off for 5 s. Were it back by then, it would
	// answer them with 410, whatever the balancer: it knows no earlier version.
	eventually.Succeeds(t, patience, x.fleet.Watching)
	x.stops[s.Name] = period{began, time.Now()}

	s.start()
	ctx, cancel := context.WithTimeout(t.Context(), apiPatience)
	defer cancel()
	check(t, s.AwaitReady(ctx))
	returned = time.Now()
	s.awaitReady()
	t.Logf("%s: with watches at %v, %s stopped in %v and was back after %v",
		began.Format("15:04:05.000"), carried, s.Name, ms(stopped.Sub(began)), ms(returned.Sub(began)))
	return returned
}

// watches counts those that are open now, at the servers.
func (x *roll) watches() fleet.Load {
	x.rig.t.Helper()
	now := time.Now()
	check(x.rig.t, x.meter.Update())
	return x.meter.Watches(now)
}

// finish fails the test for a failed request, a broken watch or a wrong event.
func (x *roll) finish() fleet.Report {
	x.rig.t.Helper()
	report := x.rig.finishFleet(x.fleet)
	check(x.rig.t, x.meter.Update())
	return report
}

func (r *rig) finishFleet(f *fleet.Fleet) fleet.Report {
	r.t.Helper()
	report, err := f.Finish(r.t.Context())
	r.t.Log(report)
	if faults := report.Err(); faults != nil {
		r.t.Error(faults)
	}
	check(r.t, err)
	return report
}

func (x *roll) wasStopping(server string, at time.Time) bool {
	stop := x.stops[server]
	return at.After(stop.from) && at.Before(stop.to)
}

// drained tells whether a watch ended on a server that was stopping.
func (x *roll) drained(end fleet.WatchEnd) bool {
	i, ok := x.meter.ServerOf(end.AuditID)
	return ok && x.wasStopping(x.servers[i].Name, end.At)
}
