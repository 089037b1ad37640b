package kube

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
)

const (
	// listTimeout is for each page.
	listTimeout = 10 * time.Second
	pageSize    = 500
	// watchLife bounds how long a watch can be stuck on a live connection.
	watchLife = time.Minute
)

// errWatchEnded is routine: the watch's time was up, or its server is leaving.
var errWatchEnded = errors.New("the watch ended")

// session passes on the objects as they change, and returns why it no longer can.
func (c *Client) session(ctx context.Context, i *informer, l *link) error {
	// What client-go would log of a session, it returns.
	ctx, end := context.WithCancel(klog.NewContext(ctx, klog.Logger{}))
	defer end()
	defer context.AfterFunc(l.open, end)()

	if err := i.checkVersion(ctx, l); err != nil {
		return err
	}
	if i.version == "" {
		if err := i.list(ctx, l); err != nil {
			return err
		}
	}
	return i.watch(ctx, l, func() { c.setContact(i, nil) })
}

func (i *informer) request(l *link, namespace string, options metav1.ListOptions) *rest.Request {
	options.LabelSelector, options.FieldSelector = i.selector, i.fields
	return l.request(http.MethodGet, i.resource, namespace).
		SetHeader("Accept", runtime.ContentTypeProtobuf+", "+runtime.ContentTypeJSON).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// page names no version, which asks for the latest. A server's cache may be far behind
// what lbd has seen: old renewals would look new, and deleted objects return.
func (i *informer) page(ctx context.Context, l *link, namespace string, options metav1.ListOptions) (runtime.Object, metav1.ListInterface, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	page, err := i.request(l, namespace, options).Do(ctx).Get()
	if err != nil {
		return nil, nil, err
	}
	about, err := meta.ListAccessor(page)
	return page, about, err
}

// checkVersion forgets a version that no watch should resume from. One from before
// etcd was restored lies in the future, and its watch would be silent.
//
// It also proves that the server answers: client-go passes off a connection that is
// reset as a watch that has ended.
func (i *informer) checkVersion(ctx context.Context, l *link) error {
	if !i.resumes || i.version == "" {
		i.version = ""
		return nil
	}
	_, about, err := i.page(ctx, l, cmp.Or(i.namespace, metav1.NamespaceDefault), metav1.ListOptions{Limit: 1})
	if err != nil {
		return err
	}
	seen, seenErr := strconv.ParseUint(i.version, 10, 64)
	latest, latestErr := strconv.ParseUint(about.GetResourceVersion(), 10, 64)
	if seenErr == nil && latestErr == nil && latest < seen {
		i.version = ""
	}
	return nil
}

func (i *informer) list(ctx context.Context, l *link) error {
	adds, commits := make([]func(object), len(i.sinks)), make([]func(), len(i.sinks))
	for n, s := range i.sinks {
		adds[n], commits[n] = s.relist()
	}
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		page, about, err := i.page(ctx, l, i.namespace, options)
		if err != nil {
			return err
		}
		err = meta.EachListItem(page, func(item runtime.Object) error {
			if o, ok := item.(object); ok {
				for _, add := range adds {
					add(o)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		if options.Continue = about.GetContinue(); options.Continue == "" {
			i.version = about.GetResourceVersion()
			break
		}
	}
	for _, commit := range commits {
		commit()
	}
	return nil
}

func (i *informer) watch(ctx context.Context, l *link, opened func()) error {
	life := wait.Jitter(watchLife, 0.2)
	ctx, cancel := context.WithTimeout(ctx, life+listTimeout)
	defer cancel()
	// Bookmarks keep the version fresh while nothing of this kind changes.
	w, err := i.request(l, i.namespace, metav1.ListOptions{
		Watch: true, ResourceVersion: i.version, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(life.Seconds())),
	}).Watch(ctx)
	if err != nil {
		return err
	}
	defer w.Stop()
	opened()

	for event := range w.ResultChan() {
		if o, ok := event.Object.(object); ok {
			i.take(event.Type, o)
			continue
		}
		if err := apierrors.FromObject(event.Object); expired(err) {
			return err
		}
		if ctx.Err() != nil {
			break
		}
		// A broken connection is reported thus, but so is an event that cannot be read.
		if i.stumbled == i.version {
			i.version = ""
		}
		i.stumbled = i.version
		break
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return errors.New("the watch is stuck")
	}
	return errWatchEnded
}

func (i *informer) take(event watch.EventType, o object) {
	for _, s := range i.sinks {
		switch event {
		case watch.Added, watch.Modified:
			s.put(o)
		case watch.Deleted:
			s.remove(o)
		case watch.Bookmark, watch.Error:
		}
	}
	i.version = o.GetResourceVersion()
}

// expired reports whether the server no longer has the version of a watch, or of a page.
func expired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }
