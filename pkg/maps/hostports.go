package maps

import (
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// hostPorts returns the set of local ports that the host's own TCP sockets may have; see bpf/host_ports.h.
func (m *Maps) hostPorts() *bpfHostPorts { return &m.mmapped.hostPorts[0] }

// invalidateHostPorts makes NAT check every port until listHostPorts next succeeds. Call it whenever the host may have opened a
// connection that these programs did not see: on a link that was not attached, or while other programs got the packets.
func (m *Maps) invalidateHostPorts() { m.hostPorts().Listed = false }

// listHostPorts adds the ports of the host's present sockets to the set, unless the set is complete or nothing
// reads it. A failure only makes new flows slower.
func (m *Maps) listHostPorts() {
	ports := m.hostPorts()
	if ports.Listed || !m.opensTCPFlowsUnderNAT() {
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

func (m *Maps) opensTCPFlowsUnderNAT() bool {
	for key, t := range m.targets {
		f := m.frontends[key.Listener]
		if f != nil && !f.divertsAll && !key.UDP && t.record.Path == bpfFlowPathPATH_NAT {
			return true
		}
	}
	return false
}
