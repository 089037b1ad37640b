package test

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

// engine is what steers a site's traffic to its nodes.
type engine interface {
	mode() l4.VIP
	// address is the IPv4 one to listen on.
	address() string
	// prepare sets up the router.
	prepare(s *site)
	// start runs the engine on a node, with the shipped config.
	start(n *siteNode)
	// attracts reports whether the node gets traffic for an address, unless it is cut off.
	attracts(n *siteNode, ip netip.Addr) bool
	// counts reports whether the node gets traffic, or stands by for it.
	counts(n *siteNode) bool
}

// shippedConfig returns a file of examples/, with each pair of strings replaced.
func (r *rig) shippedConfig(name string, pairs ...string) []byte {
	r.t.Helper()
	text, err := os.ReadFile(filepath.Join("../examples", name))
	check(r.t, err)
	for pair := range slices.Chunk(pairs, 2) {
		if !strings.Contains(string(text), pair[0]) {
			r.t.Fatalf("examples/%s no longer has %q", name, pair[0])
		}
	}
	return []byte(strings.NewReplacer(pairs...).Replace(string(text)))
}

// startEngine runs a program ahead of all the tests' others. It has deadlines
// that suit a machine of its own, and would take a busy one for a lost peer.
func (r *rig) startEngine(host *lab.Host, log, program string, args ...string) *lab.Process {
	r.t.Helper()
	output, err := os.Create(log)
	check(r.t, err)
	defer output.Close()
	cmd := installed(r.t, "nice", append([]string{"-n", "-20"}, installed(r.t, program, args...).Args...)...)
	cmd.Stdout, cmd.Stderr = output, output
	process, err := host.Start(cmd)
	check(r.t, err)
	r.showOnFailure(program+" on "+host.String(), log)
	// SIGTERM has keepalived take its child along.
	r.t.Cleanup(func() { _ = process.Stop(syscall.SIGTERM) })
	return process
}

func (n *siteNode) engineLog() string { return n.log + ".engine" }

// vrrp is keepalived on each node.
type vrrp struct{}

func (vrrp) mode() l4.VIP    { return l4.VIPExternal }
func (vrrp) address() string { return vip }
func (vrrp) prepare(*site)   {}

// The shipped file has the site's addresses already.
func (vrrp) start(n *siteNode) {
	n.t.Helper()
	n.engine = n.startEngine(n.node, n.engineLog(), "keepalived", "--dont-fork", "--log-console", "--no-syslog", "--vrrp",
		"--use-file", n.write("keepalived.conf", n.shippedConfig("keepalived/keepalived.conf")),
		"--pid", filepath.Join(n.dir, "keepalived.pid"), "--vrrp_pid", filepath.Join(n.dir, "vrrp.pid"))
}

func (vrrp) attracts(n *siteNode, ip netip.Addr) bool {
	n.t.Helper()
	return slices.ContainsFunc(listIn(n.rig, n.node, func() ([]netlink.Addr, error) {
		return netlink.AddrList(nil, netlink.FAMILY_ALL)
	}), func(a netlink.Addr) bool { return a.IP.Equal(ip.AsSlice()) })
}

var vrrpState = regexp.MustCompile(`Entering (\w+) STATE`)

func (vrrp) counts(n *siteNode) bool {
	n.t.Helper()
	log, err := os.ReadFile(n.engineLog())
	check(n.t, err)
	states := vrrpState.FindAllSubmatch(log, -1)
	return len(states) > 0 && string(states[len(states)-1][1]) != "FAULT"
}

// listIn repeats a netlink dump that a change has interrupted.
func listIn[T netlink.Addr | netlink.Route](r *rig, host *lab.Host, dump func() ([]T, error)) (list []T) {
	r.t.Helper()
	check(r.t, host.Do(func() (err error) {
		for err = netlink.ErrDumpInterrupted; errors.Is(err, netlink.ErrDumpInterrupted); {
			list, err = dump()
		}
		return err
	}))
	return list
}

// bgp is BIRD on each node and on the router.
type bgp struct{}

func (bgp) mode() l4.VIP    { return l4.VIPRouted }
func (bgp) address() string { return siteRoutedVIP }

const siteRouterConfig = `router id ` + siteRouterIP + `;
log stderr all;
protocol device {}
protocol kernel { ipv4 { export all; }; merge paths on; }
protocol kernel { ipv6 { export all; }; merge paths on; }
template bgp node { local as 65000; passive; hold time 3; error wait time 1, 1; debug { states }; }
`

func (bgp) prepare(s *site) {
	s.t.Helper()
	// Both addresses, the protocol and both ports. Policy 1 would take the hash
	// that the client's socket gave a packet, which crosses a veth but no wire.
	for _, family := range []string{"ipv4", "ipv6"} {
		s.router.Sysctl("net/"+family+"/fib_multipath_hash_fields", "0x37")
		s.router.Sysctl("net/"+family+"/fib_multipath_hash_policy", "3")
	}
	config := []byte(siteRouterConfig)
	for _, n := range s.nodes {
		const session = "protocol bgp from node { neighbor %s as 65001; %s { import all; export none; }; }\n"
		config = fmt.Appendf(config, session+session, n.ip, "ipv4", twin(n.ip), "ipv6")
	}
	s.startBIRD(s.router, filepath.Join(s.logs, "router"), config)
}

func (bgp) start(n *siteNode) {
	n.t.Helper()
	n.engine = n.startBIRD(n.node, n.engineLog(), n.shippedConfig("bird/bird.conf",
		"10.0.0.2;", n.ip+";", "10.0.0.1;", siteRouterIP+";", "fd00::1;", twin(siteRouterIP)+";",
		"192.0.2.100", n.config.vip, "2001:db8::100", n.config.vip6, "log syslog", "log stderr"))
}

func (r *rig) startBIRD(host *lab.Host, log string, config []byte) *lab.Process {
	r.t.Helper()
	return r.startEngine(host, log, "bird", "-f", "-c", r.write("bird.conf", config), "-s", filepath.Join(r.dir, "bird.ctl"))
}

func (bgp) attracts(n *siteNode, ip netip.Addr) bool {
	n.t.Helper()
	isNode := func(gateway net.IP) bool { return gateway.String() == n.ip || gateway.String() == twin(n.ip) }
	routes := listIn(n.rig, n.site.router, func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Protocol: unix.RTPROT_BIRD}, netlink.RT_FILTER_PROTOCOL)
	})
	return slices.ContainsFunc(routes, func(r netlink.Route) bool {
		return r.Dst.IP.Equal(ip.AsSlice()) &&
			(isNode(r.Gw) || slices.ContainsFunc(r.MultiPath, func(hop *netlink.NexthopInfo) bool { return isNode(hop.Gw) }))
	})
}

func (e bgp) counts(n *siteNode) bool {
	n.t.Helper()
	return e.attracts(n, netip.MustParseAddr(n.config.vip)) && e.attracts(n, netip.MustParseAddr(n.config.vip6))
}
