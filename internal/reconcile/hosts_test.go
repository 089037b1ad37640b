package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/reconcile"
	"github.com/lbd/lbd/internal/resolve"
	"github.com/lbd/lbd/internal/state"
	"github.com/lbd/lbd/pkg/l4"
)

// zone holds the addresses of host names. Lookups of any other name get no answer.
type zone struct{ sync.Map }

// set gives a name the addresses 127.0.0.N.
func (z *zone) set(host string, lastBytes ...byte) {
	var addrs []netip.Addr
	for _, n := range lastBytes {
		addrs = append(addrs, netip.AddrFrom4([4]byte{127, 0, 0, n}))
	}
	z.Store(host, addrs)
}

// resolving is an edit for [boot] that looks names up in the zone.
func (z *zone) resolving(t *testing.T) func(*reconcile.Options) {
	resolver := resolve.New(func(_ context.Context, _, host string) ([]netip.Addr, error) {
		if addrs, ok := z.Load(host); ok {
			return slices.Clone(addrs.([]netip.Addr)), nil
		}
		return nil, &net.DNSError{Err: "i/o timeout", Server: "127.0.0.1:53", IsTimeout: true}
	}, state.LoadHosts(t.TempDir(), discard), discard)
	t.Cleanup(resolver.Close)
	return func(o *reconcile.Options) { o.Resolver = resolver }
}

// named returns a config whose pool has the backends h1 at h1.test:1, and so on, and static backends on some ports.
func named(hosts uint16, static ...uint16) *config.Config {
	cfg := unprobed("p", static...)
	for port := uint16(1); port <= hosts; port++ {
		cfg.Pools[0].Hosts = append(cfg.Pools[0].Hosts, model.HostBackend{Name: fmt.Sprint("h", port), Host: fmt.Sprintf("h%d.test", port), Port: port, Weight: 2})
	}
	return cfg
}

// lookUp lets every name be looked up again.
func (n *node) lookUp() { n.pass(5*time.Second + pool.Tick) }

func TestBackendsFollowTheirHostName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		z, path := &zone{}, &recorder{}
		z.set("h1.test", 5)
		d := boot(t, path, t.TempDir(), named(2, 9), z.resolving(t))
		d.expectNames(t, "b9 h1")
		path.expect(t, "9=100 1=200")

		path.connect(1)
		z.set("h1.test", 6, 5)
		d.lookUp()
		d.expectNames(t, "b9 h1@127.0.0.5:1 h1@127.0.0.6:1")

		z.set("h1.test", 6)
		d.lookUp()
		d.expectNames(t, "b9 h1 h1@127.0.0.5:1")
		path.expect(t, "9=100 1=200 1=0")
		if got := d.snapshot("p").Backends[2].Reason; got != "no longer an address of h1.test" {
			t.Errorf("the old address drains because %q", got)
		}
		path.connect(0)
		z.Delete("h1.test")
		d.lookUp()
		path.expect(t, "9=100 1=200")
		if !d.ready() {
			t.Error("names that do not resolve keep the node unready")
		}
	})
}

func TestADrainCoversAHostNameOrOneAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		z, path, ctx := &zone{}, &recorder{}, t.Context()
		z.set("h1.test", 5, 6)
		d := boot(t, path, t.TempDir(), named(2, 9), z.resolving(t))
		expectError(t, d.Drain(ctx, backendOfP("h1@127.0.0.5:1")), "")
		path.expect(t, "9=100 1=0 1=200")
		z.set("h1.test", 5)
		d.lookUp()
		d.lookUp()
		path.expect(t, "9=100 1=0")
		expectError(t, d.Undrain(ctx, backendOfP("h1")), "")
		path.expect(t, "9=100 1=200")

		expectError(t, d.Drain(ctx, backendOfP("h1")), "")
		expectError(t, d.Drain(ctx, backendOfP("h2")), "")
		z.set("h1.test", 5, 7)
		z.set("h2.test", 8)
		d.lookUp()
		path.expect(t, "9=100 1=0 1=0 2=0")
	})
}

func TestABackendKeepsItsAddressUntilItsNewHostNameResolves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		z, path, byAddress := &zone{}, &recorder{}, unprobed("p", 1)
		byAddress.Pools[0].Backends[0].Name = "h1"
		d := boot(t, path, t.TempDir(), byAddress, z.resolving(t))
		d.load(named(1))
		path.expect(t, "1=200")

		d = boot(t, path, t.TempDir(), named(1), z.resolving(t)) // This one has only the pinned maps.
		d.lookUp()
		path.expect(t, "1=200")
		z.set("h1.test", 5)
		d.lookUp()
		d.lookUp()
		if all := d.snapshot("p").Backends; len(all) != 1 || all[0].Address.String() != "127.0.0.5:1" {
			t.Errorf("the members are %+v", all)
		}
	})
}

// refusing is a data path that cannot forward to port 2.
type refusing struct{ *recorder }

func (r refusing) ApplyPartial(services []l4.Service, mayReject func(l4.Service) bool) (rejected []l4.ServiceError, _ error) {
	for _, b := range services[0].Backends {
		if b.Address.Port() == 2 {
			rejected = append(rejected, l4.ServiceError{Service: "web", Backend: b.Address, Err: errors.New("no way there")})
		}
	}
	switch {
	case len(rejected) == 0:
		return nil, r.Apply(services)
	case !mayReject(services[0]):
		return nil, rejected[0].Err
	}
	return rejected, nil
}

func TestAnUnusableAddressHarmsNoOtherBackend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		z, path, cfg := &zone{}, &recorder{}, named(4)
		cfg.Pools[0].Hosts[2].Port = 80
		z.set("h1.test", 5)
		z.set("h2.test", 5)
		z.set("h3.test", 1)
		d := boot(t, refusing{path}, t.TempDir(), cfg, z.resolving(t))
		d.step()
		path.expect(t, "1=200")
		status, err := d.Status()
		expectError(t, err, "")
		for _, want := range []string{
			"backend p/h2  127.0.0.5:2 is left out: no way there",
			"backend p/h3  127.0.0.1:80 is left out: the service web listens there",
			"backend p/h4  h4.test does not resolve: no answer from the DNS server 127.0.0.1:53 (i/o timeout)",
		} {
			if text := status.Text(time.Now(), false); !strings.Contains(text, want) {
				t.Errorf("the status lacks %q:\n%s", want, text)
			}
		}
	})
}

func TestAPoolOfAnotherSourceMayHaveHostNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		z := &zone{}
		z.set("h1.test", 5)
		d := boot(t, &recorder{}, t.TempDir(), unprobed("file", 9), z.resolving(t))
		external := &named(1).Pools[0]
		external.Name, external.Origin = "n/s", model.Origin{Kind: model.KindService, Namespace: "n", Name: "s"}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go d.Run(ctx)
		_, err := d.Update("other", &model.Model{Pools: []*model.Pool{external}})
		expectError(t, err, "")
		synctest.Wait()
		proxyOf(d).expect(t, "n/s: 1=200")

		z.set("h1.test", 5, 6)
		time.Sleep(6 * time.Second)
		proxyOf(d).expect(t, "n/s: 1=200 1=200")
	})
}
