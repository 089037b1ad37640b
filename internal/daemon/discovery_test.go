package daemon

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

var someService = model.Endpoints{Namespace: "n", Service: "s"}

// clustered is [unprobed] with endpoints and drain Leases. It has no client, so
// the test says what the API would.
func clustered(ports ...uint16) *config.Config {
	cfg := unprobed("p", ports...)
	cfg.Pools[0].Endpoints, cfg.Pools[0].Lease = &someService, &model.Lease{Namespace: "n"}
	return cfg
}

func pod(name string, port uint16) model.Endpoint {
	return model.Endpoint{Name: name, Address: loopback(port), Listing: pool.ListedReady, TCP: true}
}

// boot is a start of lbd that decides only when the test has it step.
func boot(t *testing.T, path dataPath, stateDir string, cfg *config.Config) *daemon {
	t.Helper()
	proxy := l7.New(l7.Options{})
	t.Cleanup(proxy.Close)
	d := &daemon{controller: newController(tiers{path, proxy}, discard)}
	if err := d.restore(stateDir); err != nil {
		t.Fatal(err)
	}
	mustConfigure(t, d.controller, cfg)
	return d
}

func (d *daemon) list(endpoints ...model.Endpoint) {
	d.memory.setEndpoints(someService, endpoints)
	d.step()
}

func (d *daemon) pass(span time.Duration) {
	for range span / pool.Tick {
		time.Sleep(pool.Tick)
		d.readTraffic()
		d.step()
	}
}

func (d *daemon) expectNames(t *testing.T, want string) {
	t.Helper()
	var names []string
	for _, b := range d.snapshot("p").Backends {
		names = append(names, b.Name)
	}
	if got := strings.Join(names, " "); got != want {
		t.Fatalf("the members are %q, want %q", got, want)
	}
}

func TestEndpointsComeAndGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := &recorder{}
		d := boot(t, path, t.TempDir(), clustered(1))
		path.connect(1, 1, 1)
		d.list(pod("static", 1), pod("a", 2), pod("a", 3), pod("b1", 4), pod("listen", 80))
		path.expect(t, "1=100 2=100 3=100 4=100")
		d.expectNames(t, "b1 a a@127.0.0.1:3 b1@127.0.0.1:4")

		d.list(pod("a", 5))
		d.pass(10 * time.Second)
		path.expect(t, "1=100 5=100 2=0 3=0")
		d.expectNames(t, "b1 a a@127.0.0.1:2 a@127.0.0.1:3")
		mustConfigure(t, d.controller, clustered(1))
		d.list(pod("back", 3), pod("a", 5))
		path.expect(t, "1=100 3=100 5=100 2=0")
		d.pass(51 * time.Second)
		path.expect(t, "1=100 3=100 5=100 2=drain_timeout")

		mustConfigure(t, d.controller, unprobed("p", 1))
		d.pass(5 * time.Second)
		path.expect(t, "1=100 3=0")
	})
}

func TestAPoolMayBeEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := &recorder{}
		d := boot(t, path, t.TempDir(), clustered())
		d.list(pod("a", 1))
		d.list()
		d.pass(5 * time.Second)
		path.expect(t, "")
		if status, err := d.Status(); err != nil || !status.Ready || len(status.Pools) != 1 {
			t.Errorf("the status is %+v, %v", status, err)
		}
		d.list(pod("a", 1))
		path.expect(t, "1=100")
	})
}

func TestBackendsStandInUntilTheAPIAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := &recorder{}
		d := boot(t, path, t.TempDir(), unprobed("p", 1, 2))
		mustConfigure(t, d.controller, clustered())
		d.pass(time.Minute)
		path.expect(t, "1=100 2=100")
		d.list(pod("b", 2), pod("c", 3))
		path.expect(t, "2=100 3=100 1=0")

		// The pins are all that a process with another stateDir has.
		d = boot(t, path, t.TempDir(), clustered(4))
		d.pass(time.Minute)
		path.expect(t, "4=100 2=100 3=100")
	})
}

// choosy refuses any plan that has certain backends.
type choosy struct {
	recorder
	refused []uint16
}

