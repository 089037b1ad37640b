package daemon

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/kube"
	"github.com/lbd/lbd/internal/pool"
)

// Drain makes a drain request, and returns once it is in force on this node.
func (d *daemon) Drain(ctx context.Context, asked admin.DrainRequest) error {
	if err := d.lockForChange(); err != nil {
		return err
	}
	defer d.reloading.Unlock()
	s := d.subjectOf(asked)
	if s.unknown != nil {
		return s.unknown
	}
	if s.last && !asked.Force {
		return fmt.Errorf("%s is the last ready backend of the pool %s, which could then take no new work; add --force if that is what you want", s.member.Name, asked.Pool)
	}
	if asked.Cluster {
		return d.drainCluster(ctx, s, asked.For)
	}
	r := request{Pool: asked.Pool, Backend: s.member.Name}
	if !s.member.Discovered {
		r.Address = s.member.Address
	}
	if slices.Contains(d.local.list, r) {
		return d.enforce()
	}
	return d.replaceLocal(append(slices.Clone(d.local.list), r))
}

// Undrain ends a backend's drain requests of one kind. If one of the other kind
// still holds the backend out, that is an error.
func (d *daemon) Undrain(ctx context.Context, asked admin.DrainRequest) error {
	if err := d.lockForChange(); err != nil {
		return err
	}
	defer d.reloading.Unlock()
	// A request may outlive its backend, and must be removable all the same.
	s := d.subjectOf(asked)
	undrain := d.undrainLocal
	if asked.Cluster {
		undrain = func(s subject) (bool, error) { return d.undrainCluster(ctx, s) }
	}
	found, err := undrain(s)
	if err != nil {
		return err
	}
	if !found && s.unknown != nil {
		return s.unknown
	}
	switch left := d.subjectOf(asked).requests; {
	case len(left) == 0:
		return nil
	case left[0].lease == "":
		return fmt.Errorf("%s has no drain Lease now, but stays drained by this node's own request; run `lbd undrain` without --cluster to end that", s.member.Name)
	default:
		return fmt.Errorf("%s has no local drain request now, but stays drained by the Lease %s for another %v; run `lbd undrain --cluster` to end that",
			s.member.Name, left[0].lease, time.Until(left[0].until).Round(time.Second))
	}
}

// subject is the backend that a user names, as it stood at one moment.
type subject struct {
	pool   string
	member pool.Member
	// unknown, unless nil, says that there is none. member then has only what the user gave.
	unknown error
	// last means that the pool would have nobody without it.
	last     bool
	requests []request
	// client is nil if the pool follows no Leases.
	client    *kube.Client
	namespace string
	// ofIngress means that the pool is an Ingress's, and so can follow none.
	ofIngress bool
}

func (c *controller) subjectOf(asked admin.DrainRequest) subject {
	c.mu.Lock()
	defer c.mu.Unlock()
	given := named(asked.Pool, asked.Backend)
	s := subject{pool: asked.Pool, member: pool.Member{Name: given.Backend, Address: given.Address}}
	g := c.group(asked.Pool)
	if g == nil {
		s.unknown = fmt.Errorf("there is no pool %q; %s", asked.Pool, choices(c.allGroups(), func(g *group) string { return g.config.Name }))
		return s
	}
	s.ofIngress = g.origin != nil
	if g.config.Lease != nil {
		s.client, s.namespace = c.cluster.client, g.config.Lease.Namespace
	}
	i := slices.IndexFunc(g.members, given.covers)
	if i < 0 {
		s.unknown = fmt.Errorf("the pool %s has no backend %q; %s", asked.Pool, asked.Backend, choices(g.members, func(m pool.Member) string { return m.Name }))
		return s
	}
	s.member, s.last = g.members[i], g.dependsOn(named(asked.Pool, g.members[i].Name))
	s.requests = slices.DeleteFunc(slices.Clone(g.requests), func(r request) bool { return !s.coveredBy(r) })
	return s
}

func (s subject) coveredBy(r request) bool {
	if s.unknown != nil && !s.member.Address.IsValid() {
		return r.Pool == s.pool && r.Backend == s.member.Name
	}
	return r.Pool == s.pool && r.covers(s.member)
}

// dependsOn reports whether r covers all the members that take new work.
func (g *group) dependsOn(r request) bool {
	covered, depends := g.addresses(r.covers), false
	for _, b := range g.snapshot.Backends {
		if b.EffectiveWeight > 0 && !covered[b.Address] {
			return false
		}
		depends = depends || b.EffectiveWeight > 0
	}
	return depends
}

func choices[T any](items []T, name func(T) string) string {
	const most = 20
	var names []string
	for _, item := range items[:min(len(items), most)] {
		names = append(names, name(item))
	}
	switch {
	case len(items) == 0:
		return "it has none at all just now"
	case len(items) > most:
		names = append(names, "and the rest in `lbd status`")
	}
	return "choose from " + strings.Join(names, ", ")
}

func (d *daemon) undrainLocal(s subject) (found bool, _ error) {
	kept := slices.DeleteFunc(slices.Clone(d.local.list), s.coveredBy)
	if len(kept) == len(d.local.list) {
		return false, nil
	}
	return true, d.replaceLocal(kept)
}

// replaceLocal saves first, so that no request is in force that a restart would lose.
func (d *daemon) replaceLocal(requests []request) error {
	if err := d.local.file.Write(localRequestsContent{Version: localRequestsVersion, Requests: requests}); err != nil {
		return fmt.Errorf("save the drain requests: %w; nothing has changed, so make node.stateDir writable, with room to spare, and try again", err)
	}
	d.mu.Lock()
	d.local.list, d.local.changed = requests, true
	d.mu.Unlock()
	return d.enforce()
}

// enforce decides now, and returns any reason why the tiers lag behind.
func (c *controller) enforce() error {
	c.step()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.applyErr != nil {
		return fmt.Errorf("the change is recorded, but the data path cannot be updated: %w; lbd keeps trying", c.applyErr)
	}
	return nil
}
