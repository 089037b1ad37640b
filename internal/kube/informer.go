package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lbd/lbd/internal/sleep"
)

const (
	// The pause between sessions doubles from minPause to maxPause, while they
	// fail or end at once.
	minPause = 100 * time.Millisecond
	maxPause = time.Second
	// refusedPause follows an answer that only an administrator can change.
	refusedPause = 3 * time.Second
	// absentPause is the time between looks for a CRD.
	absentPause = 2 * time.Second
)

// errAbsent is the contact of an informer whose CRD is not installed.
var errAbsent = errors.New("the CRD is not installed")

// informer follows the objects of one kind that match its selectors, in one session
// after another. That of client-go would back off for up to a minute after an outage.
type informer struct {
	resource
	// namespace is empty for all of them.
	namespace, selector, fields string
	// resumes is set where the objects are too many to list for each session.
	resumes bool
	// without says what is lost while the API refuses it. It is empty if lbd cannot do without.
	without string
	sinks   []sink

	// version is where the next watch starts. It is empty if that needs a list.
	version string
	// stumbled is the version at which a watch last broke.
	stumbled string
	// contact is nil if its latest watch opened, and else says why not.
	contact error
	// refused is set once it has had a shortfall.
	refused bool
	// logged is the shortfall or absence that the log last told of.
	logged error
}

// shortfall is the contact of an informer that lbd goes on without.
type shortfall struct{ error }

func isShortfall(contact error) bool { return errors.As(contact, &shortfall{}) }

// inform adds an informer to c.
func (c *Client) inform(i *informer, sinks ...sink) {
	i.sinks, i.contact = sinks, errConnecting
	c.informers = append(c.informers, i)
}

func (c *Client) keepInformed(ctx context.Context, i *informer) {
	pause := minPause
	for ctx.Err() == nil {
		began := time.Now()
		err := c.attempt(ctx, i)
		pause = min(2*pause, maxPause)
		switch {
		case errors.Is(err, errAbsent):
			pause = absentPause
		case err != nil && !serversFault(err):
			pause = refusedPause
		case time.Since(began) > maxPause:
			pause = minPause
		}
		_ = sleep.For(ctx, wait.Jitter(pause, 0.2))
	}
}

// attempt runs one session. It returns nil if that ended through no fault.
func (c *Client) attempt(ctx context.Context, i *informer) error {
	l, err := c.route.link()
	if err != nil {
		if ctx.Err() == nil {
			c.setContact(i, err)
		}
		return err
	}
	err = c.session(ctx, i, l)
	switch {
	case expired(err):
		i.version = ""
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, errWatchEnded), l.givenUp():
		return nil
	case i.custom() && absent(ctx, l, i.resource, err):
		i.version = ""
		i.empty()
		c.setContact(i, errAbsent)
		return errAbsent
	}

	contact := fmt.Errorf("watch %s in %s at %s: %w%s", i.plural, cmp.Or(i.namespace, "all namespaces"), l.host, withoutURL(err), advice(err))
	switch {
	case i.doesWithout(err):
		contact = shortfall{fmt.Errorf("%s: %w", i.without, contact)}
	case serversFault(err):
		c.route.blame(l)
	}
	c.setContact(i, contact)
	return err
}

// doesWithout reports whether the answer concerns this kind alone. A server can fail
// to serve a CRD, and be well otherwise.
func (i *informer) doesWithout(err error) bool {
	var answer apierrors.APIStatus
	if i.without == "" || !errors.As(err, &answer) {
		return false
	}
	code := answer.Status().Code
	return code == http.StatusForbidden || i.custom() && code != http.StatusUnauthorized
}

// empty takes it as read that there are no objects.
func (i *informer) empty() {
	for _, s := range i.sinks {
		_, commit := s.relist()
		commit()
	}
}

// absent reports whether a request failed for want of its CRD. The API checks the
// right to a resource before it looks for it.
func absent(ctx context.Context, l *link, r resource, err error) bool {
	if !apierrors.IsForbidden(err) {
		return apierrors.IsNotFound(err)
	}
	served, err := l.serves(ctx, r)
	return err == nil && !served
}

func advice(err error) string {
	switch {
	case apierrors.IsForbidden(err):
		return "; grant that, as lbd's examples/rbac does"
	case apierrors.IsUnauthorized(err):
		return "; renew lbd's credentials"
	}
	return ""
}
