package test

import (
	"net/netip"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
)

// frr is FRR on each node, and BIRD on the router.
type frr struct{ bgp }

func (frr) start(n *siteNode) {
	n.t.Helper()
	// The daemons run as the user frr.
	dir, err := os.MkdirTemp("", "frr")
	check(n.t, err)
	n.t.Cleanup(func() { _ = os.RemoveAll(dir) })
	check(n.t, os.Chmod(dir, 0o777))
	for _, daemon := range []string{"zebra", "bgpd"} {
		n.engine = n.startEngine(n.node, n.engineLog()+daemon, "/usr/lib/frr/"+daemon, "--config_file", os.DevNull, "--log", "stdout",
			"--vty_port", "0", "--vty_socket", dir, "--socket", filepath.Join(dir, "zserv"), "--pid_file", filepath.Join(dir, daemon+".pid"))
		eventually.Succeeds(n.t, patience, func() error {
			_, err := os.Stat(filepath.Join(dir, daemon+".vty"))
			return err
		})
	}
	config := n.write("frr.conf", n.shippedConfig("frr/frr.conf",
		"10.0.0.2\n", n.ip+"\n", "10.0.0.1 ", siteRouterIP+" ", "fd00::1 ", twin(siteRouterIP)+" ",
		"192.0.2.100", n.config.vip, "2001:db8::100", n.config.vip6, "log syslog", "log stdout"))
	if output, exitStatus := n.run(installed(n.t, "vtysh", "--vty_socket", dir, "--inputfile", config)); exitStatus != 0 {
		n.t.Fatalf("vtysh: exit status %d:\n%s", exitStatus, output)
	}
}

func TestFRRAnnouncesJustTheRoutedAddressesWhileTheyAreHeld(t *testing.T) {
	t.Parallel()
	s := newSite(t, frr{}, modes[3], 1, 1)
	n := s.nodes[0]
	n.node.AddAddress("lo", "10.9.0.7/32")
	n.node.AddAddress("lo", "fd09::7/128")
	s.bringUp(n)
	moved := s.watchForMoves()
	held := s.open(10)
	letPass(t, 2*time.Second)
	held.expectAlive(t, "lbd renewed the addresses")
	if moves := moved(); len(moves) > 0 {
		t.Errorf("a renewal moved traffic: %v", moves)
	}

	routes := listIn(s.rig, s.router, func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Protocol: unix.RTPROT_BIRD}, netlink.RT_FILTER_PROTOCOL)
	})
	for _, route := range routes {
		if prefix := netip.MustParsePrefix(route.Dst.String()); !prefix.IsSingleIP() || len(routes) != 2 {
			t.Errorf("the router has learnt %s, want two host routes in all", prefix)
		}
	}

	check(t, n.lbd.Stop(syscall.SIGTERM))
	n.mustRun("detach")
	s.awaitAttracting()
}
