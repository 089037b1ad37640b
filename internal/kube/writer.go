package kube

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lbd/lbd/internal/kube/ingress"
	"github.com/lbd/lbd/internal/sleep"
)

const (
	// writeGap is the least time from the start of one job to that of the next.
	writeGap = 20 * time.Millisecond
	// batch bounds the jobs of one plan, so that news is never long unheeded.
	batch = 50
	// planGap is the least time between plans, each of which looks at every object.
	planGap = 100 * time.Millisecond
	// An object whose write failed is left alone for a time that doubles up to maxRetry.
	minRetry = time.Second
	maxRetry = 30 * time.Second
)

// errSuperseded says that another node, or a user, wrote first.
var errSuperseded = errors.New("the object has changed")

// job is one write, which is safe to repeat. It notes its own outcome.
type job func(context.Context, *link) error

// agenda is the work of one moment.
type agenda struct {
	// jobs has at most a batch.
	jobs []job
	// next is when there will be more, news aside. It is zero for never.
	next time.Time
	// failing says why some work that is still wanted has not been done.
	failing error
}

// due reports whether the time has come, and otherwise notes it.
func (a *agenda) due(at, now time.Time) bool {
	if at.After(now) && (a.next.IsZero() || at.Before(a.next)) {
		a.next = at
	}
	return !at.After(now)
}

// attempts paces the writes for one object.
type attempts struct {
	at    time.Time
	pause time.Duration
	// err is that of the latest, if the API refused it.
	err error
}

// note puts off the next attempt after one that failed.
func (a *attempts) note(err error) {
	switch a.err = nil; {
	case err == nil:
		a.pause = 0
	case errors.Is(err, errSuperseded), !answered(err): // neither says anything of this object
		a.at = time.Now().Add(minRetry)
	default:
		a.pause = min(max(2*a.pause, minRetry), maxRetry)
		a.at, a.err = time.Now().Add(a.pause), err
	}
}

func answered(err error) bool {
	var answer apierrors.APIStatus
	return errors.As(err, &answer)
}

// writer brings one thing in the cluster into line with the latest report. Each runs
// by itself, so that a backlog of one kind delays no other.
type writer struct {
	// what completes "cannot write".
	what string
	plan func(result *ingress.Result, now time.Time) agenda
	news chan struct{}
	// These are guarded by the client's mutex.
	failing error
	warned  time.Time
}

func newWriter(what string, plan func(*ingress.Result, time.Time) agenda) *writer {
	return &writer{what: what, plan: plan, news: make(chan struct{}, 1)}
}

func (w *writer) wake() {
	select {
	case w.news <- struct{}{}:
	default:
	}
}

func (c *Client) keepWriting(ctx context.Context, w *writer) {
	for _, ok := c.IngressObjects(); !ok && ctx.Err() == nil; _, ok = c.IngressObjects() {
		_ = sleep.For(ctx, planGap)
	}
	failures := 0
	for ctx.Err() == nil {
		var todo agenda
		began := time.Now()
		if result := c.ingress.reported.Load(); result != nil {
			todo = w.plan(result, began)
		}
		if todo.failing != nil {
			todo.failing = fmt.Errorf("cannot write %s: %w%s", w.what, todo.failing, advice(todo.failing))
		}
		c.setFailing(w, todo.failing)

		for _, do := range todo.jobs {
			started := time.Now()
			if err := c.try(ctx, do); err == nil || errors.Is(err, errSuperseded) {
				failures = 0
			} else if failures++; failures > 2 { // the fault is hardly one object's
				_ = sleep.For(ctx, wait.Jitter(maxPause, 0.2))
				break
			}
			_ = sleep.For(ctx, writeGap-time.Since(started))
		}
		if len(todo.jobs) == 0 {
			w.await(ctx, todo.next)
		}
		_ = sleep.For(ctx, planGap-time.Since(began))
	}
}

// await returns on news, or at a time that is not zero.
func (w *writer) await(ctx context.Context, until time.Time) {
	var alarm <-chan time.Time
	if !until.IsZero() {
		alarm = time.After(time.Until(until))
	}
	select {
	case <-ctx.Done():
	case <-w.news:
	case <-alarm:
	}
}

// try never gives up the link, which would break the watches. They leave a server
// that fails them by themselves.
func (c *Client) try(ctx context.Context, do job) error {
	l, err := c.route.link()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	return do(ctx, l)
}
