package rig

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/pkg/l4"
)

// A site's nodes start at 10.0.0.21. Each host's IPv6 address follows from [IPv6Of].
const (
	SiteRouterIP  = "10.0.0.254"
	SiteProxyIP   = "10.0.0.5"
	siteSourceIP  = "10.0.0.101"
	siteRoutedVIP = "10.9.0.100"

	syncPort    = "9181"
	syncKeyName = "sync.key"
	SyncKey     = "a key that all the nodes share\n"
)

// IPv6Of turns 10.A.0.B into fd0A::B.
func IPv6Of(ip string) string {
	parts := strings.Split(ip, ".")
	return fmt.Sprintf("fd0%s::%s", parts[1], parts[3])
}

// Site is several nodes and their backends on one segment, and a client behind a
// router. All have both families. The embedded rig has no node of its own.
type Site struct {
	*Rig
	Announcer         Announcer
	Router, ProxyHost *lab.Host
	Backends          []*Backend
	Nodes             []*SiteNode
}

// NewSite starts the backends, and no node.
func NewSite(t *testing.T, e Announcer, m Mode, backends, nodes int) *Site {
	t.Helper()
	r := &Rig{T: t, Dir: labtest.Dir(t), Logs: t.TempDir(), Lab: labtest.New(t)}
	r.Config = DefaultConfig(m, r.Dir)
	r.Config.MaxFlows, r.Config.ShutdownTimeout = 8192, time.Second
	r.Config.VIP, r.Config.VIP6 = e.address(), IPv6Of(e.address())
	r.Config.Service = []string{"vip: " + string(e.mode())}
	if m.Forward == l4.NAT {
		r.Config.Service = append(r.Config.Service, fmt.Sprintf("source: [%s, %q]", siteSourceIP, IPv6Of(siteSourceIP)))
	}
	r.Client, r.LAN = r.Lab.Host("client"), r.Lab.Segment("lan")
	s := &Site{Rig: r, Announcer: e, Router: r.Lab.Router("router"), ProxyHost: r.Lab.Host("wiretaps")}

	const farSide, client = "10.1.0.1", "10.1.0.2"
	far := r.Lab.Segment("remote")
	far.Join(s.Router, "eth1", farSide+"/24", IPv6Of(farSide)+"/64")
	far.Join(r.Client, "eth0", client+"/24", IPv6Of(client)+"/64")
	routeThrough(r.Client, farSide)
	r.LAN.Join(s.Router, "eth0", SiteRouterIP+"/24", IPv6Of(SiteRouterIP)+"/64")
	r.LAN.Join(s.ProxyHost, "eth0", SiteProxyIP+"/24")

	for range backends {
		s.addDualStackBackend()
	}
	for range nodes {
		s.addNode()
	}
	Check(t, r.Lab.Err())
	e.prepare(s)
	return s
}

func routeThrough(host *lab.Host, gateway string) {
	host.AddRoute("0.0.0.0/0", gateway)
	host.AddRoute("::/0", IPv6Of(gateway))
}

// addDualStackBackend gives a backend a second name under nat, such as "b1-v6". Under dsr
// its IPv4 address serves for both families.
func (s *Site) addDualStackBackend() {
	s.T.Helper()
	b := s.AddBackend()
	s.Backends = append(s.Backends, b)
	ip := s.IPOf(b)
	b.Host.AddAddress("eth0", IPv6Of(ip)+"/64")
	routeThrough(b.Host, SiteRouterIP)
	if s.Config.Mode.Forward == l4.NAT {
		s.Config.Members = append(s.Config.Members, Member{Name: b.Name + "-v6", IP: IPv6Of(ip), Weight: 1})
	} else {
		b.Host.HoldVIP(s.Config.VIP6)
	}
}

// IPOf returns a backend's IPv4 address.
func (s *Site) IPOf(b *Backend) string {
	return s.Config.Members[slices.IndexFunc(s.Config.Members, func(m Member) bool { return m.Name == b.Name })].IP
}

