package gateway

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

var testSettings = model.Gateways{ControllerName: "example.com/lbd"}

// cluster holds objects, and translates them as lbd would.
type cluster struct {
	resource.Set
	t          testing.TB
	clock      int64
	translator Translator
	// addresses holds the answers to requests. A Gateway that has none gets the next of 192.0.2.1, 192.0.2.2 and so on.
	addresses model.Addresses
	result    *resource.Translation
}

// newCluster returns a cluster with the GatewayClass lbd and the given objects.
func newCluster(t testing.TB, documents ...string) *cluster {
	t.Helper()
	c := &cluster{t: t, addresses: model.Addresses{Assigned: map[model.Origin]model.Assignment{}}}
	c.apply(`{kind: GatewayClass, metadata: {name: lbd}, spec: {controllerName: example.com/lbd}}`)
	c.apply(documents...)
	return c
}

// apply creates or replaces objects, which are YAML documents that need no apiVersion. The default namespace is shop, and
// each new object is a second newer than the last.
func (c *cluster) apply(documents ...string) {
	c.t.Helper()
	for document := range strings.SplitSeq(strings.Join(documents, "\n---\n"), "\n---\n") {
		var header metav1.TypeMeta
		if err := yaml.Unmarshal([]byte(document), &header); err != nil {
			c.t.Fatalf("%v in %s", err, document)
		}
		if strings.TrimSpace(document) == "" {
			continue
		}
		list := c.list(header.Kind)
		value := reflect.New(list.Type().Elem().Elem())
		if err := yaml.UnmarshalStrict([]byte(document), value.Interface()); err != nil {
			c.t.Fatalf("%v in %s", err, document)
		}
		object, _ := reflect.TypeAssert[metav1.Object](value)
		if !slices.Contains([]string{"GatewayClass", "Namespace"}, header.Kind) {
			object.SetNamespace(cmp.Or(object.GetNamespace(), "shop"))
		}
		c.clock++
		object.SetCreationTimestamp(metav1.NewTime(time.Unix(c.clock, 0)))
		object.SetGeneration(1)
		if old := c.remove(header.Kind, object.GetNamespace()+"/"+object.GetName()); old != nil {
			object.SetCreationTimestamp(old.GetCreationTimestamp())
			object.SetGeneration(old.GetGeneration() + 1)
		}
		list.Set(reflect.Append(list, value))
	}
}

// remove deletes an object and returns it, or nil if there is none.
func (c *cluster) remove(kind, name string) (removed metav1.Object) {
	list, origin := c.list(kind), originNamed(kind, name)
	kept := reflect.MakeSlice(list.Type(), 0, list.Len()+1)
	for _, value := range list.Seq2() {
		if object, _ := reflect.TypeAssert[metav1.Object](value); object.GetNamespace() == origin.Namespace && object.GetName() == origin.Name {
			removed = object
		} else {
			kept = reflect.Append(kept, value)
		}
	}
	list.Set(kept)
	return removed
}

// list returns the field of the Set that holds a kind.
func (c *cluster) list(kind string) reflect.Value {
	for _, field := range reflect.ValueOf(&c.Set).Elem().Fields() {
		if field.Kind() == reflect.Slice && field.Type().Elem().Elem().Name() == kind {
			return field
		}
	}
	c.t.Fatalf("lbd reads no kind %q", kind)
	return reflect.Value{}
}

// originNamed takes "namespace/name", or a name in the namespace shop.
func originNamed(kind, name string) model.Origin {
	namespace, name, ok := strings.Cut(name, "/")
	if !ok {
		namespace, name = "shop", namespace
	}
	return model.Origin{Kind: model.Kind(kind), Namespace: namespace, Name: name}
}

// translate answers the requests for addresses, and checks that both tiers accept the model.
func (c *cluster) translate() *resource.Translation {
	c.t.Helper()
	for _, request := range new(Translator).Translate(c.Set, testSettings, nil).Requests {
		if _, answered := c.addresses.Assigned[request.Object]; !answered {
			next := netip.MustParseAddr(fmt.Sprint("192.0.2.", len(c.addresses.Assigned)+1))
			c.addresses.Assigned[request.Object] = model.Assignment{Addresses: []netip.Addr{next}}
		}
	}
	c.result = c.translator.Translate(c.Set, testSettings, &c.addresses)
	if err := checkTiers(c.result.Model); err != nil {
		c.t.Fatal(err)
	}
	return c.result
}

// checkTiers returns the reason for which a tier would refuse a model.
func checkTiers(m *model.Model) error {
	proxy := l7.New(l7.Options{})
	defer proxy.Close()
	if err := proxy.Apply(configOf(m)); err != nil {
		return err
	}
	var services []l4.Service
	for _, s := range m.Services {
		service := l4.Service{
			Name: s.Name, Listen: s.Listen, Protocol: s.Protocol, Forward: s.Forward, Balance: s.Balance,
			VIP: s.VIP, IdleTimeout: s.IdleTimeout,
		}
		if table := m.RouteTables[s.TableName()]; table != nil {
			service.SNI, service.TLS = table.SNI, &tls.Config{}
		}
		for _, p := range m.Pools {
			if slices.ContainsFunc(service.SNI, func(r l4.SNIRoute) bool { return r.Pool == p.Name }) {
				service.Pools = append(service.Pools, l4.Pool{Name: p.Name})
			}
		}
		if s.Pool != "" && !slices.ContainsFunc(m.Pools, func(p *model.Pool) bool { return p.Name == s.Pool }) {
			return fmt.Errorf("the model lacks the pool %s of %s", s.Pool, s.Name)
		}
		services = append(services, service)
	}
	return checkL4(services)
}

// closedBalancer still finds the faults of the services that it is given, but changes nothing on the host.
var closedBalancer = sync.OnceValues(func() (*l4.Balancer, error) {
	b, err := l4.Open(l4.Options{Hook: l4.HookUserspace})
	if err != nil {
		return nil, err
	}
	return b, b.Close()
})

func checkL4(services []l4.Service) error {
	b, err := closedBalancer()
	if err != nil {
		return err
	}
	if faults, refused := errors.AsType[l4.ServiceErrors](b.Apply(services)); refused {
		return faults
	}
	return nil
}

func TestTheRigNoticesWhatTheL4TierRefuses(t *testing.T) {
	if checkL4([]l4.Service{{Name: "no listen address"}}) == nil {
		t.Error("the service passes")
	}
}

// configOf returns the L7 tier's config for a model, with every endpoint ready and without the listeners' TLS.
func configOf(m *model.Model) l7.Config {
	var config l7.Config
	for _, p := range m.Pools {
		pool := l7.Pool{Name: p.Name, Protocol: p.Protocol, TLS: p.TLS, RetryBudget: &p.RetryBudget}
		for _, e := range p.Discovered {
			pool.Backends = append(pool.Backends, l7.Backend{Address: e.Address, Weight: 1})
		}
		config.Pools = append(config.Pools, pool)
	}
	for _, s := range m.Services {
		if s.L7 == nil {
			continue
		}
		service := l7.Service{Name: s.Name, Balance: s.L7.Balance, Limits: s.L7.Limits, IdleTimeout: s.IdleTimeout}
		for _, r := range m.RouteTables[s.TableName()].Routes {
			service.Routes = append(service.Routes, r.Route)
		}
		config.Services = append(config.Services, service)
	}
	return config
}

// conditions returns conditions from the last translation. subject is like "Gateway web", and may end with the name of
// one of its listeners, or for a route or a policy with the name of one of its parents.
func (c *cluster) conditions(subject string) []metav1.Condition {
	words := append(strings.Fields(subject), "")
	origin, part, statuses := originNamed(words[0], words[1]), words[2], c.result.Statuses
	found := map[string][]metav1.Condition{}
	if s := statuses.GatewayClasses[originNamed(words[0], "/"+words[1])]; s != nil {
		found[""] = s.Conditions
	}
	if s := statuses.Gateways[origin]; s != nil {
		found[""] = s.Conditions
		for _, l := range s.Listeners {
			found[string(l.Name)] = l.Conditions
		}
	}
	if s := statuses.ListenerSets[origin]; s != nil {
		found[""] = s.Conditions
		for _, l := range s.Listeners {
			found[string(l.Name)] = l.Conditions
		}
	}
	if s := statuses.Routes[origin]; s != nil {
		found[""] = s.Parents[0].Conditions
		for _, p := range s.Parents {
			found[string(p.ParentRef.Name)] = p.Conditions
		}
	}
	if s := statuses.Policies[origin]; s != nil {
		found[""] = s.Ancestors[0].Conditions
		for _, a := range s.Ancestors {
			found[string(a.AncestorRef.Name)] = a.Conditions
		}
	}
	return found[part]
}

// expect checks some of the conditions of a subject. Each is like "Accepted=False/NotAllowed", or like "Accepted" for
// "Accepted=True/Accepted".
func (c *cluster) expect(subject string, want ...string) {
	c.t.Helper()
	var got []string
	for _, condition := range c.conditions(subject) {
		got = append(got, fmt.Sprintf("%s=%s/%s", condition.Type, condition.Status, condition.Reason))
	}
	for _, w := range want {
		if !slices.Contains(got, w) && !slices.Contains(got, w+"=True/"+w) {
			c.t.Errorf("%s has the conditions %q, want %s", subject, got, w)
		}
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := gocmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{})); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
