package l4_test

import (
	"log/slog"
	"runtime"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l4/internal/vip"
)

func awaitHolder(t *testing.T, p place, want string) {
	t.Helper()
	for _, addr := range p.addrs() {
		eventually.True(t, patience, addr.String()+" is on the interface "+want, func() bool { return holder(t, addr) == want })
	}
}

// setRival gives a neighbour the addresses of natVIP, or takes them away.
func (r *rig) setRival(t *testing.T, answers bool) {
	t.Helper()
	for _, addr := range natVIP.addrs() {
		r.two.withLink(t, "eth0", func(link netlink.Link) error {
			if answers {
				return vip.Add(link.Attrs().Index, addr, 0)
			}
			return vip.Remove(link.Attrs().Index, addr)
		})
	}
}

func (r *rig) awaitClientsNeighbour(t *testing.T, m *machine) {
	t.Helper()
	for _, addr := range natVIP.addrs() {
		eventually.True(t, patience, "the client has the MAC of "+m.String(), func() bool { return r.client.neighbour(t, addr) == m.mac(t).String() })
	}
}

func TestElectedAddresses(t *testing.T) {
	// A rival draws a warning, so the log is not strict.
	r := newRig(t, l4.Options{Hook: l4.HookXDP, Logger: slog.New(slog.DiscardHandler)})
	// Close would leave the addresses to expire, and later tests have the same lo.
	t.Cleanup(func() { r.Hold(l4.HoldNone) })
	s := r.serviceAt(natVIP, l4.VIPElected)
	r.setRival(t, true)
	r.apply(t, s)
	expectHolder(t, natVIP, "")

	t.Run("the holder takes them from a host that still answers", func(t *testing.T) {
		for _, to := range s.Listen {
			r.client.expectRefused(t, to)
		}
		r.Hold(l4.HoldAll)
		expectHeld(t, natVIP, "eth0", renewed)
		r.awaitClientsNeighbour(t, r.node)
		for _, to := range s.Listen {
			r.client.reach(t, "one", l4.TCP, to)
		}
	})
	t.Run("a node in doubt gives way", func(t *testing.T) {
		r.Hold(l4.HoldUnanswered)
		awaitHolder(t, natVIP, "")
	})
	t.Run("and takes them once no host answers", func(t *testing.T) {
		r.setRival(t, false)
		awaitHolder(t, natVIP, "eth0")
	})
	t.Run("a restart keeps them", func(t *testing.T) {
		must(t, r.Close())
		r.open(t)
		r.apply(t, s)
		expectHeld(t, natVIP, "eth0", renewed)
	})
	t.Run("a standby has none", func(t *testing.T) {
		r.Hold(l4.HoldNone)
		expectHolder(t, natVIP, "")
	})
	t.Run("they go with their service", func(t *testing.T) {
		r.Hold(l4.HoldAll)
		r.apply(t)
		expectHolder(t, natVIP, "")
	})
	t.Run("a node whose link is down cannot hold them", func(t *testing.T) {
		r.apply(t, s)
		expectEqual(t, "CanHold", r.CanHold(), true)
		r.node.withLink(t, "eth0", netlink.LinkSetDown)
		eventually.True(t, patience, "CanHold is false", func() bool { return !r.CanHold() })
	})
}

// withoutNetAdmin calls f on a thread that lacks CAP_NET_ADMIN.
func withoutNetAdmin(t *testing.T, f func()) {
	t.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	header, held := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	must(t, unix.Capget(&header, &held[0]))
	fewer := held
	fewer[0].Effective &^= 1 << unix.CAP_NET_ADMIN
	must(t, unix.Capset(&header, &fewer[0]))
	defer func() { must(t, unix.Capset(&header, &held[0])) }()
	f()
}

func TestANodeThatMayNotAddAddressesRefusesTheirServices(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookUserspace})
	elected, routed := r.serviceAt(natVIP, l4.VIPElected), r.serviceAt(spareVIP, l4.VIPRouted)
	elected.Name, routed.Name, routed.Optional = "elected", "routed", true
	own := named("own", r.node.at(ipv4, 2000), r.one.at(ipv4, port))
	own.VIP = l4.VIPElected
	r.put(t, natVIP, "eth0", 10*time.Second)
	withoutNetAdmin(t, func() { r.expectRejected(t, "[elected routed]", "needs CAP_NET_ADMIN", elected, routed, own) })
	expectEqual(t, "CanHold", r.CanHold(), false)
	r.client.reach(t, "one", l4.TCP, own.Listen[0])
}
