package daemon

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/ingressfile"
	"github.com/lbd/lbd/internal/kube"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
)

// cluster is the controller's side of the Kubernetes API.
type cluster struct {
	// client is nil without the kubernetes key. Each reload makes a new one, and so does
	// a renewed kubeconfig; the memory and the snapshots bridge the gap.
	client *kube.Client
	stop   context.CancelFunc
	// strays holds what the log last said of each pool's stray Leases.
	strays map[string]string
}

// restore reads what an earlier process left in stateDir. The API can say again
// what it said, but nothing can replace the operator's drain requests.
func (c *controller) restore(stateDir string) error {
	if err := c.memory.load(stateDir); err != nil {
		c.log.Warn("starting without what the Kubernetes API last said", "error", err)
	}
	i := &c.intake
	i.store = ingressfile.New(stateDir, c.log)
	if i.objects, i.known, i.unread = i.store.Load(); i.unread != nil {
		c.log.Warn("starting without the Ingresses that the Kubernetes API last listed", "error", i.unread)
	}
	return c.local.load(stateDir)
}

// newClient returns nil if cfg needs none.
func (c *controller) newClient(cfg *config.Config) (*kube.Client, error) {
	if cfg.Kubernetes == nil {
		return nil, nil
	}
	return kube.New(cfg, c.log, func() { nudge(c.news); nudge(c.intake.news) })
}

// useClient replaces the one that runs. It may be nil.
func (c *controller) useClient(client *kube.Client) {
	if c.cluster.client != nil {
		c.cluster.stop()
	}
	c.cluster.client, c.cluster.strays = client, map[string]string{}
	if client != nil {
		c.steer()
		var ctx context.Context
		ctx, c.cluster.stop = context.WithCancel(context.Background())
		go client.Run(ctx)
	}
}

// steer tells the client which of the API's servers are fit to talk to.
func (c *controller) steer() {
	if client := c.cluster.client; client != nil && c.config.Kubernetes.Pool != "" {
		client.SetServers(c.servers(c.config.Kubernetes.Pool))
	}
}

// servers returns the API's pool, and as a last resort those that were once discovered
// in it. A server unlists itself as it stops, and only the API can say that it is back.
func (c *controller) servers(name string) []pool.Backend {
	servers := slices.Clone(c.snapshot(name).Backends)
	if c.group(name).config.Endpoints == nil {
		return servers
	}
	current := func(address netip.AddrPort) bool {
		return slices.ContainsFunc(servers, func(b pool.Backend) bool { return b.Address == address })
	}
	for _, b := range servers {
		if b.Discovered {
			c.memory.addServer(b.Address, current)
		}
	}
	for _, former := range c.memory.servers {
		if !current(former) {
			servers = append(servers, pool.Backend{Address: former, Record: pool.Record{State: pool.Down}})
		}
	}
	return servers
}

// strayLeases describes the Leases that were meant for the pool and name none of its
// backends. A slip of the pen there would otherwise drain nothing, in silence.
func (g *group) strayLeases() string {
	var strays []string
	for _, r := range g.requests {
		if r.lease != "" && !slices.ContainsFunc(g.members, r.covers) {
			strays = append(strays, fmt.Sprintf("the drain Lease %s is for %q, which is no backend's name or address", r.lease, r.Backend))
		}
	}
	owns := func(l pool.Lease) bool {
		return slices.ContainsFunc(g.members, l.BelongsTo)
	}
	if len(g.leases) > 0 && len(g.members) > 0 && !slices.ContainsFunc(g.leases, owns) {
		first := g.leases[0]
		strays = append(strays, fmt.Sprintf("no Lease under lease.selector belongs to a backend; name each after its own, such as %q", cmp.Or(first.Hostname, first.Holder, first.Name)))
	}
	return strings.Join(strays, "; ")
}

// hear takes in what the API now says of a pool.
func (c *controller) hear(g *group) {
	client := c.cluster.client
	if client == nil {
		return
	}
	if lease := g.config.Lease; lease != nil {
		g.leases, g.listed = client.Heartbeats(*lease)
		if drains, ok := client.Drains(lease.Namespace); ok {
			c.memory.setDrains(lease.Namespace, drains)
		}
		strays := g.strayLeases()
		if strays != "" && strays != c.cluster.strays[g.config.Name] {
			c.log.Warn("some Leases have no effect", "pool", g.config.Name, "error", strays)
		}
		c.cluster.strays[g.config.Name] = strays
	}
	if source := g.config.Endpoints; source != nil {
		awaited := client.Awaits(*source)
		membership, ok := client.Endpoints(*source)
		if ok && membership.Err == nil {
			c.memory.setEndpoints(*source, membership.Endpoints)
		}
		if err := membership.Err; err != nil && (g.found.err == nil || g.found.err.Error() != err.Error()) {
			c.log.Error("cannot discover backends; those that the pool has stay", "pool", g.config.Name, "error", err)
		}
		_, known := c.memory.endpoints[*source]
		g.found.err, g.found.awaited = membership.Err, awaited && !known
	}
}

// leaseSource tells apart the sets of Leases that a pool may come to follow.
func leaseSource(cfg *config.Config, p model.Pool) string {
	if p.Lease == nil || cfg.Kubernetes == nil {
		return ""
	}
	return fmt.Sprintf("%q %q %q", cfg.Kubernetes.Kubeconfig, p.Lease.Namespace, p.Lease.Selector)
}

// kubernetesStatus is nil without the kubernetes key. The caller holds c.mu.
func (c *controller) kubernetesStatus() *admin.Kubernetes {
	if c.cluster.client == nil {
		return nil
	}
	var troubles []string
	err := c.cluster.client.Err()
	if err != nil {
		troubles = append(troubles, err.Error())
	}
	troubles = append(troubles, c.cluster.client.Warnings()...)
	for _, g := range c.groups.list {
		for _, trouble := range []string{g.found.trouble(), g.strayLeases()} {
			if trouble != "" {
				troubles = append(troubles, "pool "+g.config.Name+": "+trouble)
			}
		}
	}
	return &admin.Kubernetes{Connected: err == nil, Error: strings.Join(troubles, "; ")}
}
