// Package kube reads Leases, EndpointSlices, Ingresses and what they name from the
// Kubernetes API, and writes drain requests, Events and the status of Ingresses. It
// reports what is there, and leaves the judging to packages pool and ingress.
package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
)

// Client follows all that one config needs of the API. It is safe for concurrent
// use, and only the methods that write wait for the network.
type Client struct {
	route   *route
	log     *slog.Logger
	changed func()

	heartbeats map[heartbeatQuery]*feed[[]pool.Lease]
	drains     map[string]*feed[[]Drain] // by namespace
	endpoints  map[model.Endpoints]*feed[Membership]
	ingress    *ingressSide // nil without l7.ingress
	informers  []*informer
	writers    []*writer

	mu     sync.Mutex // guards how each informer and writer fares too
	outage outage
}

type heartbeatQuery struct{ namespace, selector string }

// New uses the credentials that cfg.Kubernetes names, and connects to nothing.
// changed is called when there may be news, and must not block.
func New(cfg *config.Config, log *slog.Logger, changed func()) (*Client, error) {
	settings, err := readSettings(cfg)
	if err != nil {
		return nil, err
	}
	c := &Client{
		log: log, changed: changed,
		heartbeats: map[heartbeatQuery]*feed[[]pool.Lease]{},
		drains:     map[string]*feed[[]Drain]{},
		endpoints:  map[model.Endpoints]*feed[Membership]{},
	}
	if c.route, err = newRoute(settings, cfg.Pool(cfg.Kubernetes.Pool)); err != nil {
		return nil, fmt.Errorf("kubernetes.kubeconfig: %w; correct it, and try it with kubectl --kubeconfig", err)
	}
	for _, p := range cfg.Pools {
		if e := p.Endpoints; e != nil && c.endpoints[*e] == nil {
			c.endpoints[*e] = followEndpoints(c, *e)
		}
		if p.Lease == nil {
			continue
		}
		if namespace := p.Lease.Namespace; c.drains[namespace] == nil {
			c.drains[namespace] = followDrains(c, namespace)
		}
		if q := (heartbeatQuery{p.Lease.Namespace, p.Lease.Selector}); q.selector != "" && c.heartbeats[q] == nil {
			c.heartbeats[q] = followHeartbeats(c, q)
		}
	}
	if len(cfg.IngressClasses()) > 0 {
		c.ingress = followIngresses(c, cfg)
	}
	return c, nil
}

func readSettings(cfg *config.Config) (*rest.Config, error) {
	if cfg.Kubernetes.Kubeconfig != "" {
		return cfg.APISettings()
	}
	// client-go reads the service account's token again by itself, and its CA for each link.
	settings, err := rest.InClusterConfig()
	if errors.Is(err, rest.ErrNotInCluster) {
		return nil, errors.New("kubernetes: lbd is not in a pod, so it has no service account; name a file in kubernetes.kubeconfig")
	}
	if err != nil {
		return nil, fmt.Errorf("kubernetes: read the pod's service account: %w; mount its token, or name a file in kubernetes.kubeconfig", err)
	}
	return settings, nil
}

// Run follows the API until ctx ends, through any outage.
func (c *Client) Run(ctx context.Context) {
	defer c.route.close()
	var running sync.WaitGroup
	for _, i := range c.informers {
		running.Go(func() { c.keepInformed(ctx, i) })
	}
	for _, w := range c.writers {
		running.Go(func() { c.keepWriting(ctx, w) })
	}
	<-ctx.Done()
	running.Wait()
}

// Err is nil while every watch that lbd needs is open. Otherwise it says why one is not.
func (c *Client) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.informers) == 0 {
		return errors.New("not in use, since no pool has lease or endpoints, and no service l7.ingress")
	}
	return c.trouble()
}

// Shortfalls says what lbd goes on without, though the API answers: Secrets or policies
// that it may not read, and Events or status that it cannot write. Each has been logged.
func (c *Client) Shortfalls() (all []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, i := range c.informers {
		if isShortfall(i.contact) {
			all = append(all, i.contact.Error())
		}
	}
	for _, w := range c.writers {
		if w.failing != nil {
			all = append(all, w.failing.Error())
		}
	}
	return all
}

var errConnecting = errors.New("connecting")

// trouble prefers a failure to the lack of any result.
func (c *Client) trouble() (err error) {
	for _, i := range c.informers {
		if isShortfall(i.contact) || errors.Is(i.contact, errAbsent) {
			continue
		}
		if i.contact != nil && !errors.Is(i.contact, errConnecting) {
			return i.contact
		}
		err = cmp.Or(err, i.contact)
	}
	return err
}

// withoutURL drops the request from an error, where it would bury the cause.
func withoutURL(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}
