// Package netdev reads what a network device means for the data path: what its driver
// can do at XDP, and which tc filters run ahead of lbd's. The L4 tier acts on that, and
// `lbd doctor` reports it. Each call works in the calling thread's network namespace.
// None changes anything, unless [Ethtool] is given a command that does.
package netdev

import (
	// The generic netlink of vishvananda/netlink reads past the end of its header.
	"github.com/mdlayher/genetlink"
	"github.com/mdlayher/netlink"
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
	conn, err := genetlink.Dial(nil)
	if err != nil {
		return 0, false
	}
	defer conn.Close()
	family, err := conn.GetFamily("netdev")
	if err != nil {
		return 0, false
	}
	query := netlink.NewAttributeEncoder()
	query.Uint32(attributeIndex, uint32(index))
	request := genetlink.Message{Header: genetlink.Header{Command: commandGet, Version: family.Version}}
	request.Data, _ = query.Encode() // a number always encodes
	replies, err := conn.Execute(request, family.ID, netlink.Request)
	if err != nil || len(replies) == 0 {
		return 0, false
	}
	attributes, err := netlink.NewAttributeDecoder(replies[0].Data)
	for err == nil && attributes.Next() {
		if attributes.Type() == attributeFeatures {
			return XDPFeatures(attributes.Uint64()), true
		}
	}
	return 0, false
}
