// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Sending a frame to its next hop.
#pragma once

#include "frame.h"
#include "layout.h"

#define NOT_SENT (-2) // no hook's verdict

// can_transmit is false where XDP must leave the packet to the tc program behind it, which can
// have the kernel resolve a neighbour, and can send on any device.
INLINE bool can_transmit(struct frame frame, const struct hop *hop)
{
	return frame.hook == HOOK_TC || (hop->resolved && hop->xdp_ifindex);
}

// wire_length is the size of the largest IP packet that the frame will become.
INLINE __u32 wire_length(struct frame frame, const struct packet *packet)
{
	__u32 segment = segment_size(frame);
	if (segment && segment < packet->payload)
		return packet->length - packet->payload + segment;
	return packet->length;
}

INLINE int transmit_xdp(struct frame frame, const struct packet *packet, const struct hop *hop)
{
	__be16 type = packet->ipv6 ? bpf_htons(ETHER_IPV6) : bpf_htons(ETHER_IPV4);
	__u16 vlan = hop->vlan;

	// The frame leaves with the hop's tag, or with none, whichever it came with.
	int surplus =
		packet->at.network - sizeof(struct ethernet) - (vlan ? sizeof(struct vlan) : 0);
	if (surplus && bpf_xdp_adjust_head(frame.xdp, surplus))
		return NOT_SENT;

	struct ethernet *ethernet = frame_at(frame, 0, sizeof(*ethernet) + sizeof(struct vlan));
	if (!ethernet)
		return NOT_SENT;
	__builtin_memcpy(__builtin_assume_aligned(ethernet, 4), hop->macs, sizeof(hop->macs));
	ethernet->type = vlan ? bpf_htons(ETHER_VLAN) : type;
	if (vlan)
		*(struct vlan *)(ethernet + 1) = (struct vlan){bpf_htons(vlan), type};

	__u32 port = hop->xdp_ifindex;
	return port == frame.xdp->ingress_ifindex ? XDP_TX : bpf_redirect(port, 0);
}

// transmit_by_kernel has the kernel resolve the neighbour, and hold the packet meanwhile.
OUTLINE int transmit_by_kernel(const struct hop *hop)
{
	if (addr_is_zero(&hop->neighbour))
		return bpf_redirect_neigh(hop->ifindex, NULL, 0, 0);
	struct bpf_redir_neigh neighbour = {.nh_family = FAMILY_IPV6};
	__builtin_memcpy(neighbour.ipv6_nh, hop->neighbour.words, sizeof(neighbour.ipv6_nh));
	if (addr_is_ipv4(&hop->neighbour)) {
		neighbour.nh_family = FAMILY_IPV4;
		neighbour.ipv4_nh = hop->neighbour.words[3];
	}
	return bpf_redirect_neigh(hop->ifindex, &neighbour, sizeof(neighbour), 0);
}

INLINE int transmit_tc(struct frame frame, const struct packet *packet, const struct hop *hop)
{
	// If the hop is on a VLAN, its own device tags the frame again.
	bool tag_in_frame = packet->at.network > sizeof(struct ethernet);
	if ((frame.skb->vlan_present || tag_in_frame) && bpf_skb_vlan_pop(frame.skb))
		return NOT_SENT;
	if (frame.skb->vlan_present && bpf_skb_vlan_pop(frame.skb))
		return NOT_SENT;

	if (hop->resolved) {
		struct ethernet *ethernet = frame_at(frame, 0, sizeof(*ethernet));
		if (!ethernet)
			return NOT_SENT;
		__builtin_memcpy(__builtin_assume_aligned(ethernet, 4), hop->macs,
				 sizeof(hop->macs));
		return bpf_redirect(hop->ifindex, 0);
	}

	return transmit_by_kernel(hop);
}

// transmit returns the hook's verdict, or NOT_SENT.
INLINE int transmit(struct frame frame, const struct packet *packet, const struct hop *hop)
{
	return frame.hook == HOOK_XDP ? transmit_xdp(frame, packet, hop)
				      : transmit_tc(frame, packet, hop);
}
