// Package netdev reads what a network device means for the data path: what its driver
// can do at XDP, and which tc filters run ahead of lbd's. The L4 tier acts on that, and
// `lbd doctor` reports it. Each call works in the calling thread's network namespace,
// and changes nothing.
package netdev

import (
	"encoding/binary"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// XDPFeatures is the kernel's enum netdev_xdp_act.
type XDPFeatures uint64

// The features that lbd asks about.
const (
	// XDPBasic means that the driver runs a program, and can send a frame back.
	XDPBasic XDPFeatures = 1 << 0
	// XDPRedirect means that it can redirect a frame to another device.
	XDPRedirect XDPFeatures = 1 << 1
	// XDPTransmit means that it sends frames that were redirected to it. Many drivers
	// have this only while a program is attached.
	XDPTransmit XDPFeatures = 1 << 2
	// XDPJumbo means that it may hand the program a frame in several buffers.
	XDPJumbo XDPFeatures = 1 << 5
	// XDPTransmitJumbo is XDPTransmit for such frames.
	XDPTransmitJumbo XDPFeatures = 1 << 6
)

// ReadXDPFeatures asks the generic netlink family "netdev", which Linux has from 6.3.
func ReadXDPFeatures(index int) (_ XDPFeatures, known bool) {
	const commandGet, attributeIndex, attributeFeatures = 1, 1, 3
	family, err := netlink.GenlFamilyGet("netdev")
	if err != nil {
		return 0, false
	}
	request := nl.NewNetlinkRequest(int(family.ID), 0)
	request.AddRawData([]byte{commandGet, uint8(family.Version), 0, 0})
	request.AddRawData(nl.NewRtAttr(attributeIndex, nl.Uint32Attr(uint32(index))).Serialize())
	messages, err := request.Execute(unix.NETLINK_GENERIC, 0)
	if err != nil || len(messages) == 0 {
		return 0, false
	}
	attributes, _ := nl.ParseRouteAttr(messages[0][nl.SizeofGenlmsg:]) // then none is found
	for _, a := range attributes {
		if a.Attr.Type == attributeFeatures && len(a.Value) == 8 {
			return XDPFeatures(binary.NativeEndian.Uint64(a.Value)), true
		}
	}
	return 0, false
}
