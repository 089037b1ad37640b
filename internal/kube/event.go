package kube

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lbd/lbd/internal/kube/ingress"
)

const (
	// settle is how long a problem must last. The objects of one manifest arrive
	// one by one, and those of different kinds in any order.
	settle = time.Second
	// renewal is the age at which an Event is written again. By default the API
	// deletes it an hour after that was last done.
	renewal = 30 * time.Minute
	// together is how far apart two nodes may think that one problem began.
	together = 10 * time.Second
)

// eventWriter keeps one Event for each problem. Its name follows from the problem,
// so all nodes and all their restarts share it.
type eventWriter struct {
	*writer
	// result is the report that notices are for.
	result  *ingress.Result
	notices map[ingress.Problem]*notice
}

// notice is the state of one problem's Event.
type notice struct {
	attempts
	problem ingress.Problem
	// began is zero if the problem is older than the client.
	began time.Time
}

func newEventWriter() *eventWriter {
	w := &eventWriter{}
	w.writer = newWriter("Events", w.agenda)
	return w
}

func (w *eventWriter) take(result *ingress.Result, now time.Time) {
	next := make(map[ingress.Problem]*notice, len(result.Problems))
	for _, p := range result.Problems {
		if next[p] = w.notices[p]; next[p] == nil {
			next[p] = &notice{problem: p, attempts: attempts{at: now.Add(settle)}}
			if w.result != nil {
				next[p].began = now
			}
		}
	}
	w.result, w.notices = result, next
}

func (w *eventWriter) agenda(result *ingress.Result, now time.Time) (a agenda) {
	if result != w.result {
		w.take(result, now)
	}
	var due []*notice
	for n := range maps.Values(w.notices) {
		a.failing = cmp.Or(a.failing, n.err)
		if a.due(n.at, now) {
			due = append(due, n)
		}
	}
	// The newest come first, since someone may be waiting for them, and the refused last.
	slices.SortFunc(due, func(a, b *notice) int { return cmp.Or(cmp.Compare(a.pause, b.pause), b.began.Compare(a.began)) })
	for _, n := range due[:min(len(due), batch)] {
		a.jobs = append(a.jobs, n.write)
	}
	return a
}

func (n *notice) write(ctx context.Context, l *link) error {
	last, err := n.show(ctx, l)
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		err = errSuperseded
	}
	if n.note(err); err == nil {
		// The jitter lets one node do it for all. A time to come is another node's bad clock.
		n.at = time.Now().Add(renewal - max(time.Since(last), 0) + wait.Jitter(time.Minute, 4))
	}
	return err
}

// show makes sure of a recent Event, and returns when that was written.
func (n *notice) show(ctx context.Context, l *link) (time.Time, error) {
	namespace, name, now := n.problem.Object.Namespace, eventName(n.problem), time.Now()
	var event corev1.Event
	err := l.request(http.MethodGet, events, namespace).Name(name).Do(ctx).Into(&event)
	switch last := event.LastTimestamp.Time; {
	case apierrors.IsNotFound(err):
		return now, l.request(http.MethodPost, events, namespace).Body(eventOf(n.problem, now)).Do(ctx).Error()
	case err != nil:
		return now, err
	case now.Sub(last) < renewal && n.began.Sub(last) < together:
		return last, nil
	}
	type again struct {
		Metadata      precondition `json:"metadata"`
		Count         int32        `json:"count"`
		LastTimestamp metav1.Time  `json:"lastTimestamp"`
	}
	request := l.request(http.MethodPatch, events, namespace).Name(name)
	return now, mergePatch(request, again{precondition{event.ResourceVersion}, event.Count + 1, metav1.NewTime(now)}).Do(ctx).Error()
}

func eventOf(p ingress.Problem, now time.Time) *corev1.Event {
	o := p.Object
	return &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: eventName(p)},
		// kubectl describe looks for the kind, the name and the UID.
		InvolvedObject: corev1.ObjectReference{APIVersion: o.Kind.APIVersion(), Kind: string(o.Kind), Namespace: o.Namespace, Name: o.Name, UID: o.UID},
		Type:           corev1.EventTypeWarning, Reason: string(p.Reason), Message: p.Message,
		Source: corev1.EventSource{Component: "lbd"}, ReportingController: "lbd",
		FirstTimestamp: metav1.NewTime(now), LastTimestamp: metav1.NewTime(now), Count: 1,
	}
}

func eventName(p ingress.Problem) string {
	const longest = 200
	o := p.Object
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %q", o.Kind, o.Name, o.UID, p.Reason, p.Message))
	return fmt.Sprintf("%s.lbd-%x", strings.TrimRight(o.Name[:min(len(o.Name), longest)], ".-"), sum[:8])
}
