package rolling

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	core "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/fleet"
	"github.com/lbd/lbd/test/internal/rig"
	"github.com/lbd/lbd/test/internal/rig/kuberig"
)

// The ConfigMaps that subscribers follow. Only the first keeps changing.
const loudTopic, quietTopic = "loud", "quiet"

// subscriber is a client with an informer on one ConfigMap, and no other traffic.
type subscriber struct {
	topic string
	store cache.Store
	dials atomic.Int32
}

// publisher changes the topics, and reaches a server directly so that lbd does not count it.
type publisher struct {
	api core.ConfigMapInterface
	n   int
}

func (p *publisher) publish(ctx context.Context, topic string) error {
	p.n++
	_, err := p.api.Update(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: topic}, Data: map[string]string{"n": strconv.Itoa(p.n)},
	}, metav1.UpdateOptions{})
	return err
}

func TestResetsEvenTheAPIServersAndInformersRecover(t *testing.T) {
	r := rig.New(t, rig.Mode{Forward: l4.NAT, Hook: l4.HookXDP, Balance: l4.LeastConn})
	x := newRoll(r)
	r.StartLBD()
	for _, s := range x.Servers {
		s.AwaitReadyInLBD()
	}
	direct := x.Servers[0].AdminConfig()
	direct.QPS = -1
	api, err := core.NewForConfig(direct)
	rig.Check(t, err)
	_, err = api.Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fleet.Namespace}}, metav1.CreateOptions{})
	rig.Check(t, err)
	p := &publisher{api: api.ConfigMaps(fleet.Namespace)}
	for _, topic := range []string{loudTopic, quietTopic} {
		_, err = p.api.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: topic}}, metav1.CreateOptions{})
		rig.Check(t, err)
	}
	for _, balance := range []l4.Balance{l4.LeastConn, l4.Maglev} {
		x.testReset(p, balance)
	}
}

func (x *roll) testReset(p *publisher, balance l4.Balance) {
	r, t := x.Rig, x.Rig.T
	ctx, cancel := context.WithCancel(t.Context())
	var informers sync.WaitGroup
	defer informers.Wait()
	defer cancel()

	// The last server is out while the clients come, as at the end of a roll.
	last := x.Servers[2]
	for _, s := range x.Servers {
		r.AwaitConnections(s.Name, 0)
	}
	r.MustRun("drain", "pool/"+last.Name, "--wait")
	var subscribers []*subscriber
	for i := range 60 {
		// Each pair goes to both servers, so both get ten quiet clients, old and new.
		subscribers = append(subscribers, x.follow(ctx, &informers, []string{loudTopic, quietTopic, loudTopic}[i/2%3]))
	}
	r.MustRun("undrain", "pool/"+last.Name)
	last.AwaitReadyInLBD()
	r.Config.Mode.Balance = balance
	r.Reload()
	x.awaitWatches("30/30/0")
	fewest, resets := x.watches().FewestMoves(), r.Status().Resets["rebalance"]

	var output string
	rig.During(t, func() {
		r.MustRun("rebalance", "service")
		r.MustRun("rebalance", "service", "--reset", "--dry-run")
		output = r.MustRun("rebalance", "service", "--reset")
	}, func() error {
		time.Sleep(50 * time.Millisecond)
		return p.publish(ctx, loudTopic)
	})
	t.Logf("under %s:\n%s", balance, output)
	if want := fmt.Sprintf("Reset %d connections", fewest); !strings.Contains(output, want) {
		t.Errorf("%q is missing", want)
	}
	x.awaitWatches("22/22/16")
	p.expectFollowed(t, subscribers)

	again := map[string]int{}
	for _, f := range subscribers {
		again[f.topic] += int(f.dials.Load()) - 1
	}
	if resets = r.Status().Resets["rebalance"] - resets; again[loudTopic] > 0 || again[quietTopic] != fewest || resets != uint64(fewest) {
		t.Errorf("lbd counts %d resets, and the clients connected again %v times; want %d, all quiet", resets, again, fewest)
	}
	if skew := r.Metrics().Sum("lbd_pool_skew_ratio", `measure="connections"`); skew > fleet.Even {
		t.Errorf("the connection skew is %v", skew)
	}
}

// follow returns once the informer has its first list. Its connection ends with ctx.
func (x *roll) follow(ctx context.Context, running *sync.WaitGroup, topic string) *subscriber {
	r, f := x.Rig, &subscriber{topic: topic}
	config := x.Config(r.Client, kuberig.APIVIP(r), kuberig.AsAdmin)
	config.UserAgent = "fleet" // the meter counts no other
	config.Dial = func(dialling context.Context, network, address string) (net.Conn, error) {
		conn, err := r.Client.Dial(dialling, network, address)
		if err == nil {
			f.dials.Add(1)
			context.AfterFunc(ctx, func() { conn.Close() })
		}
		return conn, err
	}
	api, err := core.NewForConfig(config)
	rig.Check(r.T, err)
	source := cache.NewListWatchFromClient(api.RESTClient(), "configmaps", fleet.Namespace, fields.OneTermEqualSelector("metadata.name", topic))
	informer := cache.NewSharedIndexInformer(source, &corev1.ConfigMap{}, 0, nil)
	f.store = informer.GetStore()
	running.Go(func() { informer.RunWithContext(ctx) })
	eventually.Succeeds(r.T, rig.Patience, func() error { return f.has("") })
	return f
}

// has takes an empty n for any.
func (f *subscriber) has(n string) error {
	matches := func(item any) bool { return n == "" || item.(*corev1.ConfigMap).Data["n"] == n }
	if !slices.ContainsFunc(f.store.List(), matches) {
		return fmt.Errorf("an informer on %s has not seen version %q", f.topic, n)
	}
	return nil
}

func (p *publisher) expectFollowed(t *testing.T, subscribers []*subscriber) {
	t.Helper()
	latest := map[string]string{}
	for _, topic := range []string{loudTopic, quietTopic} {
		rig.Check(t, p.publish(t.Context(), topic))
		latest[topic] = strconv.Itoa(p.n)
	}
	for _, f := range subscribers {
		eventually.Succeeds(t, rig.Patience, func() error { return f.has(latest[f.topic]) })
	}
}

// awaitWatches goes by the servers' own logs.
func (x *roll) awaitWatches(want string) {
	x.Rig.T.Helper()
	eventually.Succeeds(x.Rig.T, rig.Patience, func() error {
		if got := x.watches().String(); got != want {
			return fmt.Errorf("the servers have %s watches, want %s", got, want)
		}
		return nil
	})
}
