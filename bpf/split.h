// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Cutting a fragment in two when it is too big for its next hop, as any is that fills a link and
// must then enter a tunnel. An ICMP error would teach the sender, but cost it this datagram.
//
// Only tc can make two packets of one. Both go back to the interface's ingress, and on from there
// as any fragment does.
#pragma once

#include "frame.h"
#include "layout.h"

enum split_limit {
	MAX_SECOND_PART = 9216, // a jumbo frame
	MIN_FIRST_PART = 64,	// a TCP header with all its options
};

struct second_part {
	__u8 bytes[MAX_SECOND_PART];
};

MAP(PERCPU_ARRAY, __u32, struct second_part, 1, 0) second_part SEC(".maps");

// fragment_data_at is where the part of the datagram starts in the frame.
INLINE __u32 fragment_data_at(const struct packet *packet)
{
	return packet->ipv6 ? packet->fragment_at + sizeof(struct ipv6_extension)
			    : packet->at.transport;
}

// first_part is how many bytes of the datagram fit in a fragment of that MTU.
INLINE __s32 first_part(const struct packet *packet, __u32 mtu)
{
	return (mtu - (fragment_data_at(packet) - packet->at.network)) & ~7;
}

INLINE bool can_split(const struct packet *packet, __u32 mtu)
{
	return packet->fragment_at && packet->length <= MAX_SECOND_PART &&
	       first_part(packet, mtu) >= MIN_FIRST_PART;
}

// The field that holds a fragment's offset and flags, in host order.
INLINE __u16 fragment_field(struct frame frame, const struct packet *packet)
{
	__u32 at = packet->ipv6 ? offsetof(struct ipv6_extension, fragment)
				: offsetof(struct ipv4, fragment);
	__be16 *field = frame_at(frame, packet->fragment_at + at, sizeof(*field));
	return field ? bpf_ntohs(*field) : 0;
}

// resize_fragment gives the frame's fragment that field, and cuts it off after size bytes of data.
INLINE bool resize_fragment(struct frame frame, const struct packet *packet, __u16 field,
			    __u32 size)
{
	__u32 end = fragment_data_at(packet) + size, length = end - packet->at.network;
	if (bpf_skb_change_tail(frame.skb, end, 0))
		return false;

	if (packet->ipv6) {
		struct ipv6 *ip = frame_at(frame, packet->at.network, sizeof(*ip));
		struct ipv6_extension *header =
			frame_at(frame, packet->fragment_at, sizeof(*header));
		if (!ip || !header)
			return false;
		ip->payload_length = bpf_htons(length - sizeof(*ip));
		header->fragment = bpf_htons(field);
		return true;
	}

	struct ipv4 *ip = frame_at(frame, packet->at.network, sizeof(*ip));
	if (!ip)
		return false;
	__u32 old = ip->length + ip->fragment;
	ip->length = bpf_htons(length);
	ip->fragment = bpf_htons(field);
	ip->checksum = adjust(ip->checksum, sum_change(old, ip->length + ip->fragment));
	return true;
}

// split_fragment sends off the first part, and leaves the second in the frame for its caller to
// send the same way. That may be too big again.
GLOBAL bool split_fragment(struct __sk_buff *skb, const struct packet *packet, __u32 mtu)
{
	struct frame frame = {HOOK_TC, .skb = skb};
	struct second_part *room = element(second_part, 0);
	if (!packet || !room)
		return false;

	__u32 data_at = fragment_data_at(packet), first = first_part(packet, mtu);
	__u64 second = checked_size(packet->at.network + packet->length - data_at - first,
				    MAX_SECOND_PART);
	if (!second || !frame_load(frame, data_at + first, room->bytes, second))
		return false;

	// IPv6 has the offset above its flags, so that the field counts in bytes.
	__u16 field = fragment_field(frame, packet);
	__u16 more = packet->ipv6 ? IPV6_MORE_FRAGMENTS : IPV4_MORE_FRAGMENTS;
	return resize_fragment(frame, packet, field | more, first) &&
	       !bpf_clone_redirect(skb, skb->ifindex, BPF_F_INGRESS) &&
	       resize_fragment(frame, packet, field + (packet->ipv6 ? first : first / 8), second) &&
	       !bpf_skb_store_bytes(skb, data_at, room->bytes, second, 0);
}
