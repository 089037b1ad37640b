package cluster

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/rig"
)

func TestSyncFollowsReloadsAndHandovers(t *testing.T) {
	rig.Parallel(t)
	s := rig.NewSite(t, rig.VRRP{}, rig.Modes[3], 2, 2)
	active, standby := s.Nodes[0], s.Nodes[1]
	rig.Mesh(s.Nodes...)
	active.Node.AddAddress("eth0", s.Config.VIP+"/32")
	// The standby knows b2 only from the other's flows.
	standby.Config.Members = standby.Config.Members[:1]
	for _, n := range s.Nodes {
		n.Launch()
	}
	for _, n := range s.Nodes {
		n.AwaitReady()
	}
	var held rig.Conns
	expectCopying := func(after string) {
		t.Helper()
		held = append(held, s.OpenAt(20, s.Config.VIP)...)
		eventually.Succeeds(t, rig.Patience, func() error {
			if status := standby.Status(); status.Sync.Copies != len(held) || !status.Ready {
				return fmt.Errorf("after %s, with %d connections, the standby has %+v", after, len(held), status.Sync)
			}
			return nil
		})
		active.AwaitPeers()
	}
	expectRefusal := func(command, want string) {
		t.Helper()
		active.SaveConfig()
		if output, status := active.Run(active.Command(command)); status != 1 || !strings.Contains(output, want) {
			t.Fatalf("lbd %s: exit status %d:\n%s", command, status, output)
		}
		expectCopying("a failed " + command)
	}
	expectCopying("the start")
	standby.AwaitState(rig.Draining, net.JoinHostPort(s.IPOf(s.Backends[1]), rig.EchoPort))
	t.Log(standby.MustRun("status"))
	for n, want := range map[*rig.SiteNode]bool{active: true, standby: false} {
		if got := n.PrintedStatus().Services[0].VIPs[0]; got != (admin.VIP{Address: netip.MustParseAddr(s.Config.VIP), Held: want}) {
			t.Errorf("%s shows %+v", n, got)
		}
	}

	// Neither the new key nor the lost backend may take effect.
	sound := active.Config.Clone()
	active.SetKey("a key that no other node has")
	active.Config.Members = active.Config.Members[:1]
	active.Config.Node[0] = strings.Replace(sound.Node[0], active.IP, "10.0.0.99", 1)
	expectRefusal("reload", "node.sync.listen")
	expectRefusal("handover", "node.sync.listen")
	active.AwaitState(rig.Ready, "b2")

	standby.SetKey("a key that no other node has")
	active.Config = sound
	active.Config.Node[0] = strings.Replace(sound.Node[0], active.IP, "0.0.0.0", 1)
	active.Rig.Reload()
	standby.Reload()
	expectCopying("a new key and a wildcard")

	(&rig.UpgradeRig{Rig: active.Rig, Log: active.Log}).HandOver()
	if _, err := active.Get("/readyz"); err != nil {
		t.Errorf("after a handover: %v", err)
	}
	expectCopying("a handover")
	held.ExpectAlive(t, "all that")
}
