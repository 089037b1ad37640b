package test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/maps"
)

// releasedLBD is the first release, which the Makefile builds from its commit.
const releasedLBD = "lbd-c1c0ccb"

// install puts a program at the path from which the node's lbd starts, as a package does.
func (n *siteNode) install(program string) {
	n.t.Helper()
	n.program = filepath.Join(n.dir, "lbd")
	_ = os.Remove(n.program)
	check(n.t, os.Symlink(program, n.program))
}

func (n *siteNode) installRelease() {
	n.t.Helper()
	path, err := filepath.Abs(installed(n.t, releasedLBD).Path)
	check(n.t, err)
	n.install(path)
}

func (n *siteNode) upgrades() *upgradeRig { return &upgradeRig{rig: n.rig, log: n.log} }

// awaitOwnLayout returns once the pins are all of this build's layout, with the config's size.
func (n *siteNode) awaitOwnLayout() {
	n.t.Helper()
	want := []string{filepath.Join(n.config.pinDir, fmt.Sprint("lbd-v", maps.Layout()))}
	eventually.Succeeds(n.t, patience, func() error {
		pins, err := filepath.Glob(filepath.Join(n.config.pinDir, "lbd-v*"))
		if size := n.status().MaxFlows; !slices.Equal(pins, want) || size != n.config.maxFlows {
			return errors.Join(fmt.Errorf("the pins are %v with %d flows, want %v with %d", pins, size, want, n.config.maxFlows), err)
		}
		return nil
	})
}

// serviceYAML is a line of a config's services.
func (k flowKind) serviceYAML(keys ...string) string {
	return fmt.Sprintf("  - {name: %s, protocol: %s, listen: [%q, %q], balance: least-conn%s}\n",
		k.name, k.protocol, net.JoinHostPort(k.ip, echoPort), net.JoinHostPort(twin(k.ip), echoPort), moreKeys(keys))
}

// releaseRig is one node that runs the release, with flows of every forwarding mode and
// protocol, and backends in every state. least-conn cannot place a lost flow again.
type releaseRig struct {
	*siteNode
	held flowSets
}

const (
	flowsOfEachKind = 1000
	releaseMaxFlows = 65536
)

func newReleaseRig(s *site) *releaseRig {
	t := s.t
	t.Helper()
	r := &releaseRig{siteNode: s.nodes[0]}
	r.config.maxFlows = releaseMaxFlows
	r.config.setPoolKey("health", shortProbes)
	kinds := r.serveEveryMode()
	failing, frozen := s.backends[1], s.backends[2]
	frozen.freeze()
	r.installRelease()
	r.launch()
	r.awaitReady()
	for _, b := range s.backends {
		if b != frozen {
			r.awaitBackend(b, ready)
		}
	}

	r.held = openFlows(t, flowsOfEachKind, kinds...)
	failing.turnUnready()
	r.awaitStateInEveryPool(failing, draining)
	r.awaitStateInEveryPool(frozen, down)
	return r
}

// serveEveryMode writes the services and pools, and prepares the backends for them.
func (r *releaseRig) serveEveryMode() (kinds []flowKind) {
	services := "services:\n"
	for i, forward := range []l4.Forward{l4.NAT, l4.DSR, l4.IPIP} {
		ip, pool := fmt.Sprint("10.0.0.", 110+i), "direct"
		if forward == l4.NAT {
			pool = "translated"
		}
		for _, protocol := range []l4.Protocol{l4.TCP, l4.UDP} {
			kind := flowKind{r.rig, fmt.Sprint(forward, "-", protocol), protocol, ip}
			kinds, services = append(kinds, kind), services+kind.serviceYAML("pool: "+pool, "forward: "+string(forward))
		}
		for _, b := range r.site.backends {
			r.site.prepareBackend(b, forward, ip)
		}
	}
	ipv4 := slices.DeleteFunc(slices.Clone(r.config.members), func(m member) bool { return strings.HasSuffix(m.name, "-v6") })
	r.config.body = services + "pools:\n" + r.config.poolYAML("translated", r.config.members) + r.config.poolYAML("direct", ipv4)
	return kinds
}

// prepareBackend has a backend take the first node's TCP and UDP for a listen address and its twin.
func (s *site) prepareBackend(b *backend, forward l4.Forward, listen string) {
	s.t.Helper()
	if forward == l4.NAT {
		listen = s.ipOf(b)
	}
	for _, ip := range []string{listen, twin(listen)} {
		if forward != l4.NAT {
			b.host.HoldVIP(ip)
		}
		if forward == l4.IPIP {
			b.host.Unwrap(netip.MustParseAddr(s.nodes[0].ip), netip.MustParseAddr(ip))
		}
		check(s.t, s.lab.Err())
		b.nameUDPCallers(ip)
	}
}

// backendState is what must carry over of one backend. Notes keep times to the millisecond.
type backendState struct {
	State          string
	Since, ResetAt time.Time
	DrainRequested bool
}

// backendStates has an entry for each "pool/backend".
func (r *releaseRig) backendStates() map[string]backendState {
	r.t.Helper()
	states := map[string]backendState{}
	for _, pool := range r.status().Pools {
		for _, b := range pool.Backends {
			states[pool.Name+"/"+b.Name] = backendState{b.State, b.Since, b.ResetAt, b.DrainRequested}
		}
	}
	return states
}

func (r *releaseRig) awaitStateInEveryPool(b *backend, want string) {
	r.t.Helper()
	eventually.Succeeds(r.t, patience, func() error {
		for name, got := range r.backendStates() {
			if strings.Contains(name, "/"+b.name) && (got.State != want || want == draining && got.ResetAt.IsZero()) {
				return fmt.Errorf("%s is %+v, want it %s", name, got, want)
			}
		}
		return nil
	})
}

// keepsAll runs action under load. It may lose no flow, and change no backend's state or clock.
func (r *releaseRig) keepsAll(what string, action func()) {
	r.t.Helper()
	before := r.backendStates()
	r.held.underLoad(r.t, what, action)
	sameTime := cmp.Comparer(func(a, b time.Time) bool { return a.Sub(b).Abs() < 10*time.Millisecond })
	if diff := cmp.Diff(before, r.backendStates(), sameTime); diff != "" {
		r.t.Errorf("%s changed the backends (-before +after):\n%s", what, diff)
	}
	r.expectNoResets()
}
