package maps

import (
	"net"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
)

// connectHost has the host itself connect to the backend, from the NAT address and port.
func (r *rig) connectHost(t *testing.T) *net.TCPConn {
	t.Helper()
	lo, err := netlink.LinkByIndex(testInterface)
	must(t, err)
	for _, addr := range []netip.Addr{r.nat.Addr(), r.backend.Addr()} {
		address := &netlink.Addr{IPNet: netlink.NewIPNet(addr.AsSlice())}
		must(t, netlink.AddrAdd(lo, address))
		t.Cleanup(func() { must(t, netlink.AddrDel(lo, address)) })
	}
	server, err := net.Listen("tcp", r.backend.String())
	must(t, err)
	t.Cleanup(func() { server.Close() })
	own, err := net.DialTCP("tcp", net.TCPAddrFromAddrPort(r.nat), net.TCPAddrFromAddrPort(r.backend))
	must(t, err)
	t.Cleanup(func() { own.Close() })
	must(t, own.SetLinger(0))
	return own
}

func TestNATTakesNoTupleThatTheHostUses(t *testing.T) {
	// The host connects over loopback, which has no program, so each case has its own way to show the connection.
	for name, show := range map[string]func(r *rig){
		"the data path saw its SYN-ACK": func(r *rig) {
			r.wantPassed(arriving(r.opening(0).between(r.backend, r.nat).with(syn|ack, 0, 1).bytes()))
		},
		"it is older than a link": func(r *rig) {
			r.config.Links = append(r.config.Links, Hop{Interface: testInterface + 1, MTU: 1500, SourceMAC: gatewayMAC})
			r.apply()
		},
		"it is older than the process": func(r *rig) {
			dir := r.dir.path
			must(r.T, r.Close())
			r.Maps = reopen(r.T, dir, 64)
			r.apply()
		},
		"it opened during a handover that failed": func(r *rig) {
			must(r.T, r.Reread())
			r.apply()
		},
		"the process has not listed the sockets yet": func(r *rig) {
			dir := r.dir.path
			must(r.T, r.Close())
			r.Maps = reopen(r.T, dir, 64)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := flowRig(t, PathNAT, 64, 2)
			own := r.connectHost(t)
			show(r)

			if c := r.connect(0); c.down.dst == r.nat {
				t.Errorf("the flow got %v, which the host is connected from", r.nat)
			}
			r.wantRefused(r.opening(1), "no_nat_port")
			r.wantPassed(arriving(r.opening(0).between(r.backend, r.nat).with(ack, 1, 1).bytes()))

			must(t, own.Close())
			r.eventuallyOpens(1)
		})
	}
}

func TestTheHostsSocketsAreListedOnlyOnceNATNeedsThem(t *testing.T) {
	r := flowRig(t, PathDSR, 64, 2)
	if r.hostPorts().Listed {
		t.Error("the sockets were listed under DSR")
	}
	r.path = PathNAT
	r.weigh(1)
	if !r.hostPorts().Listed {
		t.Error("the sockets were not listed under NAT")
	}
}
