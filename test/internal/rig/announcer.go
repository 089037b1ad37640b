package rig

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/pkg/l4"
)

// Announcer is the daemon that decides which nodes of a site get the traffic for its addresses.
type Announcer interface {
	mode() l4.VIP
	// address is the IPv4 listen address.
	address() string
	// prepare sets up the router.
	prepare(s *Site)
	// Start runs the daemon on a node, with the shipped config.
	Start(n *SiteNode)
	// getsTraffic reports whether the node gets traffic for an address, unless it is cut off.
	getsTraffic(n *SiteNode, ip netip.Addr) bool
	// IsUp reports whether the node gets traffic, or stands by for it.
	IsUp(n *SiteNode) bool
}

// ExampleConfig returns a file of examples/, with each pair of strings replaced.
func (r *Rig) ExampleConfig(name string, pairs ...string) []byte {
	r.T.Helper()
	text, err := os.ReadFile(Path("examples/" + name))
	Check(r.T, err)
	for pair := range slices.Chunk(pairs, 2) {
		if !strings.Contains(string(text), pair[0]) {
			r.T.Fatalf("examples/%s no longer has %q", name, pair[0])
		}
	}
	return []byte(strings.NewReplacer(pairs...).Replace(string(text)))
}

// StartRouting starts a routing daemon at the highest priority. Its timers assume a machine of its own, so
// on a busy one it would otherwise declare a healthy peer lost.
func (r *Rig) StartRouting(host *lab.Host, log, program string, args ...string) *lab.Process {
	r.T.Helper()
	output, err := os.Create(log)
	Check(r.T, err)
	defer output.Close()
	cmd := Installed(r.T, "nice", append([]string{"-n", "-20"}, Installed(r.T, program, args...).Args...)...)
	cmd.Stdout, cmd.Stderr = output, output
	process, err := host.Start(cmd)
	Check(r.T, err)
	r.ShowOnFailure(program+" on "+host.String(), log)
	// On SIGTERM, unlike SIGKILL, keepalived also ends its child process.
	r.T.Cleanup(func() { _ = process.Stop(syscall.SIGTERM) })
	return process
}

// AnnouncerLog returns the path of the log of the node's keepalived, BIRD or FRR.
func (n *SiteNode) AnnouncerLog() string { return n.Log + ".announcer" }

// VRRP is keepalived on each node.
type VRRP struct{}

func (VRRP) mode() l4.VIP { return l4.VIPExternal }

func (VRRP) address() string { return VIP }

func (VRRP) prepare(*Site) {}

// Start runs keepalived with the example config, which already has the site's addresses.
func (VRRP) Start(n *SiteNode) {
	n.T.Helper()
	n.Announcer = n.StartRouting(n.Node, n.AnnouncerLog(), "keepalived", "--dont-fork", "--log-console", "--no-syslog", "--vrrp",
		"--use-file", n.Write("keepalived.conf", n.ExampleConfig("keepalived/keepalived.conf")),
		"--pid", filepath.Join(n.Dir, "keepalived.pid"), "--vrrp_pid", filepath.Join(n.Dir, "vrrp.pid"))
}

func (VRRP) getsTraffic(n *SiteNode, ip netip.Addr) bool {
	n.T.Helper()
	return slices.ContainsFunc(ListIn(n.Rig, n.Node, func() ([]netlink.Addr, error) {
		return netlink.AddrList(nil, netlink.FAMILY_ALL)
	}), func(a netlink.Addr) bool { return a.IP.Equal(ip.AsSlice()) })
}

var vrrpState = regexp.MustCompile(`Entering (\w+) STATE`)

// IsUp reports whether keepalived is master or backup on the node.
func (VRRP) IsUp(n *SiteNode) bool {
	n.T.Helper()
	log, err := os.ReadFile(n.AnnouncerLog())
	Check(n.T, err)
	states := vrrpState.FindAllSubmatch(log, -1)
	return len(states) > 0 && string(states[len(states)-1][1]) != "FAULT"
}

