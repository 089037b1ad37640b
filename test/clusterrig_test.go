package test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/pkg/l4"
)

// A site's nodes start at 10.0.0.21. Each host's IPv6 address follows from [twin].
const (
	siteRouterIP  = "10.0.0.254"
	siteWiretapIP = "10.0.0.5"
	siteSourceIP  = "10.0.0.101"
	siteRoutedVIP = "10.9.0.100"

	syncPort    = "9181"
	syncKeyName = "sync.key"
	syncKey     = "a key that all the nodes share\n"
)

// twin turns 10.A.0.B into fd0A::B.
func twin(ip string) string {
	parts := strings.Split(ip, ".")
	return fmt.Sprintf("fd0%s::%s", parts[1], parts[3])
}

// site is several nodes and their backends on one segment, and a client behind a
// router. All have both families. The embedded rig has no node of its own.
type site struct {
	*rig
	engine       engine
	router, taps *lab.Host
	backends     []*backend
	nodes        []*siteNode
}

// siteNode is a rig for one lbd of a site.
type siteNode struct {
	*rig
	site    *site
	ip, log string
	link    *lab.Link
	// peers are where it gets flows from. Without any, it has no node.sync.
	peers  []string
	engine *lab.Process
	// program is the path that lbd starts from, if it is not that of the build under test.
	program string
}

// newSite starts the backends, and no node.
func newSite(t *testing.T, e engine, m mode, backends, nodes int) *site {
	t.Helper()
	r := &rig{t: t, dir: labtest.Dir(t), logs: t.TempDir(), lab: labtest.New(t)}
	r.config = defaultConfig(m, r.dir)
	r.config.maxFlows, r.config.shutdownTimeout = 8192, time.Second
	r.config.vip, r.config.vip6 = e.address(), twin(e.address())
	r.config.service = []string{"vip: " + string(e.mode())}
	if m.forward == l4.NAT {
		r.config.service = append(r.config.service, fmt.Sprintf("source: [%s, %q]", siteSourceIP, twin(siteSourceIP)))
	}
	r.client, r.lan = r.lab.Host("client"), r.lab.Segment("lan")
	s := &site{rig: r, engine: e, router: r.lab.Router("router"), taps: r.lab.Host("wiretaps")}

	const farSide, client = "10.1.0.1", "10.1.0.2"
	far := r.lab.Segment("remote")
	far.Join(s.router, "eth1", farSide+"/24", twin(farSide)+"/64")
	far.Join(r.client, "eth0", client+"/24", twin(client)+"/64")
	routeThrough(r.client, farSide)
	r.lan.Join(s.router, "eth0", siteRouterIP+"/24", twin(siteRouterIP)+"/64")
	r.lan.Join(s.taps, "eth0", siteWiretapIP+"/24")

	for range backends {
		s.addBackend()
	}
	for range nodes {
		s.addNode()
	}
	check(t, r.lab.Err())
	e.prepare(s)
	return s
}

func routeThrough(host *lab.Host, gateway string) {
	host.AddRoute("0.0.0.0/0", gateway)
	host.AddRoute("::/0", twin(gateway))
}

// addBackend gives a backend a second name under nat, such as "b1-v6". Under dsr
// its IPv4 address serves for both families.
func (s *site) addBackend() {
	s.t.Helper()
	b := s.rig.addBackend()
	s.backends = append(s.backends, b)
	ip := s.ipOf(b)
	b.host.AddAddress("eth0", twin(ip)+"/64")
	routeThrough(b.host, siteRouterIP)
	if s.config.mode.forward == l4.NAT {
		s.config.members = append(s.config.members, member{name: b.name + "-v6", ip: twin(ip), weight: 1})
	} else {
		b.host.HoldVIP(s.config.vip6)
	}
}

func (s *site) ipOf(b *backend) string {
	return s.config.members[slices.IndexFunc(s.config.members, func(m member) bool { return m.name == b.name })].ip
}

func (s *site) addNode() {
	s.t.Helper()
	own := *s.rig
	n := &siteNode{rig: &own, site: s}
	s.nodes = append(s.nodes, n)
	n.node, n.ip = s.lab.Host(fmt.Sprint("node", len(s.nodes))), fmt.Sprint("10.0.0.", 20+len(s.nodes))
	n.link = s.lan.Join(n.node, "eth0", n.ip+"/24", twin(n.ip)+"/64")
	routeThrough(n.node, siteRouterIP)

	n.dir, n.log = labtest.Dir(s.t), filepath.Join(s.logs, n.String())
	dirs := defaultConfig(s.config.mode, n.dir)
	n.config = s.config.clone()
	n.config.stateDir, n.config.pinDir = dirs.stateDir, dirs.pinDir
	n.setKey(syncKey)
	n.showOnFailure("lbd on "+n.String(), n.log)
	// A process that outlived the test would keep the folder busy.
	s.t.Cleanup(func() {
		if n.lbd != nil {
			_ = n.lbd.Stop(os.Kill)
		}
	})
}

