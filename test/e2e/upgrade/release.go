package upgrade

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/maps"
	"github.com/lbd/lbd/test/internal/rig"
)

// awaitOwnLayout returns once the pins are all of this build's layout, with the config's size.
func awaitOwnLayout(n *rig.SiteNode) {
	n.T.Helper()
	want := []string{filepath.Join(n.Config.PinDir, fmt.Sprint("lbd-v", maps.Layout()))}
	eventually.Succeeds(n.T, rig.Patience, func() error {
		pins, err := filepath.Glob(filepath.Join(n.Config.PinDir, "lbd-v*"))
		if size := n.Status().MaxFlows; !slices.Equal(pins, want) || size != n.Config.MaxFlows {
			return errors.Join(fmt.Errorf("the pins are %v with %d flows, want %v with %d", pins, size, want, n.Config.MaxFlows), err)
		}
		return nil
	})
}

// serviceYAML is a line of a config's services.
func (k flowKind) serviceYAML(keys ...string) string {
	return fmt.Sprintf("  - {name: %s, protocol: %s, listen: [%q, %q], balance: least-conn%s}\n",
		k.name, k.protocol, net.JoinHostPort(k.ip, rig.EchoPort), net.JoinHostPort(rig.IPv6Of(k.ip), rig.EchoPort), rig.MoreKeys(keys))
}

// releaseRig is one node that runs the release, with flows of every forwarding mode and
// protocol, and backends in every state. least-conn cannot place a lost flow again.
type releaseRig struct {
	*rig.SiteNode
	held flowSets
}

const (
	flowsOfEachKind = 1000
	releaseMaxFlows = 65536
)

func newReleaseRig(s *rig.Site) *releaseRig {
	t := s.T
	t.Helper()
	r := &releaseRig{SiteNode: s.Nodes[0]}
	r.Config.MaxFlows = releaseMaxFlows
	r.Config.SetPoolKey("health", rig.ShortProbes)
	kinds := r.serveEveryMode()
	failing, frozen := s.Backends[1], s.Backends[2]
	frozen.Freeze()
	r.InstallRelease()
	r.Launch()
	r.AwaitReady()
	for _, b := range s.Backends {
		if b != frozen {
			r.AwaitBackend(b, rig.Ready)
		}
	}

	r.held = openFlows(t, flowsOfEachKind, kinds...)
	failing.TurnUnready()
	r.awaitStateInEveryPool(failing, rig.Draining)
	r.awaitStateInEveryPool(frozen, rig.Down)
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
			kind := flowKind{r.Rig, fmt.Sprint(forward, "-", protocol), protocol, ip}
			kinds, services = append(kinds, kind), services+kind.serviceYAML("pool: "+pool, "forward: "+string(forward))
		}
		for _, b := range r.Site.Backends {
			r.Site.PrepareBackend(b, forward, ip)
		}
	}
	ipv4 := slices.DeleteFunc(slices.Clone(r.Config.Members), func(m rig.Member) bool { return strings.HasSuffix(m.Name, "-v6") })
	r.Config.Body = services + "pools:\n" + r.Config.PoolYAML("translated", r.Config.Members) + r.Config.PoolYAML("direct", ipv4)
	return kinds
}

// backendState is what an upgrade must keep of one backend. The pinned maps store times to the
// millisecond.
type backendState struct {
	State          string
	Since, ResetAt time.Time
	DrainRequested bool
}

// backendStates has an entry for each "pool/backend".
func (r *releaseRig) backendStates() map[string]backendState {
	r.T.Helper()
	states := map[string]backendState{}
	for _, pool := range r.Status().Pools {
		for _, b := range pool.Backends {
			states[pool.Name+"/"+b.Name] = backendState{b.State, b.Since, b.ResetAt, b.DrainRequested}
		}
	}
	return states
}

func (r *releaseRig) awaitStateInEveryPool(b *rig.Backend, want string) {
	r.T.Helper()
	eventually.Succeeds(r.T, rig.Patience, func() error {
		for name, got := range r.backendStates() {
			if strings.Contains(name, "/"+b.Name) && (got.State != want || want == rig.Draining && got.ResetAt.IsZero()) {
				return fmt.Errorf("%s is %+v, want it %s", name, got, want)
			}
		}
		return nil
	})
}

// keepsAll runs action under load. It may lose no flow, and change no backend's state or clock.
func (r *releaseRig) keepsAll(what string, action func()) {
	r.T.Helper()
	before := r.backendStates()
	r.held.underLoad(r.T, what, action)
	sameTime := cmp.Comparer(func(a, b time.Time) bool { return a.Sub(b).Abs() < 10*time.Millisecond })
	if diff := cmp.Diff(before, r.backendStates(), sameTime); diff != "" {
		r.T.Errorf("%s changed the backends (-before +after):\n%s", what, diff)
	}
	r.ExpectNoResets()
}