// ListIn runs a netlink dump in a host, and repeats it if a change interrupts it.
func ListIn[T netlink.Addr | netlink.Route](r *Rig, host *lab.Host, dump func() ([]T, error)) (list []T) {
	r.T.Helper()
	Check(r.T, host.Do(func() (err error) {
		for err = netlink.ErrDumpInterrupted; errors.Is(err, netlink.ErrDumpInterrupted); {
			list, err = dump()
		}
		return err
	}))
	return list
}

// BGP is BIRD on each node and on the router.
type BGP struct{}

func (BGP) mode() l4.VIP { return l4.VIPRouted }

func (BGP) address() string { return siteRoutedVIP }

const siteRouterConfig = `router id ` + SiteRouterIP + `;
log stderr all;
protocol device {}
protocol kernel { ipv4 { export all; }; merge paths on; }
protocol kernel { ipv6 { export all; }; merge paths on; }
template bgp node { local as 65000; passive; hold time 3; error wait time 1, 1; debug { states }; }
`

func (BGP) prepare(s *Site) {
	s.T.Helper()
	// Both addresses, the protocol and both ports. Policy 1 would take the hash
	// that the client's socket gave a packet, which crosses a veth but no wire.
	for _, family := range []string{"ipv4", "ipv6"} {
		s.Router.Sysctl("net/"+family+"/fib_multipath_hash_fields", "0x37")
		s.Router.Sysctl("net/"+family+"/fib_multipath_hash_policy", "3")
	}
	config := []byte(siteRouterConfig)
	for _, n := range s.Nodes {
		const session = "protocol bgp from node { neighbor %s as 65001; %s { import all; export none; }; }\n"
		config = fmt.Appendf(config, session+session, n.IP, "ipv4", IPv6Of(n.IP), "ipv6")
	}
	s.startBIRD(s.Router, filepath.Join(s.Logs, "router"), config)
}

// Start runs BIRD with the example config.
func (BGP) Start(n *SiteNode) {
	n.T.Helper()
	n.Announcer = n.startBIRD(n.Node, n.AnnouncerLog(), n.ExampleConfig("bird/bird.conf",
		"10.0.0.2;", n.IP+";", "10.0.0.1;", SiteRouterIP+";", "fd00::1;", IPv6Of(SiteRouterIP)+";",
		"192.0.2.100", n.Config.VIP, "2001:db8::100", n.Config.VIP6, "log syslog", "log stderr"))
}

func (r *Rig) startBIRD(host *lab.Host, log string, config []byte) *lab.Process {
	r.T.Helper()
	return r.StartRouting(host, log, "bird", "-f", "-c", r.Write("bird.conf", config), "-s", filepath.Join(r.Dir, "bird.ctl"))
}

func (BGP) getsTraffic(n *SiteNode, ip netip.Addr) bool {
	n.T.Helper()
	isNode := func(gateway net.IP) bool { return gateway.String() == n.IP || gateway.String() == IPv6Of(n.IP) }
	routes := ListIn(n.Rig, n.Site.Router, func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Protocol: unix.RTPROT_BIRD}, netlink.RT_FILTER_PROTOCOL)
	})
	return slices.ContainsFunc(routes, func(r netlink.Route) bool {
		return r.Dst.IP.Equal(ip.AsSlice()) &&
			(isNode(r.Gw) || slices.ContainsFunc(r.MultiPath, func(hop *netlink.NexthopInfo) bool { return isNode(hop.Gw) }))
	})
}

// IsUp reports whether the router has routes to the node in both families.
func (e BGP) IsUp(n *SiteNode) bool {
	n.T.Helper()
	return e.getsTraffic(n, netip.MustParseAddr(n.Config.VIP)) && e.getsTraffic(n, netip.MustParseAddr(n.Config.VIP6))
}