func (n *siteNode) String() string { return n.node.String() }

func (n *siteNode) syncAddress() string { return net.JoinHostPort(n.ip, syncPort) }

func (n *siteNode) setKey(key string) {
	n.t.Helper()
	check(n.t, os.WriteFile(filepath.Join(n.dir, syncKeyName), []byte(key), 0o600))
}

// mesh gives each of the nodes the same list of peers: all of them.
func mesh(nodes ...*siteNode) {
	for _, n := range nodes {
		n.peers = nil
		for _, peer := range nodes {
			n.peers = append(n.peers, peer.syncAddress())
		}
	}
}

// tapPeer has n get a peer's flows through a wiretap.
func (n *siteNode) tapPeer(peer *siteNode) *wiretap {
	n.t.Helper()
	w := newWiretap(n.t, n.site.taps, siteWiretapIP, peer.syncAddress())
	n.peers = slices.DeleteFunc(n.peers, func(address string) bool { return address == peer.syncAddress() })
	n.peers = append(n.peers, w.address)
	return w
}

func (n *siteNode) configureSync() {
	if len(n.peers) > 0 {
		n.config.node = []string{fmt.Sprintf(`sync: {listen: %q, peers: ["%s"], keyFile: %s}`,
			n.syncAddress(), strings.Join(n.peers, `", "`), syncKeyName)}
	}
}

func (n *siteNode) reload() {
	n.t.Helper()
	n.configureSync()
	n.rig.reload()
}

