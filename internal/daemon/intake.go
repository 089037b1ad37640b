package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/ingressfile"
	"github.com/lbd/lbd/internal/kube"
	"github.com/lbd/lbd/internal/kube/ingress"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/sleep"
)

// A turn of the intake is followed by a rest of its own length, within these bounds.
// The changes of a storm then come in batches, and leave the controller half its time.
const (
	minRest = 10 * time.Millisecond
	maxRest = 300 * time.Millisecond
)

// ingressSource is the part of [kube.Client] that an intake drives.
type ingressSource interface {
	AwaitsIngresses() bool
	IngressObjects() (ingress.Objects, bool)
	Report(*model.Model)
}

// sourceOf is nil if there is nothing to follow.
func sourceOf(client *kube.Client, classes ingress.Classes) ingressSource {
	if client == nil || len(classes) == 0 {
		return nil
	}
	return client
}

// intake translates the cluster's objects, outside the controller's lock.
type intake struct {
	// news has a value when the objects may have changed.
	news  chan struct{}
	store *ingressfile.Store
	// awaited is set while the API's first answer is all that is missing, and listed
	// while the routes are those of the present client's lists.
	awaited, listed atomic.Bool
	// remembered is set if there are routes to serve meanwhile.
	remembered atomic.Bool
	// muted is set while a successor speaks for this node.
	muted atomic.Bool

	mu sync.Mutex // guards the rest, and comes before the controller's lock
	// source is nil while no service takes Ingresses.
	source     ingressSource
	classes    ingress.Classes
	translator ingress.Translator
	// objects is the last that the API said, to this process or an earlier one. It
	// is all that there was of the classes in known.
	objects ingress.Objects
	known   []string
	// unread is why the file of an earlier process gave none.
	unread error
	// refused is the last translation that the L7 tier would not take.
	refused *model.Model
}

// follow changes the source, for a config with the given classes. The caller holds i.mu.
func (i *intake) follow(source ingressSource, classes ingress.Classes) {
	i.source, i.classes = source, classes
	i.listed.Store(false)
	i.awaited.Store(source != nil)
	i.remembered.Store(len(i.unknown(classes)) == 0)
	if len(classes) == 0 {
		i.objects, i.known, i.translator = ingress.Objects{}, nil, ingress.Translator{}
		i.store.Forget()
	}
	nudge(i.news)
}

// unknown returns the classes whose Ingresses are neither listed nor stored.
func (i *intake) unknown(classes ingress.Classes) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(classes)), func(class string) bool { return slices.Contains(i.known, class) })
}

// servesNothing reports whether every service has only Ingresses, and those are unknown.
func (c *controller) servesNothing() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !slices.ContainsFunc(c.config.Services, func(s model.Service) bool {
		return len(s.Pools()) > 0 || !slices.Contains(c.ingress.unlisted, s.IngressClass())
	})
}

// followIngresses puts each change in force, until ctx ends.
func (c *controller) followIngresses(ctx context.Context) {
	for {
		var again <-chan time.Time
		if c.intake.awaited.Load() {
			again = time.After(pool.Tick) // a failure is no news
		}
		select {
		case <-ctx.Done():
			return
		case <-c.intake.news:
		case <-again:
		}
		began := time.Now()
		c.takeIngresses()
		_ = sleep.For(ctx, min(max(time.Since(began), minRest), maxRest))
	}
}

// takeIngresses serves what the API now says. Until it has said all, the routes stay.
func (c *controller) takeIngresses() {
	i := &c.intake
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.source == nil {
		c.setNoRoutes(false)
		return
	}
	awaits := i.source.AwaitsIngresses() // first, or lists that arrive in between would pass for a failure
	objects, listed := i.source.IngressObjects()
	if !listed {
		// A reload to another class is no reason to give the traffic up, until the API has failed.
		c.setNoRoutes(c.servesNothing() && (!awaits || c.noRoutes.Load()))
		i.awaited.Store(i.awaited.Load() && awaits)
		return
	}
	defer i.awaited.Store(false)

	// An apiserver that is starting refuses anything for a moment.
	if objects.Secrets == nil {
		objects.Secrets = i.objects.Secrets
	}
	if objects.Policies == nil {
		objects.Policies = i.objects.Policies
	}
	if i.listed.Load() && objects.Same(i.objects) {
		return
	}

	result := i.translator.Translate(objects, i.classes)
	if result == i.refused {
		return
	}
	report, err := c.serveIngresses(result)
	if err != nil {
		c.log.Error("cannot serve the changed Ingresses; the routes stay as they were", "error", err)
		i.refused = result
		return
	}
	i.objects, i.known, i.refused = objects, slices.Collect(maps.Keys(i.classes)), nil
	c.setNoRoutes(false)
	i.listed.Store(true)
	i.store.Keep(objects, result)
	if !i.muted.Load() {
		i.source.Report(report)
	}
}

// inherits refuses a handover that would lose routes which the old process serves.
func (i *intake) inherits(known bequest, cfg *config.Config) error {
	if !known.Ingresses || len(i.known) > 0 || len(cfg.IngressClasses()) == 0 {
		return nil
	}
	return fmt.Errorf("read the old lbd's Ingresses: %w; restart lbd, which lists them anew", cmp.Or(i.unread, errors.New("their file in node.stateDir is gone")))
}
