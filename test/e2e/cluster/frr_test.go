package cluster

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/rig"
)

// frr is FRR on each node, and BIRD on the router.
type frr struct{ rig.BGP }

func (frr) Start(n *rig.SiteNode) {
	n.T.Helper()
	// The daemons run as the user frr.
	dir, err := os.MkdirTemp("", "frr")
	rig.Check(n.T, err)
	n.T.Cleanup(func() { _ = os.RemoveAll(dir) })
	rig.Check(n.T, os.Chmod(dir, 0o777))
	for _, daemon := range []string{"zebra", "bgpd"} {
		n.Announcer = n.StartRouting(n.Node, n.AnnouncerLog()+daemon, "/usr/lib/frr/"+daemon, "--config_file", os.DevNull, "--log", "stdout",
			"--vty_port", "0", "--vty_socket", dir, "--socket", filepath.Join(dir, "zserv"), "--pid_file", filepath.Join(dir, daemon+".pid"))
		eventually.Succeeds(n.T, rig.Patience, func() error {
			_, err := os.Stat(filepath.Join(dir, daemon+".vty"))
			return err
		})
	}
	config := n.Write("frr.conf", n.ExampleConfig("frr/frr.conf",
		"10.0.0.2\n", n.IP+"\n", "10.0.0.1 ", rig.SiteRouterIP+" ", "fd00::1 ", rig.IPv6Of(rig.SiteRouterIP)+" ",
		"192.0.2.100", n.Config.VIP, "2001:db8::100", n.Config.VIP6, "log syslog", "log stdout"))
	if output, exitStatus := n.Run(rig.Installed(n.T, "vtysh", "--vty_socket", dir, "--inputfile", config)); exitStatus != 0 {
		n.T.Fatalf("vtysh: exit status %d:\n%s", exitStatus, output)
	}
}

func TestFRRAnnouncesJustTheRoutedAddressesWhileTheyAreHeld(t *testing.T) {
	rig.Parallel(t)
	s := rig.NewSite(t, frr{}, rig.Modes[3], 1, 1)
	n := s.Nodes[0]
	n.Node.AddAddress("lo", "10.9.0.7/32")
	n.Node.AddAddress("lo", "fd09::7/128")
	s.BringUp(n)
	moved := watchForMoves(s)
	held := s.Open(10)
	rig.Sleep(t, 2*time.Second)
	held.ExpectAlive(t, "lbd renewed the addresses")
	if moves := moved(); len(moves) > 0 {
		t.Errorf("a renewal moved traffic: %v", moves)
	}

	routes := rig.ListIn(s.Rig, s.Router, func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Protocol: unix.RTPROT_BIRD}, netlink.RT_FILTER_PROTOCOL)
	})
	for _, route := range routes {
		if prefix := netip.MustParsePrefix(route.Dst.String()); !prefix.IsSingleIP() || len(routes) != 2 {
			t.Errorf("the router has learnt %s, want two host routes in all", prefix)
		}
	}

	rig.Check(t, n.LBD.Stop(syscall.SIGTERM))
	n.MustRun("detach")
	s.AwaitActive()
}

func TestANodeWhoseLBDKeepsCrashingGivesUpItsRoutes(t *testing.T) {
	rig.Parallel(t)
	s := rig.NewSite(t, frr{}, rig.Modes[3], 1, 1)
	n := s.Nodes[0]
	s.BringUp(n)
	// The first process may have run for too long to count.
	for range 4 {
		_ = n.LBD.Stop(syscall.SIGKILL) // SIGKILL is reported as an error.
		n.Launch()
		eventually.Succeeds(t, rig.Patience, func() error {
			_, err := n.Get("/livez")
			return err
		})
	}
	s.AwaitActive()
	eventually.True(t, rig.Patience, "lbd status names the crashes", func() bool { return strings.Contains(n.Status().NotReady, "lbd has crashed") })

	rig.Check(t, n.LBD.Stop(syscall.SIGTERM))
	n.Launch()
	s.AwaitActive(n)
}