// launch starts lbd, and does not wait for it.
func (n *siteNode) launch() {
	n.t.Helper()
	n.configureSync()
	n.saveConfig()
	log, err := os.OpenFile(n.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	check(n.t, err)
	defer log.Close()
	cmd := n.command("run")
	cmd.Path, cmd.Stderr = cmp.Or(n.program, cmd.Path), log
	cmd.Args[0] = cmd.Path
	n.lbd, err = n.node.Start(cmd)
	check(n.t, err)
}

// bringUp starts lbd and the engine on each node, and returns once all of them serve.
func (s *site) bringUp(nodes ...*siteNode) {
	s.t.Helper()
	for _, n := range nodes {
		n.launch()
	}
	for _, n := range nodes {
		n.awaitReady()
		for _, m := range n.config.members {
			n.awaitState(ready, m.name)
		}
		n.awaitPeers()
	}
	// keepalived leaves the addresses with whichever has them first.
	s.engine.start(nodes[0])
	s.awaitAttracting(nodes[0])
	for _, n := range nodes[1:] {
		s.engine.start(n)
	}
	s.awaitSettled(nodes...)
}

// awaitSettled waits until the engine counts on all these nodes, and returns
// those that get the traffic.
func (s *site) awaitSettled(nodes ...*siteNode) (attracting []*siteNode) {
	s.t.Helper()
	eventually.Succeeds(s.t, patience, func() error {
		if i := slices.IndexFunc(nodes, func(n *siteNode) bool { return !s.engine.counts(n) }); i >= 0 {
			return fmt.Errorf("%s neither gets traffic nor stands by", nodes[i])
		}
		attracting = s.attracting(s.config.vip)
		if s.engine == (vrrp{}) && len(attracting) != 1 {
			return fmt.Errorf("the address is on %v, want it on one node", attracting)
		}
		return s.attracts(attracting...)
	})
	return attracting
}

// cutOff returns once the others have taken the node's traffic.
func (s *site) cutOff(n *siteNode, others ...*siteNode) {
	s.t.Helper()
	n.link.Cut()
	if s.engine == (vrrp{}) {
		others = append([]*siteNode{n}, others...) // Nothing tells it, so it keeps the addresses too.
	}
	s.awaitAttracting(others...)
}

// awaitPeers returns once the node has all that its peers have to tell.
func (n *siteNode) awaitPeers() {
	n.t.Helper()
	if len(n.peers) == 0 {
		return
	}
	eventually.Succeeds(n.t, patience, func() error {
		for _, peer := range n.status().Sync.Peers {
			if !peer.Complete {
				return fmt.Errorf("%s lacks the flows of a peer: %+v", n, peer)
			}
		}
		return nil
	})
}

// attracting returns the nodes that get the traffic for one address.
func (s *site) attracting(ip string) []*siteNode {
	s.t.Helper()
	return slices.DeleteFunc(slices.Clone(s.nodes), func(n *siteNode) bool { return !s.engine.attracts(n, netip.MustParseAddr(ip)) })
}

// attracts is nil if just these nodes get the traffic, in both families.
func (s *site) attracts(nodes ...*siteNode) error {
	s.t.Helper()
	for _, ip := range []string{s.config.vip, s.config.vip6} {
		got := s.attracting(ip)
		if len(got) != len(nodes) || slices.ContainsFunc(got, func(n *siteNode) bool { return !slices.Contains(nodes, n) }) {
			return fmt.Errorf("the traffic for %s goes to %s, want %s", ip, got, nodes)
		}
	}
	return nil
}

func (s *site) awaitAttracting(nodes ...*siteNode) {
	s.t.Helper()
	eventually.Succeeds(s.t, patience, func() error { return s.attracts(nodes...) })
}

// open makes connections of both families.
func (s *site) open(n int) conns {
	s.t.Helper()
	return s.openAt(n, s.config.vip, s.config.vip6)
}

// hide keeps a backend's answers from one node's own addresses, and so from its probes.
func (s *site) hide(b *backend, from *siteNode) (reveal func()) {
	s.t.Helper()
	change := func(do func(*netlink.Route) error) {
		for _, ip := range []string{from.ip, twin(from.ip)} {
			route := &netlink.Route{Dst: netlink.NewIPNet(net.ParseIP(ip)), Type: unix.RTN_BLACKHOLE}
			check(s.t, b.host.Do(func() error { return do(route) }))
		}
	}
	change(netlink.RouteAdd)
	return func() { change(netlink.RouteDel) }
}

// awaitBackend waits for a state under each of a backend's names.
func (n *siteNode) awaitBackend(b *backend, state string) {
	n.t.Helper()
	n.awaitState(state, b.name)
	if n.config.mode.forward == l4.NAT {
		n.awaitState(state, b.name+"-v6")
	}
}

// flowTable maps each client's address and port to its backend.
type flowTable map[string]string

func (cs conns) table() flowTable {
	table := flowTable{}
	for _, c := range cs {
		table[c.LocalAddr().String()] = c.backend
	}
	return table
}

// flows is what `lbd flows --json` says.
func (n *siteNode) flows(service string) (flows []admin.Flow) {
	n.t.Helper()
	check(n.t, json.Unmarshal([]byte(n.mustRun("flows", service, "--json")), &flows))
	return flows
}

// has is nil if the node lists just these connections, each with its backend.
func (n *siteNode) has(cs conns) error {
	n.t.Helper()
	names := map[netip.Addr]string{}
	for _, m := range n.site.config.members {
		names[netip.MustParseAddr(m.ip)] = strings.TrimSuffix(m.name, "-v6")
	}
	flows, got, want := n.flows("service"), flowTable{}, cs.table()
	for _, flow := range flows {
		got[flow.Client.String()] = names[flow.Backends[0].Address.Addr()]
	}
	if len(flows) == len(want) && maps.Equal(got, want) {
		return nil
	}
	return fmt.Errorf("%s lists %d flows for %d connections; it lacks %s, and should not have %s",
		n, len(flows), len(want), want.without(got), got.without(want))
}

// without describes the entries that another table lacks.
func (f flowTable) without(other flowTable) string {
	var rest []string
	for client, backend := range f {
		if other[client] != backend {
			rest = append(rest, client+" to "+backend)
		}
	}
	return strconv.Itoa(len(rest)) + " " + fmt.Sprint(rest[:min(len(rest), 3)])
}

// awaitTables waits until each node lists just these connections.
func awaitTables(limit time.Duration, cs conns, nodes ...*siteNode) {
	for _, n := range nodes {
		n.t.Helper()
		eventually.Succeeds(n.t, limit, func() error {
			err := n.has(cs)
			if err != nil {
				time.Sleep(300 * time.Millisecond) // Each look starts a program.
			}
			return err
		})
	}
}

// copies is how many of the node's flows another node carries.
func (n *siteNode) copies() int {
	n.t.Helper()
	return n.status().Sync.Copies
}
