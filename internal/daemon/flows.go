package daemon

import (
	"fmt"
	"iter"
	"strings"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// directory is a copy of the names that flows are shown with.
type directory struct {
	backends map[member]string
	// l4Pools is by service.
	l4Pools map[string]string
}

// Flows lists those of a service, or with an empty name of all. It holds no lock
// while it yields, so the caller may take its time.
func (c *controller) Flows(service string) (iter.Seq2[admin.Flow, error], error) {
	if service != "" {
		if _, err := c.serviceNamed(service); err != nil {
			return nil, err
		}
	}
	names := c.directory()
	return func(yield func(admin.Flow, error) bool) {
		for _, client := range c.tiers.proxy.Clients() {
			if (service == "" || client.Service == service) && !yield(names.l7Flow(client), nil) {
				return
			}
		}
		for flow, err := range c.tiers.path.Flows(service) {
			if !yield(names.l4Flow(flow), err) {
				return
			}
		}
	}, nil
}

func (c *controller) serviceNamed(name string) (model.Service, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var names []string
	for _, s := range c.config.Services {
		if s.Name == name {
			return s, nil
		}
		names = append(names, s.Name)
	}
	if len(names) == 0 {
		return model.Service{}, fmt.Errorf("no service is named %q; the running config has none", name)
	}
	return model.Service{}, fmt.Errorf("no service is named %q; the running config has %s", name, strings.Join(names, ", "))
}

func (c *controller) directory() directory {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := directory{backends: map[member]string{}, l4Pools: map[string]string{}}
	for service, g := range c.held {
		d.l4Pools[service] = g.config.Name
	}
	for _, g := range c.allGroups() {
		for _, b := range g.snapshot.Backends {
			d.backends[member{g.config.Name, b.Address}] = b.Name
		}
	}
	return d
}

func (d directory) backend(m member) admin.FlowBackend {
	name, ok := d.backends[m]
	if !ok {
		name = m.address.String()
	}
	return admin.FlowBackend{Pool: m.pool, Name: name, Address: m.address}
}

func (d directory) l4Flow(f l4.Flow) admin.Flow {
	return admin.Flow{
		Service: f.Service, Tier: admin.TierL4, Protocol: string(f.Protocol), Client: f.Client, Listen: f.Listen,
		Backends: []admin.FlowBackend{d.backend(member{d.l4Pools[f.Service], f.Backend})},
		Proxied:  f.Proxied, Copy: f.Copy, OneShot: f.OneShot, HalfOpen: f.HalfOpen, IdleSeconds: new(float64(f.Idle.Milliseconds()) / 1000),
	}
}

func (d directory) l7Flow(c l7.ClientStats) admin.Flow {
	flow := admin.Flow{
		Service: c.Service, Tier: admin.TierL7, Protocol: string(l4.TCP), Client: c.Address, Listen: c.Local,
		Backends: []admin.FlowBackend{}, Proxied: true, Since: c.Since, Requests: &c.Requests,
	}
	for _, b := range c.Backends {
		flow.Backends = append(flow.Backends, d.backend(member{b.Pool, b.Address}))
	}
	return flow
}
