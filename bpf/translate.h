// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Rewriting a packet's addresses and ports.
#pragma once

#include "fragment.h"

// write_addrs sets the addresses of the IP header at offset. change is what the new addresses add to the header's one's complement sum, for updating its checksum.
INLINE bool write_addrs(struct frame frame, __u32 offset, bool ipv6, const union addr *src,
			const union addr *dst, __u64 change)
{
	if (ipv6) {
		struct ipv6 *ip = frame_at(frame, offset, sizeof(*ip));
		if (!ip)
			return false;
		ip->src = *src;
		ip->dst = *dst;
		return true;
	}

	struct ipv4 *ip = frame_at(frame, offset, sizeof(*ip));
	if (!ip)
		return false;
	ip->src = src->words[3];
	ip->dst = dst->words[3];
	ip->checksum = adjust(ip->checksum, change);
	return true;
}

INLINE bool write_ports(struct frame frame, __u32 offset, __be16 src, __be16 dst)
{
	struct ports *ports = frame_at(frame, offset, sizeof(*ports));
	if (ports)
		*ports = (struct ports){src, dst};
	return ports;
}

INLINE __u64 sum_ipv4_addrs(const struct tuple *tuple)
{
	return (__u64)tuple->src.words[3] + tuple->dst.words[3];
}

// How much a translation adds to the one's complement sum of the addresses, and to that of the ports. Checksums are updated by these amounts.
struct change {
	__u64 addrs, ports;
};

INLINE struct change change_of(const struct packet *packet, const struct tuple *to)
{
	const struct tuple *from = &packet->tuple;
	__u64 addrs = packet->ipv6 ? sum_change(sum_addrs(&from->src, &from->dst), sum_addrs(&to->src, &to->dst))
				   : sum_change(sum_ipv4_addrs(from), sum_ipv4_addrs(to));
	__u64 ports = sum_change(from->src_port + from->dst_port, to->src_port + to->dst_port);
	// Otherwise the compiler keeps the terms until the sums are used, and spills them to the stack.
	barrier_var(addrs);
	barrier_var(ports);
	return (struct change){addrs, ports};
}

INLINE bool adjust_checksum(struct frame frame, const struct packet *packet, struct change change)
{
	__u8 protocol = packet->tuple.protocol;
	__u32 offset = packet->at.transport + checksum_offset(protocol);

	if (frame.hook == HOOK_XDP) {
		__sum16 *checksum = frame_at(frame, offset, sizeof(*checksum));
		if (checksum)
			*checksum =
				adjust_transport(*checksum, change.addrs + change.ports, protocol);
		return checksum;
	}

	// With checksum offload the field may hold a partial sum, so the kernel's helper must update it.
	__u64 flags = protocol == IP_UDP ? BPF_F_MARK_MANGLED_0 : 0;
	return !bpf_l4_csum_replace(frame.skb, offset, 0, fold(change.addrs), flags | BPF_F_PSEUDO_HDR) &&
	       !bpf_l4_csum_replace(frame.skb, offset, 0, fold(change.ports), flags);
}

// translate_error rewrites an ICMP error's addresses, and the packet embedded in it, to match the packet that the error's receiver originally sent.
OUTLINE bool translate_error(struct frame frame, const struct packet *packet,
			     const struct tuple *to)
{
	struct change change = change_of(packet, to);
	union addr reporter;
	if (packet->ipv6) {
		struct ipv6 *ip = frame_at(frame, packet->at.network, sizeof(*ip));
		if (!ip)
			return false;
		reporter = ip->src;
	} else {
		struct ipv4 *ip = frame_at(frame, packet->at.network, sizeof(*ip));
		if (!ip)
			return false;
		addr_set_ipv4(&reporter, ip->src);
	}
	__u64 outer =
		sum_change(sum_addrs(&reporter, &packet->tuple.dst), sum_addrs(&to->src, &to->dst));

	// ICMPv6's checksum covers the outer and the embedded addresses. ICMPv4's omits the outer ones, and the embedded IP checksum offsets the embedded ones.
	__u64 total = change.ports + (packet->ipv6 ? outer + change.addrs : 0);

	// The embedded packet may be cut off before its TCP or UDP checksum.
	__u32 offset = packet->quoted_at.transport + checksum_offset(packet->tuple.protocol);
	__sum16 *quoted = frame_at(frame, offset, sizeof(*quoted));
	if (quoted && offset + sizeof(*quoted) <= packet->at.network + packet->length) {
		__sum16 old = *quoted;
		*quoted =
			adjust_transport(old, change.addrs + change.ports, packet->tuple.protocol);
		total += sum_change(old, *quoted);
	}

	struct icmp *icmp = frame_at(frame, packet->at.transport, sizeof(*icmp));
	if (!icmp)
		return false;
	icmp->checksum = adjust(icmp->checksum, total);
	return write_addrs(frame, packet->at.network, packet->ipv6, &to->src, &to->dst, outer) &&
	       write_addrs(frame, packet->quoted_at.network, packet->ipv6, &to->dst, &to->src,
			   change.addrs) &&
	       write_ports(frame, packet->quoted_at.transport, to->dst_port, to->src_port);
}

INLINE bool translate(struct frame frame, const struct packet *packet, const struct tuple *to)
{
	if (packet->kind == PACKET_ICMP_ERROR)
		return translate_error(frame, packet, to);

	if (unlikely(packet->fragment_at) && !call_at_hook(renumber_fragment, frame, packet))
		return false;

	struct change change = change_of(packet, to);
	if (!write_addrs(frame, packet->at.network, packet->ipv6, &to->src, &to->dst, change.addrs))
		return false;
	// Update skb->csum for CHECKSUM_COMPLETE. In IPv4 the header checksum cancels the change of addresses.
	if (frame.hook == HOOK_TC && packet->ipv6)
		bpf_csum_update(frame.skb, fold(change.addrs));
	return packet->kind == PACKET_LATER_FRAGMENT ||
	       (write_ports(frame, packet->at.transport, to->src_port, to->dst_port) &&
		adjust_checksum(frame, packet, change));
}