// BringUp starts lbd and the announcer on each node, and waits until all of them serve.
func (s *Site) BringUp(nodes ...*SiteNode) {
	s.T.Helper()
	for _, n := range nodes {
		n.Launch()
	}
	for _, n := range nodes {
		n.AwaitReady()
		for _, m := range n.Config.Members {
			n.AwaitState(Ready, m.Name)
		}
		n.AwaitPeers()
	}
	// keepalived leaves the addresses with whichever has them first.
	s.Announcer.Start(nodes[0])
	s.AwaitActive(nodes[0])
	for _, n := range nodes[1:] {
		s.Announcer.Start(n)
	}
	s.AwaitSettled(nodes...)
}

// AwaitSettled waits until the announcer is up on all these nodes, and returns those that get the traffic.
func (s *Site) AwaitSettled(nodes ...*SiteNode) (active []*SiteNode) {
	s.T.Helper()
	eventually.Succeeds(s.T, Patience, func() error {
		if i := slices.IndexFunc(nodes, func(n *SiteNode) bool { return !s.Announcer.IsUp(n) }); i >= 0 {
			return fmt.Errorf("%s neither gets traffic nor stands by", nodes[i])
		}
		active = s.ActiveNodes(s.Config.VIP)
		if s.Announcer == (VRRP{}) && len(active) != 1 {
			return fmt.Errorf("the address is on %v, want it on one node", active)
		}
		return s.HasActive(active...)
	})
	return active
}

// CutOff cuts a node's link, and waits until the others have taken its traffic.
func (s *Site) CutOff(n *SiteNode, others ...*SiteNode) {
	s.T.Helper()
	n.Link.Cut()
	if s.Announcer == (VRRP{}) {
		others = append([]*SiteNode{n}, others...) // Nothing tells it, so it keeps the addresses too.
	}
	s.AwaitActive(others...)
}

// ActiveNodes returns the nodes that get the traffic for one address.
func (s *Site) ActiveNodes(ip string) []*SiteNode {
	s.T.Helper()
	return slices.DeleteFunc(slices.Clone(s.Nodes), func(n *SiteNode) bool { return !s.Announcer.getsTraffic(n, netip.MustParseAddr(ip)) })
}

// HasActive returns nil if exactly these nodes get the traffic, in both families.
func (s *Site) HasActive(nodes ...*SiteNode) error {
	s.T.Helper()
	for _, ip := range []string{s.Config.VIP, s.Config.VIP6} {
		got := s.ActiveNodes(ip)
		if len(got) != len(nodes) || slices.ContainsFunc(got, func(n *SiteNode) bool { return !slices.Contains(nodes, n) }) {
			return fmt.Errorf("the traffic for %s goes to %s, want %s", ip, got, nodes)
		}
	}
	return nil
}

// AwaitActive waits until exactly these nodes get the traffic.
func (s *Site) AwaitActive(nodes ...*SiteNode) {
	s.T.Helper()
	eventually.Succeeds(s.T, Patience, func() error { return s.HasActive(nodes...) })
}

// Open makes connections of both families.
func (s *Site) Open(n int) Conns {
	s.T.Helper()
	return s.OpenAt(n, s.Config.VIP, s.Config.VIP6)
}

// BlockProbes makes a backend drop its answers to one node's own addresses, so that node's probes fail.
func (s *Site) BlockProbes(b *Backend, from *SiteNode) (unblock func()) {
	s.T.Helper()
	change := func(do func(*netlink.Route) error) {
		for _, ip := range []string{from.IP, IPv6Of(from.IP)} {
			route := &netlink.Route{Dst: netlink.NewIPNet(net.ParseIP(ip)), Type: unix.RTN_BLACKHOLE}
			Check(s.T, b.Host.Do(func() error { return do(route) }))
		}
	}
	change(netlink.RouteAdd)
	return func() { change(netlink.RouteDel) }
}

// PrepareBackend sets a backend up to serve the first node's TCP and UDP for a listen address, in both
// families.
func (s *Site) PrepareBackend(b *Backend, forward l4.Forward, listen string) {
	s.T.Helper()
	if forward == l4.NAT {
		listen = s.IPOf(b)
	}
	for _, ip := range []string{listen, IPv6Of(listen)} {
		if forward != l4.NAT {
			b.Host.HoldVIP(ip)
		}
		if forward == l4.IPIP {
			b.Host.Unwrap(netip.MustParseAddr(s.Nodes[0].IP), netip.MustParseAddr(ip))
		}
		Check(s.T, s.Lab.Err())
		b.ServeUDP(ip)
	}
}
