package lab

import (
	"fmt"
	"os"

	"github.com/vishvananda/netlink"
)

// Tap adds a port for a virtual machine, and returns a file for each of the
// port's queues, to be handed to the machine's emulator.
func (s *Segment) Tap(queues int) []*os.File {
	port := end{s.host, fmt.Sprintf("port%d", s.ports.Add(1))}
	tap := &netlink.Tuntap{
		LinkAttrs:  netlink.LinkAttrs{Name: port.name},
		Mode:       netlink.TUNTAP_MODE_TAP,
		Flags:      netlink.TUNTAP_MULTI_QUEUE_DEFAULTS | netlink.TUNTAP_VNET_HDR,
		Queues:     queues,
		NonPersist: true,
	}
	s.host.lab.build(fmt.Sprintf("add a tap to %s", s.host), func() error {
		return s.host.enter(func() error { return netlink.LinkAdd(tap) })
	})
	for _, queue := range tap.Fds {
		s.host.lab.onClose(queue.Close)
	}
	port.configure("bridge", func(link netlink.Link) error { return netlink.LinkSetMaster(link, s.bridge) })
	port.configure("bring up", netlink.LinkSetUp)
	return tap.Fds
}
