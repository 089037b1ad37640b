package kube

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
)

// shunned is how long a server that failed lbd comes after all the others.
const shunned = 30 * time.Second

var errNoServer = errors.New("the pool that kubernetes.pool names has no backend")

// route chooses the server that lbd talks to: the kubeconfig's own, or else the
// most promising backend of a pool.
type route struct {
	settings *rest.Config
	server   *url.URL
	direct   bool

	mu      sync.Mutex
	servers []server
	current *link // nil until one is needed
	closed  bool
}

// server is a backend of the pool that kubernetes.pool names.
type server struct {
	address netip.AddrPort
	fitness fitness
	failed  time.Time
}

// fitness ranks servers, the best first. None is ruled out: if all are drained,
// lbd must still learn that they no longer are.
type fitness int

const (
	ready fitness = iota
	inUse         // by fail-open
	heldOut
	leaving
	down
)

func fitnessOf(b pool.Backend) fitness {
	switch {
	case b.State == pool.Ready:
		return ready
	case b.State == pool.Down:
		return down
	case b.FailOpen:
		return inUse
	case b.Leaving:
		return leaving
	}
	return heldOut
}

// newRoute leads to the backends of direct, unless that is nil.
func newRoute(settings *rest.Config, direct *model.Pool) (*route, error) {
	r := &route{settings: rest.CopyConfig(settings), direct: direct != nil}
	var err error
	if r.server, _, err = rest.DefaultServerUrlFor(settings); err != nil {
		return nil, err
	}
	if r.direct {
		r.settings.ServerName = cmp.Or(settings.ServerName, serverName(direct, r.server))
		r.settings.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	}
	trial, err := newLink(r.settings, *r.server, netip.AddrPort{})
	if err != nil {
		return nil, err
	}
	trial.close()
	return r, nil
}

// serverName is what the backends' certificates are known to hold: the name that
// the probes verify, or failing that the one that the kubeconfig's users do. It is
// empty for each backend's own address.
func serverName(p *model.Pool, server *url.URL) string {
	if p.TLS != nil && (p.TLS.ServerName != "" || !p.TLS.InsecureSkipVerify) {
		return p.TLS.ServerName
	}
	return server.Hostname()
}

// Steer takes the latest decision on the pool that kubernetes.pool names. The
// client leaves its server as soon as another is more promising.
func (c *Client) Steer(backends []pool.Backend) {
	r := c.route
	r.mu.Lock()
	defer r.mu.Unlock()
	next := make([]server, len(backends))
	for i, b := range backends {
		next[i] = server{address: b.Address, fitness: fitnessOf(b)}
		// One that has just become ready has a clean record.
		if old := r.find(b.Address); old != nil && (old.fitness == ready || b.State != pool.Ready) {
			next[i].failed = old.failed
		}
	}
	r.servers = next
	if r.current == nil {
		return
	}
	if in := r.find(r.current.address); in == nil || byPromise(time.Now())(r.best(), *in) < 0 {
		r.drop()
	}
}

func (r *route) find(address netip.AddrPort) *server {
	if i := slices.IndexFunc(r.servers, func(s server) bool { return s.address == address }); i >= 0 {
		return &r.servers[i]
	}
	return nil
}

// best breaks ties by chance, so that the nodes spread over the servers.
func (r *route) best() server {
	at := rand.IntN(len(r.servers))
	return slices.MinFunc(slices.Concat(r.servers[at:], r.servers[:at]), byPromise(time.Now()))
}

// byPromise puts last those that failed lately, which then take turns.
func byPromise(now time.Time) func(a, b server) int {
	lately := func(s server) time.Time {
		if now.Sub(s.failed) < shunned {
			return s.failed
		}
		return time.Time{}
	}
	return func(a, b server) int {
		return cmp.Or(lately(a).Compare(lately(b)), cmp.Compare(a.fitness, b.fitness))
	}
}

// link returns the one in use, which it makes if need be.
func (r *route) link() (_ *link, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.closed:
		return nil, context.Canceled
	case r.current != nil:
	case !r.direct:
		r.current, err = newLink(r.settings, *r.server, netip.AddrPort{})
	case len(r.servers) == 0:
		return nil, errNoServer
	default:
		r.current, err = newLink(r.settings, *r.server, r.best().address)
	}
	return r.current, err
}

// blame gives up a link that failed, so that the next call makes a new
// connection, to another server if there is one.
func (r *route) blame(l *link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current != l {
		return
	}
	if s := r.find(l.address); s != nil {
		s.failed = time.Now()
	}
	r.drop()
}

func (r *route) drop() {
	if r.current != nil {
		r.current.close()
		r.current = nil
	}
}

func (r *route) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	r.drop()
}
