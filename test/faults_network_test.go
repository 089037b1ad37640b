package test

import (
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
)

func TestFaultsInterfaceDownAndUp(t *testing.T) {
	t.Parallel()
	const nodeIP6, vip6 = "fd00::1/64", "fd00::100"
	f := newFaultRig(t, usualMode)
	f.config.vip6 = vip6
	f.node.AddAddress("eth0", nodeIP6)
	f.client.AddAddress("eth0", "fd00::2/64")
	f.launch()
	f.loseTheLink(func() { check(t, onEth0(f.node, netlink.LinkSetDown)) }, func() { check(t, onEth0(f.node, netlink.LinkSetUp)) })

	// The kernel took every IPv6 address off the link. The host puts its own back, and lbd the VIP.
	f.node.AddAddress("eth0", nodeIP6)
	eventually.Succeeds(t, patience, func() error {
		c, err := f.dialAt(vip6)
		if err != nil {
			return err
		}
		return c.Close()
	})
}

func TestFaultsCarrierLostAndFound(t *testing.T) {
	t.Parallel()
	f := newFaultRig(t, modes[3])
	f.launch()
	f.loseTheLink(f.cable.Unplug, f.cable.Plug)
}

// loseTheLink keeps the node's only link away for longer than would make a backend down.
func (f *faultRig) loseTheLink(lose, find func()) {
	f.t.Helper()
	e := f.establish()
	lose()
	outage := time.After(downAfter + 2*probeInterval)
	f.awaitLog("interface is down", "interface=eth0")
	f.awaitLog("failing open")
	<-outage
	f.expectNodeReady()
	f.reload()

	find()
	f.awaitLog("interface is up again", "interface=eth0")
	f.expectRecovery(e)
	f.expectNoResets()
}

func TestFaultsGatewayChangesItsMAC(t *testing.T) {
	t.Parallel()
	for name, announced := range map[string]bool{"announced": true, "unannounced": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const gateway = "10.0.0.254"
			f := newFaultRig(t, usualMode)
			router, far := f.lab.Router("router"), f.lab.Segment("remote")
			f.client = f.lab.Host("remote-client")
			f.lan.Join(router, "eth0", gateway+"/24")
			far.Join(router, "eth1", "10.1.0.1/16")
			far.Join(f.client, "eth0", "10.1.0.2/16")
			f.client.AddRoute("0.0.0.0/0", "10.1.0.1")
			f.node.AddRoute(remoteNetwork, gateway)
			if announced {
				router.Sysctl("net/ipv4/conf/eth0/arp_notify", "1")
				f.node.Sysctl("net/ipv4/neigh/eth0/base_reachable_time_ms", "600000")
			} else {
				// With the kernel's own timers, this would take up to a minute.
				f.node.Sysctl("net/ipv4/neigh/eth0/base_reachable_time_ms", "2500")
				f.node.Sysctl("net/ipv4/neigh/eth0/delay_first_probe_time", "1")
				f.node.Sysctl("net/ipv4/neigh/eth0/retrans_time_ms", "300")
			}
			f.launch()
			e := f.establish()
			if !announced {
				// Or the kernel would check the entry by itself, having just used it for the L7 tier.
				time.Sleep(3 * time.Second)
			}

			// The router asks for no address from here on, which would give its own away.
			router.Sysctl("net/ipv4/neigh/eth0/mcast_solicit", "0")
			router.Sysctl("net/ipv4/neigh/eth0/ucast_solicit", "0")
			var nodeMAC net.HardwareAddr
			check(t, onEth0(f.node, func(link netlink.Link) error {
				nodeMAC = link.Attrs().HardwareAddr
				return nil
			}))
			mac := net.HardwareAddr{2, 0, 0, 0, 0, 0x42}
			began := time.Now()
			check(t, onEth0(router, func(link netlink.Link) error {
				return errors.Join(netlink.LinkSetHardwareAddr(link, mac), netlink.NeighSet(&netlink.Neigh{
					LinkIndex: link.Attrs().Index, IP: net.ParseIP(vip), HardwareAddr: nodeMAC, State: netlink.NUD_PERMANENT,
				}))
			}))

			// No connection is in use yet, so the node's kernel has no reason of its own to ask.
			f.awaitLog("a next hop has a new MAC address", "address="+gateway, fmt.Sprint("to=", mac))
			if took := time.Since(began); took > 12*time.Second {
				t.Errorf("that took %v, which is when a keep-alive of the L7 tier has the kernel ask", ms(took))
			}
			e.conns.expectAlive(t, "the change")
			t.Logf("connections went on after %v", ms(time.Since(began)))
			f.expectRecovery(e)
			f.expectNoResets()
		})
	}
}

func onEth0(host *lab.Host, do func(netlink.Link) error) error {
	return host.Do(func() error {
		link, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		return do(link)
	})
}
