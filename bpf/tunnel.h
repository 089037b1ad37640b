// SPDX-License-Identifier: MIT OR GPL-2.0-only
// IP in IP (RFC 2003, 2473 and 4213): the outer header, and the MTU of the path that it takes.
#pragma once

#include "frame.h"
#include "layout.h"

enum tunnel_limit {
	TUNNEL_TTL = 64,
	ANY_MTU = 1 << 16,
	PATH_MTU_TICKS = 600 * TICKS_PER_SECOND, // the same as Linux's default
};

// reported_mtu returns the path MTU that routers recently reported between two addresses, or ANY_MTU.
OUTLINE __u32 reported_mtu(const union addr *entry, const union addr *exit)
{
	struct tunnel tunnel = {*entry, *exit};
	struct path_mtu *path = bpf_map_lookup_elem(&path_mtus, &tunnel);
	return path && is_before(path->until, PATH_MTU_TICKS) ? path->mtu : ANY_MTU;
}

INLINE __u32 tunnel_mtu(const struct target *target, const struct hop *hop)
{
	// Skip the lookup if no router has reported a path MTU recently, as on most networks.
	if (!is_before(single_value(clock)->narrowed_until, PATH_MTU_TICKS))
		return hop->mtu;
	__u32 reported = reported_mtu(&target->source, &target->backend);
	return reported < hop->mtu ? reported : hop->mtu;
}

// learn_path_mtu records the MTU from a router's ICMP error about an IPIP packet. The error cannot be forwarded to the client, since
// it may embed too little of the packet to identify the client. Instead, lbd sends its own error for the next packet that is too big.
OUTLINE void learn_path_mtu(struct frame frame, const struct packet *packet)
{
	struct icmp *icmp = frame_at(frame, packet->at.transport, sizeof(*icmp));
	struct clock *c = single_value(clock);
	if (!icmp || !is_too_big(icmp, packet->ipv6))
		return;

	__u32 mtu = packet->ipv6 ? bpf_ntohl(icmp->mtu) : (__u16)bpf_ntohl(icmp->mtu);
	__u32 least = packet->ipv6 ? IPV6_LEAST_MTU : IPV4_LEAST_MTU;
	struct path_mtu path = {mtu < least ? least : mtu, c->now + PATH_MTU_TICKS};
	struct tunnel tunnel = {packet->tuple.dst, packet->tuple.src};
	if (path.mtu >= reported_mtu(&tunnel.entry, &tunnel.exit))
		return;
	bpf_map_update_elem(&path_mtus, &tunnel, &path, BPF_ANY);
	c->narrowed_until = path.until;
}

// may_fragment reports whether routers may fragment the outer packet. The outer header must be
// IPv4, and the inner packet must be IPv4 without DF, or IPv6 of at most the minimum MTU.
OUTLINE bool may_fragment(struct frame frame, const struct packet *packet,
			  const struct target *target)
{
	if (!addr_is_ipv4(&target->backend))
		return false;
	if (packet->ipv6)
		return wire_length(frame, packet) <= IPV6_LEAST_MTU;
	struct ipv4 *ip = frame_at(frame, packet->at.network, sizeof(*ip));
	return ip && !(ip->fragment & bpf_htons(IPV4_DONT_FRAGMENT));
}

// traffic_class returns the DSCP and ECN bits of an IP header. Both are copied to the outer header.
// If a router marks congestion there, the backend copies the mark to the inner header (RFC 6040).
INLINE __u8 traffic_class(const __u8 header[2], bool ipv6)
{
	return ipv6 ? header[0] << 4 | header[1] >> 4 : header[1];
}

// length_field returns the value of an IP length field. It is zero for a GSO frame of over 64 KiB,
// whose segments get their own lengths.
INLINE __be16 length_field(__u32 length)
{
	return length > 0xffff ? 0 : bpf_htons(length);
}

INLINE __u8 inner_protocol(const struct packet *packet)
{
	return packet->ipv6 ? IP_IPV6 : IP_IPV4;
}

INLINE bool write_outer_ipv4(struct frame frame, __u32 offset, const struct packet *packet,
			     const struct target *target, bool fragmentable)
{
	// Only fragments need an identification (RFC 6864).
	__be32 fragment =
		fragmentable ? (__u16)bpf_get_prandom_u32() : bpf_htonl(IPV4_DONT_FRAGMENT);
	struct ipv4 *ip = frame_at(frame, offset, sizeof(*ip) + 2);
	if (!ip)
		return false;

	// Writing whole words takes half the instructions of writing single fields. This relies on a little-endian target.
	__u32 tos = traffic_class((__u8 *)(ip + 1), packet->ipv6);
	__u32 length = length_field(sizeof(*ip) + packet->length);
	__u32 first = (4 << 4 | sizeof(*ip) / 4) | tos << 8 | length << 16;
	__u32 third = TUNNEL_TTL | inner_protocol(packet) << 8;
	__u32 src = target->source.words[3], dst = target->backend.words[3];
	__u32 *words = (__u32 *)ip;
	words[0] = first;
	words[1] = fragment;
	words[2] = third | ~fold((__u64)src + dst + fragment + third + first) << 16;
	words[3] = src;
	words[4] = dst;
	return true;
}

INLINE bool write_outer_ipv6(struct frame frame, __u32 offset, const struct packet *packet,
			     const struct target *target)
{
	struct ipv6 *ip = frame_at(frame, offset, sizeof(*ip) + 2);
	if (!ip)
		return false;

	// The label lets routers spread one backend's flows over their paths (RFC 6438).
	__u32 label = hash_addr(0, &packet->tuple.src, packet->tuple.src_port) & 0xfffff;
	__u32 class = traffic_class((__u8 *)(ip + 1), packet->ipv6);
	*(__be32 *)ip = bpf_htonl(6 << 28 | class << 20 | label);
	ip->payload_length = length_field(packet->length);
	ip->next = inner_protocol(packet);
	ip->hop_limit = TUNNEL_TTL;
	ip->src = target->source;
	ip->dst = target->backend;

	// Update skb->csum for CHECKSUM_COMPLETE. An IPv4 header needs no update, since it sums to zero.
	if (frame.hook == HOOK_TC)
		bpf_csum_update(frame.skb, sum_bytes(ip, sizeof(*ip)));
	return true;
}

// write_outer writes the outer IP header at offset, directly before the inner packet.
INLINE bool write_outer(struct frame frame, __u32 offset, __u32 size, const struct packet *packet,
			const struct target *target, bool fragmentable)
{
	return size == sizeof(struct ipv4)
		       ? write_outer_ipv4(frame, offset, packet, target, fragmentable)
		       : write_outer_ipv6(frame, offset, packet, target);
}
