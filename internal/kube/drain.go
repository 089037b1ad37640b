package kube

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

const (
	// drainLabel marks a Lease as a drain request. Its value names the pool.
	drainLabel = "lbd/drain"
	// defaultDrain is how long a request lasts that does not say. None lasts for ever.
	defaultDrain = 10 * time.Minute

	writeTimeout = 5 * time.Second
	writeTries   = 3
)

// Drain is a drain request that a Lease makes. The daemon stores it as JSON.
type Drain struct {
	Lease string `json:"lease"`
	Pool  string `json:"pool"`
	// Backend is a name or an address.
	Backend string `json:"backend"`
	// Until is when it lapses, by the wall clock.
	Until time.Time `json:"until"`
}

// Drains returns the requests in a namespace, lapsed ones too. It is not ok
// until they have been listed.
func (c *Client) Drains(namespace string) ([]Drain, bool) {
	return c.drains[namespace].get()
}

func followDrains(c *Client, namespace string) *feed[[]Drain] {
	i := &informer{resource: leases, namespace: namespace, selector: drainLabel}
	return follow(c, i, func(found []*coordinationv1.Lease) (drains []Drain) {
		for _, l := range found {
			drains = append(drains, drainOf(l))
		}
		return drains
	})
}

func drainOf(l *coordinationv1.Lease) Drain {
	return Drain{
		Lease: l.Name, Pool: l.Labels[drainLabel], Backend: ptr.Deref(l.Spec.HolderIdentity, ""),
		Until: renewTime(l).Add(cmp.Or(duration(l), defaultDrain)),
	}
}

// RequestDrain creates the Lease that drains a backend for a time, or renews it.
func (c *Client) RequestDrain(ctx context.Context, namespace, pool, backend string, lasting time.Duration) (Drain, error) {
	seconds := int32(min(math.Ceil(cmp.Or(lasting, defaultDrain).Seconds()), math.MaxInt32))
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: leaseName(pool, backend), Labels: map[string]string{drainLabel: pool}},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &backend, LeaseDurationSeconds: &seconds},
	}
	err := c.call(ctx, func(ctx context.Context, l *link) error {
		lease.Spec.RenewTime = new(metav1.NewMicroTime(time.Now().Truncate(time.Microsecond)))
		err := l.request(http.MethodPost, leases, namespace).Body(lease).Do(ctx).Error()
		if !apierrors.IsAlreadyExists(err) {
			return err
		}
		return mergePatch(l.request(http.MethodPatch, leases, namespace).Name(lease.Name), lease).Do(ctx).Error()
	})
	if err != nil {
		return Drain{}, fmt.Errorf("write the Lease %s/%s: %w", namespace, lease.Name, err)
	}
	return drainOf(lease), nil
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// leaseName is the same on every node. The hash tells apart the names that an
// object's alphabet cannot.
func leaseName(pool, backend string) string {
	const longest = 100
	readable := notInNames.ReplaceAllString(strings.ToLower("lbd-drain-"+pool+"-"+backend), "-")
	sum := sha256.Sum256([]byte(pool + "/" + backend))
	return fmt.Sprintf("%s-%x", strings.TrimSuffix(readable[:min(len(readable), longest)], "-"), sum[:4])
}

// DeleteDrains deletes each of the requests that unwanted picks, whoever made it,
// and returns them.
func (c *Client) DeleteDrains(ctx context.Context, namespace string, unwanted func(Drain) bool) (deleted []Drain, err error) {
	err = c.call(ctx, func(ctx context.Context, l *link) error {
		var list coordinationv1.LeaseList
		if err := l.request(http.MethodGet, leases, namespace).Param("labelSelector", drainLabel).Do(ctx).Into(&list); err != nil {
			return err
		}
		for i := range list.Items {
			if d := drainOf(&list.Items[i]); unwanted(d) {
				err := l.request(http.MethodDelete, leases, namespace).Name(d.Lease).Do(ctx).Error()
				if err != nil && !apierrors.IsNotFound(err) {
					return err
				}
				deleted = append(deleted, d)
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("delete the drain Leases in %s: %w", namespace, err)
	}
	return deleted, nil
}

// call makes requests that are safe to repeat, at another server if one fails.
func (c *Client) call(ctx context.Context, requests func(context.Context, *link) error) error {
	for try := 1; ; try++ {
		l, err := c.route.link()
		if err != nil {
			return err
		}
		timed, cancel := context.WithTimeout(ctx, writeTimeout)
		err = requests(timed, l)
		cancel()
		switch {
		case err == nil, ctx.Err() != nil:
			return err
		case !serversFault(err):
			return fmt.Errorf("%w%s", err, advice(err))
		}
		c.route.blame(l)
		if try == writeTries {
			return fmt.Errorf("%s: %w%s", l.host, withoutURL(err), cmp.Or(advice(err), "; try again when the API is back"))
		}
	}
}
