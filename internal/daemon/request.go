package daemon

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/kube"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/statefile"
)

const localRequestsVersion = 1

// request is a drain request. It covers the members that have its name or its address.
type request struct {
	Pool    string `json:"pool"`
	Backend string `json:"backend"`
	// Address is zero where it may pass to another backend, as a pod's does.
	Address netip.AddrPort `json:"address,omitzero"`

	// lease is empty for a local request, which has no end.
	lease string
	until time.Time
}

func (r request) covers(m pool.Member) bool {
	return r.Backend == m.Name || m.Alias != "" && r.Backend == m.Alias || r.Address == m.Address
}

func (r request) describe(now time.Time) string {
	if r.lease == "" {
		return "drain request (lbd drain)"
	}
	return fmt.Sprintf("drain request (Lease %s, %v left)", r.lease, r.until.Sub(now).Round(time.Second))
}

// named returns the request for what a user or a Lease calls a backend.
func named(poolName, backend string) request {
	r := request{Pool: poolName, Backend: backend}
	if address, err := netip.ParseAddrPort(backend); err == nil {
		r.Address = netip.AddrPortFrom(address.Addr().Unmap(), address.Port())
	}
	return r
}

func leased(namespace string, d kube.Drain) request {
	r := named(d.Pool, d.Backend)
	r.lease, r.until = namespace+"/"+d.Lease, d.Until
	return r
}

// requests returns those in force for a pool, the longest-lived first.
func (c *controller) requests(p model.Pool, now time.Time) []request {
	var all []request
	for _, r := range c.local.list {
		if r.Pool == p.Name {
			all = append(all, r)
		}
	}
	if p.Lease != nil {
		local := len(all)
		for _, d := range c.memory.drains[p.Lease.Namespace] {
			if d.Pool == p.Name && now.Before(d.Until) {
				all = append(all, leased(p.Lease.Namespace, d))
			}
		}
		slices.SortStableFunc(all[local:], func(a, b request) int { return b.until.Compare(a.until) })
	}
	return all
}

// requestFor returns the first of a group's requests that covers a member.
func (g *group) requestFor(m pool.Member) (request, bool) {
	if i := slices.IndexFunc(g.requests, func(r request) bool { return r.covers(m) }); i >= 0 {
		return g.requests[i], true
	}
	return request{}, false
}

// localRequests holds those that `lbd drain` made for this node alone.
type localRequests struct {
	file statefile.File[localRequestsContent]
	// list is replaced under the controller's lock, and never changed.
	list []request
	// changed is set until every pool has been decided with list.
	changed bool
}

type localRequestsContent struct {
	Version  int       `json:"version"`
	Requests []request `json:"requests"`
}

func (l *localRequests) load(stateDir string) error {
	l.file = statefile.File[localRequestsContent]{Path: filepath.Join(stateDir, "drains.json"), Version: localRequestsVersion}
	content, err := l.file.Read()
	if err != nil {
		return fmt.Errorf("read the drain requests: %w; restore the file, or remove it, which ends every request that `lbd drain` made on this node", err)
	}
	l.list = content.Requests
	return nil
}

// warnOfIdleRequests points out those that a change of the config has left behind.
func (c *controller) warnOfIdleRequests() {
	for _, r := range c.local.list {
		g := c.group(r.Pool)
		if g == nil || g.removed || !g.discovers() && !slices.ContainsFunc(g.members, r.covers) {
			c.log.Warn("a drain request names no backend in the config, and waits for one; `lbd undrain` ends it", "pool", r.Pool, "backend", r.Backend)
		}
	}
}
