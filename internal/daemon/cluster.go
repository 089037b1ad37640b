package daemon

import (
	"context"
	"fmt"
	"strings"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/kube"
)

// cluster is the controller's side of the Kubernetes API.
type cluster struct {
	// client is nil without the kubernetes key. Each reload makes a new one, which
	// reads the credentials again; the memory and the snapshots bridge the gap.
	client *kube.Client
	stop   context.CancelFunc
}

// restore reads what an earlier process left in stateDir. The API can say again
// what it said, but nothing can replace the operator's drain requests.
func (c *controller) restore(stateDir string) error {
	if err := c.memory.load(stateDir); err != nil {
		c.log.Warn("starting without what the Kubernetes API last said", "error", err)
	}
	return c.local.load(stateDir)
}

// newClient returns nil if cfg needs none.
func (c *controller) newClient(cfg *config.Config) (*kube.Client, error) {
	if cfg.Kubernetes == nil {
		return nil, nil
	}
	return kube.New(cfg, c.log, func() { nudge(c.news) })
}

// useClient replaces the one that runs. It may be nil.
func (c *controller) useClient(client *kube.Client) {
	if c.cluster.client != nil {
		c.cluster.stop()
	}
	c.cluster.client = client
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
		client.Steer(c.snapshot(c.config.Kubernetes.Pool).Backends)
	}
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
func leaseSource(cfg *config.Config, p config.Pool) string {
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
	for _, g := range c.groups {
		if trouble := g.found.trouble(); trouble != "" {
			troubles = append(troubles, "pool "+g.config.Name+": "+trouble)
		}
	}
	return &admin.Kubernetes{Connected: err == nil, Error: strings.Join(troubles, "; ")}
}
