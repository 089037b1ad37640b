package daemon

import (
	"context"
	"time"

	"github.com/lbd/lbd/internal/certs"
	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/kube"
)

// followCertificates puts each renewal of the running config's files in force, until ctx
// ends. It reads files outside the lock, so a slow disk delays no decision.
func (c *controller) followCertificates(ctx context.Context) {
	ticker := time.NewTicker(certs.PollInterval)
	defer ticker.Stop()
	var watched *config.Config
	var watcher *certs.Watcher
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		c.mu.Lock()
		running := c.config
		c.mu.Unlock()
		if running != watched {
			watched, watcher = running, certs.NewWatcher(running.Certificates, c.log)
		}
		watcher.Poll(time.Now(), func(set certs.Set) error {
			next, err := running.Renew(set)
			if err == nil {
				err = c.renew(ctx, running, next)
			}
			if err == nil {
				watched = next
			}
			return err
		})
		c.failedRenewals.Store(new(watcher.Failures()))
	}
}

// renew replaces running with next, which differs only in its certificates. Pools keep their
// states, and the data path hears nothing. If a reload has come between, it does nothing,
// since the files are then compared with what that has read.
func (c *controller) renew(ctx context.Context, running, next *config.Config) (err error) {
	var client *kube.Client
	if hasNewKubeconfig(running, next) {
		if client, err = c.newClient(next); err != nil {
			return err
		}
	}
	c.intake.mu.Lock()
	defer c.intake.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.config != running || ctx.Err() != nil {
		return nil
	}
	c.config, c.keyrings = next, newKeyrings(next, c.keyrings)
	c.lendCertificates()
	for _, p := range next.Pools {
		g := c.groups.byName[p.Name]
		g.config.TLS, g.config.Health.TLS, g.prober = p.TLS, p.Health.TLS, g.prober.WithTLS(p.Health.TLS)
	}
	c.probes.watch(c.groups.list)
	c.update(news{l4: c.applyErr != nil, l7: true})
	if client != nil {
		c.switchClient(client)
	}
	return nil
}

// keepValidCertificates spares a reload the files that a renewal would refuse for their dates. The
// watcher then warns of them, and takes them once they are valid.
func (c *controller) keepValidCertificates(next *config.Config) (*config.Config, error) {
	c.mu.Lock()
	running := c.config.Certificates
	c.mu.Unlock()
	if kept, differs := next.Certificates.KeepingValid(running, time.Now()); differs {
		return next.Renew(kept)
	}
	return next, nil
}

func hasNewKubeconfig(running, next *config.Config) bool {
	if next.Kubernetes == nil {
		return false
	}
	source := certs.Source{Kind: certs.Kubeconfig, File: next.Kubernetes.Kubeconfig}
	return running.Certificates[source] != next.Certificates[source]
}