func (c *choosy) Apply(services []l4.Service) error {
	if slices.ContainsFunc(services[0].Backends, func(b l4.Backend) bool { return slices.Contains(c.refused, b.Address.Port()) }) {
		return errors.New("too many interfaces")
	}
	return c.recorder.Apply(services)
}

func TestAnEndpointThatTheDataPathRefusesHarmsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, dir := &choosy{refused: []uint16{2, 5}}, t.TempDir()
		d := boot(t, path, dir, clustered())
		d.list(pod("a", 1), pod("b", 2), pod("c", 3), pod("d", 4), pod("e", 5))
		path.expect(t, "1=100 3=100 4=100")
		if got, want := d.group("p").found.trouble(), "left out 2 endpoints, such as 127.0.0.1:2: too many interfaces"; got != want || d.applyErr != nil {
			t.Errorf("the trouble is %q and %v, want %q", got, d.applyErr, want)
		}

		mustConfigure(t, d.controller, clustered())
		d.saveMemory()
		path = &choosy{refused: path.refused} // a reboot
		d = boot(t, path, dir, clustered())
		d.step()
		path.expect(t, "1=100 3=100 4=100")
		path.refused = nil
		d.pass(admissionRetry)
		path.expect(t, "1=100 2=100 3=100 4=100 5=100")
	})
}

func TestUnfitEndpointsAreLeftOut(t *testing.T) {
	dsr := func(s *model.Service) {
		s.Forward, s.Listen = l4.DSR, []netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:1")}
	}
	for want, tc := range map[string]struct {
		edit    func(*model.Service)
		address string
	}{
		"not one host's address":  {func(*model.Service) {}, "[fe80::1]:1"},
		"not listed for udp":      {func(s *model.Service) { s.Protocol = l4.UDP }, "127.0.0.1:1"},
		"would forward to itself": {func(s *model.Service) { s.Listen[0] = netip.MustParseAddrPort("0.0.0.0:1") }, "127.0.0.1:1"},
		"cannot change the port":  {dsr, "127.0.0.1:2"},
		"this node, which dsr":    {dsr, "127.0.0.1:1"},
	} {
		path, cfg := &recorder{}, clustered()
		tc.edit(&cfg.Services[0])
		d := boot(t, path, t.TempDir(), cfg)
		d.list(model.Endpoint{Name: "a", Address: netip.MustParseAddrPort(tc.address), TCP: true})
		path.expect(t, "")
		if got := d.group("p").found.trouble(); !strings.Contains(got, want) {
			t.Errorf("the trouble is %q, want %q", got, want)
		}
	}
}

func TestAFullPoolKeepsTheMembersThatItHas(t *testing.T) {
	for listens, room := range map[uint16]int{1: limit.Backends, 20: limit.Targets / 20} {
		cfg := clustered(1)
		for port := range listens - 1 {
			cfg.Services[0].Listen = append(cfg.Services[0].Listen, loopback(81+port))
		}
		d := boot(t, &recorder{}, t.TempDir(), cfg)
		var endpoints []model.Endpoint
		for i := range uint16(limit.Backends + 10) {
			endpoints = append(endpoints, pod(fmt.Sprint("pod-", i), 1000+i))
		}
		oldest := endpoints[len(endpoints)-1]
		d.list(oldest)
		d.list(endpoints...)
		if got := d.snapshot("p").Backends; len(got) != room || got[room-1].Name != oldest.Name || got[room-1].Removed {
			t.Errorf("with %d listen addresses there are %d members, want %d that end with %s", listens, len(got), room, oldest.Name)
		}
	}
}

func TestAnUnreadableMemoryIsSetAside(t *testing.T) {
	for _, text := range []string{`{"version": 2}`, `{"version": 1, "services": 3}`, ""} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "kubernetes.json"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		d := boot(t, &recorder{}, dir, clustered())
		d.list(pod("a", 1))
		d.saveMemory()
		aside, _ := filepath.Glob(filepath.Join(dir, "kubernetes.json.*"))
		if len(aside) != 1 {
			t.Fatalf("for %q, the files set aside are %q", text, aside)
		}
		if kept, err := os.ReadFile(aside[0]); err != nil || string(kept) != text {
			t.Errorf("%q was kept as %q, %v", text, kept, err)
		}
		d = boot(t, &recorder{}, dir, clustered())
		d.step()
		d.expectNames(t, "a")
	}
}
