package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/lbd/lbd/internal/sleep"
)

const (
	waitInterval = 250 * time.Millisecond
	// awayLimit is how long a wait outlasts an lbd that does not answer. A restart
	// may spend all of node.shutdownTimeout.
	awayLimit = 2 * time.Minute
	// leaseGrace is how long a restarted lbd gets to read its drain Leases again.
	leaseGrace = 3 * time.Second
	// reminder spaces the lines that only count down, where they cannot be overwritten.
	reminder = 10 * time.Second
)

// drainWait follows a backend until nothing is left on it.
type drainWait struct {
	request DrainRequest
	line    progressLine
	started time.Time
	// answered is when lbd last did, and requested when it last showed the request.
	answered, requested time.Time
	// resetAt is when drainTimeout was due for what the backend last had open.
	resetAt time.Time
}

// awaitDrain returns nil only if the backend is empty and takes nothing new.
func (p Printer) awaitDrain(ctx context.Context, read func(context.Context) (Status, error), r DrainRequest) error {
	now := time.Now()
	w := &drainWait{request: r, line: progressLine{out: p.Out, overwrite: IsTerminal(p.Out)}, started: now, answered: now, requested: now}
	defer w.line.finish()
	for {
		status, err := read(ctx)
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("stopped waiting; %s goes on draining until `%s`", r.Target(), r.undoing())
		case err == nil:
			if done, err := w.see(status, time.Now()); done || err != nil {
				return err
			}
		case time.Since(w.answered) > awayLimit:
			return fmt.Errorf("gave up on %s after %v without an answer: %w", r.Target(), awayLimit, err)
		default:
			w.requested = time.Now()
			w.line.say("lbd does not answer; waiting for it to come back")
		}
		_ = sleep.For(ctx, waitInterval)
	}
}

func (w *drainWait) see(status Status, now time.Time) (done bool, _ error) {
	w.answered = now
	r := w.request
	b, ok := status.find(r)
	switch {
	case status.Error != "":
		w.line.say("the data path lags behind: " + status.Error)
	case !ok:
		w.line.say(r.Target() + " has left the pool, with nothing open")
		return true, nil
	case !b.DrainRequested && !b.Removed:
		return false, w.unrequested(b, now)
	case b.idle() && !w.resetAt.IsZero() && !now.Before(w.resetAt):
		w.line.say(fmt.Sprintf("%s is drained, after %v: drainTimeout reset what was left", r.Target(), now.Sub(w.started).Round(time.Second)))
		return true, nil
	case b.idle():
		w.line.say(fmt.Sprintf("%s is drained, after %v", r.Target(), now.Sub(w.started).Round(time.Second)))
		return true, nil
	default:
		if w.requested = now; !b.ResetAt.IsZero() {
			w.resetAt = b.ResetAt
		}
		w.line.show(b.left(), b.progress(r, now))
	}
	return false, nil
}

// unrequested returns nil while the request may yet be back.
func (w *drainWait) unrequested(b Backend, now time.Time) error {
	r := w.request
	state := fmt.Sprintf("%s is %s, with %s", r.Target(), b.State, b.left())
	switch {
	case !r.Cluster:
		return errors.New("the drain request was withdrawn; " + state)
	case now.Sub(w.requested) < leaseGrace:
		return nil
	case now.Sub(w.started) >= r.For:
		return fmt.Errorf("the drain request lapsed after %v; %s; drain it again with a longer --for", r.For, state)
	}
	return errors.New("the drain Lease was deleted, or lbd has restarted and cannot read it; " + state)
}

// progressLine is one line on a terminal, and elsewhere a line for each piece of news.
type progressLine struct {
	out       io.Writer
	overwrite bool

	gist  string
	shown time.Time
}

func (l *progressLine) say(text string) { l.show(text, text) }

// show takes text for news only if its gist has changed.
func (l *progressLine) show(gist, text string) {
	switch {
	case l.overwrite:
		fmt.Fprint(l.out, "\r", text, clearRight)
	case gist == l.gist && time.Since(l.shown) < reminder:
		return
	default:
		fmt.Fprintln(l.out, text)
	}
	l.gist, l.shown = gist, time.Now()
}

func (l *progressLine) finish() {
	if l.overwrite && l.gist != "" {
		fmt.Fprintln(l.out)
	}
}
