package test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	core "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

const namespace = "roll"

// kubeClient creates, reads and watches ConfigMaps through the VIP, over a
// connection of its own.
type kubeClient struct {
	name    string
	witness *witness
	api     core.CoreV1Interface

	// created belongs to work.
	created []string
	// seen belongs to watch, and events is its length.
	seen   []string
	events atomic.Int64
}

func newKubeClient(t *testing.T, name, token string, w *witness) *kubeClient {
	t.Helper()
	api, err := core.NewForConfig(&rest.Config{
		Host:            "https://" + net.JoinHostPort(vip, apiPort),
		BearerToken:     token,
		TLSClientConfig: rest.TLSClientConfig{CAData: w.cluster.authorities, ServerName: apiName},
		QPS:             -1,
		Dial:            w.dial,
		WrapTransport:   w.wrap,
	})
	check(t, err)
	return &kubeClient{name: name, witness: w, api: api}
}

// work creates an object and reads it back four times, each second or so,
// until stop is closed. It leaves no request half done.
func (c *kubeClient) work(ctx context.Context, stop <-chan struct{}) {
	for i := 0; ; i++ {
		select {
		case <-stop:
			return
		case <-time.After(200 * time.Millisecond):
		}
		call := c.read
		if i%5 == 0 || len(c.created) == 0 {
			call = c.create
		}
		callCtx, cancel := context.WithTimeout(ctx, patience)
		if err := call(callCtx); err != nil {
			c.witness.failedRequests.add(fmt.Errorf("%s: %w", c.name, err))
		}
		cancel()
	}
}

func (c *kubeClient) create(ctx context.Context) error {
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s-%d", c.name, len(c.created))}}
	if _, err := c.api.ConfigMaps(namespace).Create(ctx, object, metav1.CreateOptions{}); err != nil {
		return err
	}
	c.created = append(c.created, object.Name)
	return nil
}

func (c *kubeClient) read(ctx context.Context) error {
	_, err := c.api.ConfigMaps(namespace).Get(ctx, c.created[len(c.created)-1], metav1.GetOptions{})
	return err
}

// watch follows the namespace from a resource version until ctx ends. It
// resumes a watch that ends, but never lists again, so no gap is papered over.
func (c *kubeClient) watch(ctx context.Context, version string) {
	for ctx.Err() == nil {
		var err error
		if version, err = c.watchOnce(ctx, version); err != nil && ctx.Err() == nil {
			c.witness.brokenWatches.add(fmt.Errorf("%s: %w", c.name, err))
			return
		}
	}
}

func (c *kubeClient) watchOnce(ctx context.Context, version string) (reached string, err error) {
	watcher, err := c.api.ConfigMaps(namespace).Watch(ctx, metav1.ListOptions{ResourceVersion: version})
	if err != nil {
		return version, err
	}
	defer watcher.Stop()
	c.witness.openWatches.Add(1)
	defer c.witness.openWatches.Add(-1)
	for event := range watcher.ResultChan() {
		object, ok := event.Object.(*corev1.ConfigMap)
		if !ok || event.Type != watch.Added {
			return version, fmt.Errorf("event %s: %v", event.Type, event.Object)
		}
		version = object.ResourceVersion
		c.seen = append(c.seen, object.Name)
		c.events.Add(1)
	}
	return version, nil
}

// runKubeClients keeps n clients busy while action runs. Then each must have
// seen every object once. It returns how many objects there are.
func runKubeClients(t *testing.T, w *witness, n int, action func()) int {
	t.Helper()
	clients := make([]*kubeClient, n)
	for i := range clients {
		clients[i] = newKubeClient(t, fmt.Sprint("client", i), apiToken, w)
	}
	start, err := clients[0].api.Namespaces().Create(t.Context(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{})
	check(t, err)

	var workers, watchers sync.WaitGroup
	watching, stopWatching := context.WithCancel(t.Context())
	defer stopWatching()
	working, stopWorking := context.WithCancel(t.Context())
	defer stopWorking()
	for _, c := range clients {
		watchers.Go(func() { c.watch(watching, start.ResourceVersion) })
		workers.Go(func() { c.work(t.Context(), working.Done()) })
	}
	action()
	stopWorking()
	workers.Wait()

	var created []string
	for _, c := range clients {
		created = append(created, c.created...)
	}
	slices.Sort(created)
	behind := func(c *kubeClient) bool { return int(c.events.Load()) < len(created) }
	for end := time.Now().Add(patience); slices.ContainsFunc(clients, behind) && time.Now().Before(end); {
		time.Sleep(50 * time.Millisecond)
	}
	stopWatching()
	watchers.Wait()

	for _, c := range clients {
		if slices.Sort(c.seen); !slices.Equal(c.seen, created) {
			w.brokenWatches.add(fmt.Errorf("%s saw %d events, not one for each of %d objects", c.name, len(c.seen), len(created)))
		}
	}
	return len(created)
}
