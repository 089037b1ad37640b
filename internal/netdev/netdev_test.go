package netdev

import (
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The features are those that the drivers of Linux 6.12 list while they have a program.
func TestRedirectObstacle(t *testing.T) {
	const full = XDPBasic | XDPRedirect | XDPTransmit | XDPJumbo | XDPTransmitJumbo
	port := func(name string, mtu int, features XDPFeatures) Port {
		return Port{Name: name, MTU: mtu, Features: features, FeaturesKnown: features != 0, Bond: name == "bond"}
	}
	mlx5, jumboMLX5 := port("mlx5", 1500, full), port("mlx5", 9000, full)
	ixgbevf, mlx4 := port("ixgbevf", 1500, XDPBasic), port("mlx4", 1500, XDPBasic|XDPRedirect)
	ena := port("ena", 3498, XDPBasic|XDPRedirect|XDPTransmit)
	for _, test := range []struct {
		name     string
		from, to Port
		want     string
	}{
		{"full support", jumboMLX5, jumboMLX5, ""},
		{"from a driver that cannot redirect", ixgbevf, mlx5, "ixgbevf cannot redirect"},
		{"to a driver that takes none", mlx5, mlx4, "mlx4 takes no"},
		{"from that driver", mlx4, mlx5, ""},
		{"several buffers to a driver that sends one", jumboMLX5, ena, "jumbo frames from mlx5 to ena"},
		{"small frames to that driver", mlx5, ena, ""},
		{"large frames in one buffer", ena, ena, ""},
		{"a kernel that does not say", port("eth0", 1500, 0), port("eth1", 1500, 0), "before Linux 6.3"},
		{"a bond on that kernel", port("bond", 1500, 0), port("bond", 1500, 0), ""},
		{"jumbo frames on that bond", port("bond", 9000, 0), port("bond", 9000, 0), "jumbo frames"},
		{"another interface beside that bond", port("eth1", 1500, 0), port("bond", 1500, 0), "driver of eth1"},
		{"a bond of members that take none", port("bond", 1500, mlx4.Features), port("bond", 1500, mlx4.Features), "bond takes no"},
	} {
		got := test.to.RedirectObstacle([]Port{test.from, test.to})
		if (got == "") != (test.want == "") || !strings.Contains(got, test.want) {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestFirstPriority(t *testing.T) {
	at := func(priority, protocol uint16) netlink.FilterAttrs {
		return netlink.FilterAttrs{Priority: priority, Protocol: protocol}
	}
	bpf := func(priority uint16) netlink.Filter {
		return &netlink.BpfFilter{FilterAttrs: at(priority, unix.ETH_P_ALL)}
	}
	u32 := func(priority, protocol uint16, actions ...netlink.Action) netlink.Filter {
		return &netlink.U32{FilterAttrs: at(priority, protocol), Actions: actions}
	}
	drop := &netlink.GenericAction{ActionAttrs: netlink.ActionAttrs{Action: netlink.TC_ACT_SHOT}}
	for _, test := range []struct {
		name    string
		filters Filters
		want    uint16 // zero for a refusal
	}{
		{"no filter", nil, 445},
		{"an automatic priority", Filters{bpf(49152)}, 445},
		{"Cilium's", Filters{bpf(1)}, 1},
		{"Cilium's at another priority", Filters{bpf(50)}, 49},
		{"another kind at lbd's priority", Filters{u32(445, unix.ETH_P_IP)}, 444},
		{"another kind at the first priority", Filters{u32(1, unix.ETH_P_ALL, netlink.NewMirredAction(2))}, 0},
		{"a BPF filter for one protocol there", Filters{&netlink.BpfFilter{FilterAttrs: at(1, unix.ETH_P_IP)}}, 0},
		{"a filter for ARP there", Filters{u32(1, unix.ETH_P_ARP)}, 445},
		{"a firewall rule there", Filters{u32(1, unix.ETH_P_IP, drop)}, 445},
		{"a firewall rule before Cilium's", Filters{u32(1, unix.ETH_P_IP, drop), bpf(2)}, 2},
		{"two priorities taken", Filters{u32(4, unix.ETH_P_ARP), u32(5, unix.ETH_P_IP)}, 3},
	} {
		if got, err := test.filters.FirstPriority(); got != test.want || (err != nil) != (test.want == 0) {
			t.Errorf("%s: got %d (%v), want %d", test.name, got, err, test.want)
		}
	}
}
