package doctor

import (
	"slices"
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/netdev"
	"github.com/lbd/lbd/pkg/l4"
)

// TestHardware covers what no veth can show. The end-to-end tests cover the rest.
func TestHardware(t *testing.T) {
	const largest = 3498
	for _, test := range []struct {
		name    string
		edit    func(*device)
		level   level // empty for no complaint
		command string
	}{
		{"healthy", func(*device) {}, "", ""},
		{"one queue of several", func(d *device) { d.queues = 1 }, levelWarning, "ethtool -L eth0 combined 4"},
		{"one queue for one processor", func(d *device) { d.queues, d.cpus = 1, 1 }, "", ""},
		{"no queues left for XDP", func(d *device) { d.driver, d.queues = "ena", 8 }, levelProblem, "ethtool -L eth0 combined 4"},
		{"the same, with tc to fall back on", func(d *device) { d.driver, d.queues, d.hook = "ena", 8, l4.HookAuto }, levelWarning, "ethtool -L eth0 combined 4"},
		{"the same, at tc", func(d *device) { d.driver, d.queues, d.hook = "ena", 8, l4.HookTC }, "", ""},
		{"one queue, to leave one for XDP", func(d *device) { d.driver, d.queues, d.maxQueues = "gve", 1, 2 }, "", ""},
		{"LRO", func(d *device) { d.lro = true }, levelWarning, "ethtool -K eth0 lro off"},
		{"jumbo frames", func(d *device) { d.mtu = 9000 }, levelProblem, "ip link set dev eth0 mtu 3498"},
		{"jumbo frames that the driver takes", func(d *device) { d.mtu, d.xdp = 9000, netdev.XDPBasic|netdev.XDPJumbo }, "", ""},
		{"jumbo frames on an older kernel", func(d *device) { d.mtu, d.xdp, d.xdpKnown = 9000, 0, false }, levelWarning, "ip link set dev eth0 mtu 3498"},
		{"jumbo frames that are seen to work", func(d *device) { d.mtu, d.inUse = 9000, l4.HookXDP }, "", ""},
		{"no XDP, and none demanded", func(d *device) { d.mtu, d.xdp, d.hook = 9000, 0, l4.HookAuto }, "", ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			d := device{name: "eth0", driver: "virtio_net", mtu: 1500, hook: l4.HookXDP, xdp: netdev.XDPBasic, xdpKnown: true, queues: 4, maxQueues: 8, cpus: 4}
			test.edit(&d)
			found := slices.Concat(d.checkXDP(), d.checkQueues(), d.checkMTU(largest), []finding{d.checkOffloads()})
			found = slices.DeleteFunc(found, func(f finding) bool { return f.level == levelFine })
			switch {
			case test.level == "" && len(found) == 0:
			case len(found) != 1 || found[0].level != test.level || strings.Join(found[0].commands, "\n") != test.command:
				t.Errorf("found %+v, want %q with the fix %q", found, test.level, test.command)
			}
		})
	}
}
