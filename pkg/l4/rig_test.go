package l4_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l4/internal/vip"
)

func TestMain(m *testing.M) { labtest.Main(m) }

const (
	patience = 20 * time.Second
	// port is that of every server and service, unless a test says otherwise.
	port = 80
)

var (
	kernelHooks = []l4.Hook{l4.HookXDP, l4.HookTC}
	allHooks    = []l4.Hook{l4.HookXDP, l4.HookTC, l4.HookUserspace}
	protocols   = []l4.Protocol{l4.TCP, l4.UDP}
	vips        = map[l4.Forward]place{l4.NAT: natVIP, l4.DSR: dsrVIP}
)

// rig is a balancer on the node of a network, with servers on one, two, three and
// far that go by those names.
type rig struct {
	*network
	*l4.Balancer
	opts    l4.Options
	log     *strictLog
	endings sync.Map // from a greeting to the error that ended its connection
}

func newRig(t *testing.T, opts l4.Options, options ...lab.Option) *rig {
	t.Helper()
	r := &rig{network: newNetwork(t, options...), opts: opts, log: &strictLog{t: t}}
	r.serve(t, r.far, "far", r.far.both(port)...)
	for _, m := range []*machine{r.one, r.two, r.three} {
		r.serve(t, m, m.String(), append(m.both(port), dsrVIP.both(port)...)...)
	}

	r.opts.PinDir, r.opts.MaxFlows = labtest.BPFFS(t), 4096
	if opts.Logger == nil {
		r.opts.Logger = slog.New(slog.NewTextHandler(r.log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	}
	r.open(t)
	t.Cleanup(func() {
		must(t, r.Close())
		must(t, l4.Detach(r.opts.PinDir))
	})
	return r
}

func (r *rig) open(t *testing.T) {
	t.Helper()
	balancer, err := l4.Open(r.opts)
	must(t, err)
	r.Balancer = balancer
}

// strictLog fails the test on a warning, which is how background faults show.
type strictLog struct {
	t *testing.T
	// ofVeths counts the one warning that a lab must draw.
	ofVeths atomic.Int32
}

func (l *strictLog) Write(line []byte) (int, error) {
	switch {
	case bytes.Contains(line, []byte("XDP on a veth")):
		l.ofVeths.Add(1)
	case bytes.Contains(line, []byte("interface is down")): // the test's own doing
	default:
		l.t.Errorf("%s", bytes.TrimSpace(line))
	}
	return len(line), nil
}

// each runs a subtest for each value.
func each[T ~string](t *testing.T, values []T, test func(*testing.T, T)) {
	t.Helper()
	for _, value := range values {
		t.Run(string(value), func(t *testing.T) { test(t, value) })
	}
}

// eachHook gives each hook a rig of its own.
func eachHook(t *testing.T, hooks []l4.Hook, test func(*testing.T, *rig)) {
	t.Helper()
	each(t, hooks, func(t *testing.T, hook l4.Hook) { test(t, newRig(t, l4.Options{Hook: hook})) })
}

// holdVIPs puts the usual listen addresses on the node, which saves 0.3 s of
// probing each time that the balancer would add them.
func (r *rig) holdVIPs(t *testing.T) {
	t.Helper()
	for _, addr := range append(natVIP.addrs(), dsrVIP.addrs()...) {
		r.node.withLink(t, "eth0", func(link netlink.Link) error { return vip.Add(link.Attrs().Index, addr, 0) })
	}
}

// eachKind runs a subtest for each protocol in each family.
func eachKind(t *testing.T, test func(*testing.T, l4.Protocol, family)) {
	t.Helper()
	each(t, protocols, func(t *testing.T, protocol l4.Protocol) {
		each(t, families, func(t *testing.T, f family) { test(t, protocol, f) })
	})
}

// forwards returns the modes that the rig's hook has.
func (r *rig) forwards() []l4.Forward {
	if r.opts.Hook == l4.HookUserspace {
		return []l4.Forward{l4.NAT}
	}
	return []l4.Forward{l4.NAT, l4.DSR}
}

// service returns a TCP service in both families.
func service(forward l4.Forward, machines ...*machine) l4.Service {
	s := l4.Service{Name: string(forward), Listen: vips[forward].both(port), Forward: forward}
	for _, m := range machines {
		s.Backends = append(s.Backends, backends(m.both(port)...)...)
	}
	return s
}

func backends(addresses ...netip.AddrPort) []l4.Backend {
	var all []l4.Backend
	for _, address := range addresses {
		all = append(all, l4.Backend{Address: address, Weight: 1})
	}
	return all
}

// change edits the backends of s that are on m.
func change(s l4.Service, m *machine, edit func(*l4.Backend)) {
	for i, backend := range s.Backends {
		if addr := backend.Address.Addr(); addr == m.in(ipv4) || addr == m.in(ipv6) {
			edit(&s.Backends[i])
		}
	}
}

func drain(b *l4.Backend) { b.Weight = 0 }

func (r *rig) apply(t *testing.T, services ...l4.Service) {
	t.Helper()
	must(t, r.Apply(services))
}

// applyWithUDP gives each service a twin for UDP.
func (r *rig) applyWithUDP(t *testing.T, services ...l4.Service) {
	t.Helper()
	var all []l4.Service
	for _, s := range services {
		twin := s
		twin.Name, twin.Protocol = s.Name+"-udp", l4.UDP
		all = append(all, s, twin)
	}
	r.apply(t, all...)
}

func (r *rig) stats(t *testing.T) l4.Stats {
	t.Helper()
	stats, err := r.Stats()
	must(t, err)
	return stats
}

// load is the open connections of all backends together.
type load struct{ connections, proxied int }

func (r *rig) load(t *testing.T) (sum load) {
	t.Helper()
	for _, backend := range r.stats(t).Backends {
		sum.connections += backend.Connections
		sum.proxied += backend.Proxied
	}
	return sum
}

func (r *rig) awaitLoad(t *testing.T, want load) {
	t.Helper()
	var got load
	if !eventually.Holds(patience, func() bool { got = r.load(t); return got == want }) {
		t.Fatalf("the load is %+v, want %+v", got, want)
	}
}

func (r *rig) expectInterfaces(t *testing.T, want string) {
	t.Helper()
	expectEqual(t, "the attached interfaces", fmt.Sprint(r.stats(t).Interfaces), want)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func expectError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got error %v, want one with %q", err, words)
	}
}
