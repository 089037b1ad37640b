package reconcile_test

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

	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/reconcile"
	"github.com/lbd/lbd/pkg/l4"
)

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
		d.load(clustered(1))
		d.list(pod("back", 3), pod("a", 5))
		path.expect(t, "1=100 3=100 5=100 2=0")
		d.pass(51 * time.Second)
		path.expect(t, "1=100 3=100 5=100 2=drain_timeout")

		d.load(unprobed("p", 1))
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

func TestBackendsStayInServiceUntilTheAPIAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := &recorder{}
		d := boot(t, path, t.TempDir(), unprobed("p", 1, 2))
		d.load(clustered())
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

// choosy rejects certain backends.
type choosy struct {
	recorder
	refused []uint16
}

func (c *choosy) ApplyPartial(services []l4.Service, mayReject func(l4.Service) bool) (rejected []l4.ServiceError, _ error) {
	services[0].Backends = slices.DeleteFunc(services[0].Backends, func(b l4.Backend) bool {
		refused := slices.Contains(c.refused, b.Address.Port())
		if refused {
			rejected = append(rejected, l4.ServiceError{Service: services[0].Name, Backend: b.Address, Err: errors.New("too many interfaces")})
		}
		return refused
	})
	if len(rejected) > 0 && !mayReject(services[0]) {
		return nil, rejected[0].Err
	}
	return rejected, c.Apply(services)
}

func TestAnEndpointThatTheDataPathRefusesHarmsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, dir := &choosy{refused: []uint16{2, 5}}, t.TempDir()
		d := boot(t, path, dir, clustered())
		d.list(pod("a", 1), pod("b", 2), pod("c", 3), pod("d", 4), pod("e", 5))
		path.expect(t, "1=100 3=100 4=100")
		if got, want := d.clusterProblems(), "left out 2 endpoints, such as 127.0.0.1:2: too many interfaces"; got != want || d.View().ApplyErr != nil {
			t.Errorf("the trouble is %q and %v, want %q", got, d.View().ApplyErr, want)
		}

		d.load(clustered())
		d.cache.Save()
		path = &choosy{refused: path.refused} // a reboot
		d = boot(t, path, dir, clustered())
		d.step()
		path.expect(t, "1=100 3=100 4=100")
		path.refused = nil
		d.pass(reconcile.AdmissionRetry)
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
		if got := d.clusterProblems(); !strings.Contains(got, want) {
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

func TestAnUnreadableAPICacheIsSetAside(t *testing.T) {
	for _, text := range []string{`{"version": 2}`, `{"version": 1, "services": 3}`, ""} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "kubernetes.json"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		d := boot(t, &recorder{}, dir, clustered())
		d.list(pod("a", 1))
		d.cache.Save()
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
