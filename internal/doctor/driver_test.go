package doctor

import (
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/netdev"
	"github.com/lbd/lbd/pkg/l4"
)

func TestRedirects(t *testing.T) {
	// This is what ixgbe lists until it has a program, and mlx4 always.
	const noTransmit = netdev.XDPBasic | netdev.XDPRedirect
	nic := func(driver string, features netdev.XDPFeatures, program program) device {
		return device{name: "eth0", driver: driver, mtu: 1500, hook: l4.HookAuto, xdp: features, xdpKnown: true, program: program}
	}
	ixgbevf := nic("ixgbevf", netdev.XDPBasic, noProgram)
	for _, test := range []struct {
		name    string
		devices []device
		want    string
	}{
		{"one interface", []device{ixgbevf}, ""},
		{"two that cannot redirect", []device{ixgbevf, ixgbevf}, "cannot redirect"},
		{"one beside an interface at tc", []device{ixgbevf, nic("bridge", 0, noProgram)}, ""},
		{"two that have no program yet", []device{nic("ixgbe", noTransmit, noProgram), nic("ixgbe", noTransmit, noProgram)}, ""},
		{"two that have lbd's", []device{nic("mlx4_en", noTransmit, ownProgram), nic("mlx4_en", noTransmit, ownProgram)}, "takes no XDP redirects"},
		{"a bond", []device{nic("bonding", noTransmit, ownProgram)}, "leaves by this bond"},
	} {
		found := checkRedirects(test.devices)
		if (len(found) == 0) != (test.want == "") || len(found) > 0 && !strings.Contains(found[0].cause, test.want) {
			t.Errorf("%s: found %+v, want %q", test.name, found, test.want)
		}
	}
}
