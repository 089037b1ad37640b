package faults

import (
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/rig"
)

func TestFaultsInterfaceDownAndUp(t *testing.T) {
	rig.Parallel(t)
	const nodeIP6, vip6 = "fd00::1/64", "fd00::100"
	f := rig.NewFaultRig(t, rig.UsualMode)
	f.Config.VIP6 = vip6
	f.Node.AddAddress("eth0", nodeIP6)
	f.Client.AddAddress("eth0", "fd00::2/64")
	f.Launch()
	loseTheLink(f, func() { rig.Check(t, onEth0(f.Node, netlink.LinkSetDown)) }, func() { rig.Check(t, onEth0(f.Node, netlink.LinkSetUp)) })

	// The kernel took every IPv6 address off the link. The host puts its own back, and lbd the VIP.
	f.Node.AddAddress("eth0", nodeIP6)
	eventually.Succeeds(t, rig.Patience, func() error {
		c, err := f.DialAt(vip6)
		if err != nil {
			return err
		}
		return c.Close()
	})
}

func TestFaultsCarrierLostAndFound(t *testing.T) {
	rig.Parallel(t)
	f := rig.NewFaultRig(t, rig.Modes[3])
	f.Launch()
	loseTheLink(f, f.Link.Unplug, f.Link.Plug)
}

// loseTheLink keeps the node's only link away for longer than would make a backend down.
func loseTheLink(f *rig.FaultRig, lose, find func()) {
	f.T.Helper()
	e := f.OpenTraffic()
	lose()
	outage := time.After(rig.DownAfter + 2*rig.ProbeInterval)
	f.AwaitLog("interface is down", "interface=eth0")
	f.AwaitLog("failing open")
	<-outage
	f.ExpectNodeReady()
	f.Reload()

	find()
	f.AwaitLog("interface is up again", "interface=eth0")
	f.ExpectRecovery(e)
	f.ExpectNoResets()
}

func TestFaultsGatewayChangesItsMAC(t *testing.T) {
	rig.Parallel(t)
	for name, announced := range map[string]bool{"announced": true, "unannounced": false} {
		t.Run(name, func(t *testing.T) {
			rig.Parallel(t)
			const gateway = "10.0.0.254"
			f := rig.NewFaultRig(t, rig.UsualMode)
			router, far := f.Lab.Router("router"), f.Lab.Segment("remote")
			f.Client = f.Lab.Host("remote-client")
			f.LAN.Join(router, "eth0", gateway+"/24")
			far.Join(router, "eth1", "10.1.0.1/16")
			far.Join(f.Client, "eth0", "10.1.0.2/16")
			f.Client.AddRoute("0.0.0.0/0", "10.1.0.1")
			f.Node.AddRoute(rig.RemoteNetwork, gateway)
			if announced {
				router.Sysctl("net/ipv4/conf/eth0/arp_notify", "1")
				f.Node.Sysctl("net/ipv4/neigh/eth0/base_reachable_time_ms", "600000")
			} else {
				// With the kernel's own timers, this would take up to a minute.
				f.Node.Sysctl("net/ipv4/neigh/eth0/base_reachable_time_ms", "2500")
				f.Node.Sysctl("net/ipv4/neigh/eth0/delay_first_probe_time", "1")
				f.Node.Sysctl("net/ipv4/neigh/eth0/retrans_time_ms", "300")
			}
			f.Launch()
			e := f.OpenTraffic()
			if !announced {
				// Or the kernel would check the entry by itself, having just used it for the L7 tier.
				time.Sleep(3 * time.Second)
			}

			// The router asks for no address from here on, which would give its own away.
			router.Sysctl("net/ipv4/neigh/eth0/mcast_solicit", "0")
			router.Sysctl("net/ipv4/neigh/eth0/ucast_solicit", "0")
			var nodeMAC net.HardwareAddr
			rig.Check(t, onEth0(f.Node, func(link netlink.Link) error {
				nodeMAC = link.Attrs().HardwareAddr
				return nil
			}))
			mac := net.HardwareAddr{2, 0, 0, 0, 0, 0x42}
			began := time.Now()
			rig.Check(t, onEth0(router, func(link netlink.Link) error {
				return errors.Join(netlink.LinkSetHardwareAddr(link, mac), netlink.NeighSet(&netlink.Neigh{
					LinkIndex: link.Attrs().Index, IP: net.ParseIP(rig.VIP), HardwareAddr: nodeMAC, State: netlink.NUD_PERMANENT,
				}))
			}))

			// No connection is in use yet, so the node's kernel has no reason of its own to ask.
			f.AwaitLog("a next hop has a new MAC address", "address="+gateway, fmt.Sprint("to=", mac))
			if took := time.Since(began); took > 12*time.Second {
				t.Errorf("that took %v, which is when a keep-alive of the L7 tier has the kernel ask", rig.Round(took))
			}
			e.Conns.ExpectAlive(t, "the change")
			t.Logf("connections went on after %v", rig.Round(time.Since(began)))
			f.ExpectRecovery(e)
			f.ExpectNoResets()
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
