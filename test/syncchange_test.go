package test

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
)

func TestSyncFollowsReloadsAndHandovers(t *testing.T) {
	t.Parallel()
	s := newSite(t, vrrp{}, modes[3], 2, 2)
	active, standby := s.nodes[0], s.nodes[1]
	mesh(s.nodes...)
	active.node.AddAddress("eth0", s.config.vip+"/32")
	// The standby knows b2 only from the other's flows.
	standby.config.members = standby.config.members[:1]
	for _, n := range s.nodes {
		n.launch()
	}
	for _, n := range s.nodes {
		n.awaitReady()
	}
	var held conns
	expectCopying := func(after string) {
		t.Helper()
		held = append(held, s.openAt(20, s.config.vip)...)
		eventually.Succeeds(t, patience, func() error {
			if status := standby.status(); status.Sync.Copies != len(held) || !status.Ready {
				return fmt.Errorf("after %s, with %d connections, the standby has %+v", after, len(held), status.Sync)
			}
			return nil
		})
		active.awaitPeers()
	}
	expectRefusal := func(command, want string) {
		t.Helper()
		active.saveConfig()
		if output, status := active.run(active.command(command)); status != 1 || !strings.Contains(output, want) {
			t.Fatalf("lbd %s: exit status %d:\n%s", command, status, output)
		}
		expectCopying("a failed " + command)
	}
	expectCopying("the start")
	standby.awaitState(draining, net.JoinHostPort(s.ipOf(s.backends[1]), echoPort))
	t.Log(standby.mustRun("status"))
	for n, want := range map[*siteNode]bool{active: true, standby: false} {
		if got := n.printedStatus().Services[0].VIPs[0]; got != (admin.VIP{Address: netip.MustParseAddr(s.config.vip), Held: want}) {
			t.Errorf("%s shows %+v", n, got)
		}
	}

	// Neither the new key nor the lost backend may take effect.
	sound := active.config.clone()
	active.setKey("a key that no other node has")
	active.config.members = active.config.members[:1]
	active.config.node[0] = strings.Replace(sound.node[0], active.ip, "10.0.0.99", 1)
	expectRefusal("reload", "node.sync.listen")
	expectRefusal("handover", "node.sync.listen")
	active.awaitState(ready, "b2")

	standby.setKey("a key that no other node has")
	active.config = sound
	active.config.node[0] = strings.Replace(sound.node[0], active.ip, "0.0.0.0", 1)
	active.rig.reload()
	standby.reload()
	expectCopying("a new key and a wildcard")

	(&upgradeRig{rig: active.rig, log: active.log}).handOver()
	if _, err := active.get("/readyz"); err != nil {
		t.Errorf("after a handover: %v", err)
	}
	expectCopying("a handover")
	held.expectAlive(t, "all that")
}
