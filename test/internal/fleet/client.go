package fleet

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	core "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

const (
	// writeRate is how many objects a fleet creates in a second.
	writeRate = 20
	// A busy informer sees one of so many shards, which keeps the fan-out cheap.
	shards     = 5
	shardLabel = "shard"

	readObject = "settings"
	userAgent  = "fleet"
)

// watchScope is what an informer follows: a shard of the ConfigMaps, or the Secrets.
type watchScope string

const secrets watchScope = "secrets"

func shard(n int) watchScope { return watchScope(strconv.Itoa(n % shards)) }

type client struct {
	name     string
	observer *observer
	api      core.CoreV1Interface
	informer *informer
}

func newClient(i int, o Options, w *observer) (*client, error) {
	config := rest.CopyConfig(o.Config)
	config.UserAgent, config.QPS, config.Timeout = userAgent, -1, 0
	// With a dialer, client-go shares no transport.
	config.Dial, config.WrapTransport = w.dial, w.wrap
	config.ContentType = runtime.ContentTypeJSON
	if i%2 == 0 {
		config.ContentType = runtime.ContentTypeProtobuf
	}
	config.AcceptContentTypes = config.ContentType
	api, err := core.NewForConfig(config)
	if err != nil {
		return nil, err
	}

	// The quiet clients connect first and together, so that a round-robin balancer
	// gives each server its share of them.
	follows := shard(i)
	if i < o.Quiet {
		follows = secrets
	}
	name := fmt.Sprint("client", i)
	return &client{name, w, api, &informer{client: name, watchScope: follows, api: api.RESTClient(), observer: w}}, nil
}

// offer starts requests on a fixed schedule, until stop is closed.
func (f *Fleet) offer(ctx context.Context, stop <-chan struct{}, rate int) {
	began, writes := time.Now(), 0
	for i := 0; ; i++ {
		select {
		case <-stop:
			return
		case <-time.After(time.Until(began.Add(time.Duration(i) * time.Second / time.Duration(rate)))):
		}
		c := f.clients[i%len(f.clients)]
		request := c.read
		if rand.IntN(rate) < writeRate {
			n := writes
			request = func(ctx context.Context) error { return c.write(ctx, n) }
			writes++
		}
		f.load.Go(func() { _ = f.observer.call(ctx, c.name, request) }) // It keeps the error.
	}
}

// read is served from the apiserver's cache.
func (c *client) read(ctx context.Context) error {
	_, err := c.api.ConfigMaps(Namespace).Get(ctx, readObject, metav1.GetOptions{ResourceVersion: "0"})
	return err
}

// write fails with a conflict if a balancer runs it twice.
func (c *client) write(ctx context.Context, n int) error {
	object := &corev1.ConfigMap{ObjectMeta: named(fmt.Sprint("object", n))}
	object.Labels = map[string]string{shardLabel: string(shard(n))}
	_, err := c.api.ConfigMaps(Namespace).Create(ctx, object, metav1.CreateOptions{})
	return err
}

// finalVersions writes one event for the quiet informers to receive, and returns the versions of all the
// objects.
func (c *client) finalVersions(ctx context.Context) (map[watchScope][]version, error) {
	written := map[watchScope][]version{}
	return written, c.observer.call(ctx, c.name, func(ctx context.Context) error {
		secret, err := c.api.Secrets(Namespace).Create(ctx, &corev1.Secret{ObjectMeta: named("last")}, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		written[secrets] = []version{parseVersion(secret.ResourceVersion)}
		list, err := c.api.ConfigMaps(Namespace).List(ctx, metav1.ListOptions{LabelSelector: shardLabel})
		if err != nil {
			return err
		}
		for _, object := range list.Items {
			s := watchScope(object.Labels[shardLabel])
			written[s] = append(written[s], parseVersion(object.ResourceVersion))
		}
		return nil
	})
}
