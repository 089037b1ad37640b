package maps

import (
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// hostPorts returns the set of local ports that the host's own TCP sockets may have; see bpf/host_ports.h.
func (m *Maps) hostPorts() *bpfHostPorts { return &m.mmapped.hostPorts[0] }

// listHostPorts adds the ports of the host's present sockets to the set. That is needed once at the start, and again
// when the links change, since connections may have opened where the programs could not see them. Until the kernel
// has listed the sockets, NAT checks every port.
func (m *Maps) listHostPorts() {
	ports := m.hostPorts()
	if ports.Listed {
		return
	}
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		sockets, err := netlink.SocketDiagTCP(family)
		if err != nil {
			return
		}
		for _, socket := range sockets {
			ports.Has[swapPort(socket.ID.SourcePort)] = true
		}
	}
	ports.Listed = true
}
