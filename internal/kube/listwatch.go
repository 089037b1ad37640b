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
	// listTimeout is the timeout for each page of a list.
	listTimeout = 10 * time.Second
	pageSize    = 500
	// watchLife is how long each watch lasts, which limits how long a watch can be stuck on a live connection.
	watchLife = time.Minute
)

// errWatchEnded is the normal end of a watch: its time was up, or its server is shutting down.
var errWatchEnded = errors.New("the watch ended")

// listAndWatch lists the objects if necessary, and then watches them. It returns why it stopped.
func (c *Client) listAndWatch(ctx context.Context, i *informer, conn *connection) error {
	// client-go's log lines are dropped here, since client-go also returns the errors that it logs.
	ctx, end := context.WithCancel(klog.NewContext(ctx, klog.Logger{}))
	defer end()
	defer context.AfterFunc(conn.open, end)()

	if err := i.checkVersion(ctx, conn); err != nil {
		return err
	}
	if i.version == "" {
		stale := i.selection.staleNames()
		if err := i.list(ctx, conn); err != nil {
			return err
		}
		i.selection.markRead(stale)
	}
	return i.watch(ctx, conn, func() { c.setState(i, nil) })
}

func (i *informer) request(conn *connection, namespace string, options metav1.ListOptions) *rest.Request {
	options.LabelSelector, options.FieldSelector = i.labels, i.fields
	return conn.request(http.MethodGet, i.kind, namespace).
		SetHeader("Accept", i.kind.accept(options.Watch)).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// page reads one page of a list. The request has no resource version, which makes the server return the latest data.
// With a version, the server could answer from its cache. That cache may be far behind what lbd has seen, which would
// make old Lease renewals look new and bring deleted objects back.
func (i *informer) page(ctx context.Context, conn *connection, namespace string, options metav1.ListOptions) (runtime.Object, metav1.ListInterface, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	page, err := i.request(conn, namespace, options).Do(ctx).Get()
	if err != nil {
		return nil, nil, err
	}
	listMeta, err := meta.ListAccessor(page)
	return page, listMeta, err
}

// checkVersion clears the informer's version if a watch cannot resume from it. After etcd is restored
// from a backup, the version is ahead of the server's, and a watch from it would get no events.
//
// The request also shows that the server answers, which a watch does not: client-go reports a reset
// connection as a watch that ended normally.
func (i *informer) checkVersion(ctx context.Context, conn *connection) error {
	if !i.resumes || i.version == "" {
		i.version = ""
		return nil
	}
	_, listMeta, err := i.page(ctx, conn, cmp.Or(i.namespace, metav1.NamespaceDefault), metav1.ListOptions{Limit: 1})
	if err != nil {
		return err
	}
	seen, seenErr := strconv.ParseUint(i.version, 10, 64)
	latest, latestErr := strconv.ParseUint(listMeta.GetResourceVersion(), 10, 64)
	if seenErr == nil && latestErr == nil && latest < seen {
		i.version = ""
	}
	return nil
}

// list reads all objects in pages, and replaces the sinks' contents with them.
func (i *informer) list(ctx context.Context, conn *connection) error {
	adds, commits := make([]func(object), len(i.sinks)), make([]func(), len(i.sinks))
	for n, s := range i.sinks {
		adds[n], commits[n] = s.relist()
	}
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		page, listMeta, err := i.page(ctx, conn, i.namespace, options)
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
		if options.Continue = listMeta.GetContinue(); options.Continue == "" {
			i.version = listMeta.GetResourceVersion()
			break
		}
	}
	for _, commit := range commits {
		commit()
	}
	return nil
}

// watch passes each change to the sinks until the watch ends. It calls opened once the server has accepted the watch.
func (i *informer) watch(ctx context.Context, conn *connection, opened func()) error {
	life := wait.Jitter(watchLife, 0.2)
	ctx, cancel := context.WithTimeout(ctx, life+listTimeout)
	defer cancel()
	// Bookmarks keep the version current while no object of this kind changes.
	w, err := i.request(conn, i.namespace, metav1.ListOptions{
		Watch: true, ResourceVersion: i.version, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(life.Seconds())),
	}).Watch(ctx)
	if err != nil {
		return err
	}
	defer w.Stop()
	opened()

	for {
		var event watch.Event
		select {
		case event = <-w.ResultChan():
		case <-i.selection.changes():
			if err := i.readStale(ctx, conn); err != nil {
				return err
			}
			continue
		}
		if event.Type == "" { // The channel is closed.
			break
		}
		if o, ok := event.Object.(object); ok {
			i.dispatch(event.Type, o)
			continue
		}
		if err := apierrors.FromObject(event.Object); isExpired(err) {
			return err
		}
		if ctx.Err() != nil {
			break
		}
		// This is a broken connection or an event that cannot be decoded. A watch from the same version would get that
		// event again, so after a second failure at one version the informer starts over with a list.
		if i.brokeAt == i.version {
			i.version = ""
		}
		i.brokeAt = i.version
		break
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return errors.New("the watch is stuck")
	}
	return errWatchEnded
}

func (i *informer) dispatch(event watch.EventType, o object) {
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
