package lab

import (
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// RefuseXDP makes the host's end lose every frame that XDP sends on it. From Linux 6.3
// it then lists no ndo-xmit, like a driver that cannot be redirected to.
func (k *Link) RefuseXDP() {
	k.port.configure("turn GRO off on", func(link netlink.Link) error { return ethtool(link, unix.ETHTOOL_SGRO, off) })
}

// KeepTags makes VLAN tags reach the host's end inside the frame, where XDP sees them.
// Otherwise they come beside it, as from a NIC that strips them.
func (k *Link) KeepTags() {
	k.port.configure("turn VLAN offload off on", func(link netlink.Link) error { return ethtool(link, unix.ETHTOOL_SFLAGS, off) })
}
