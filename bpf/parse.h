// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Reading a frame's headers into a struct packet.
#pragma once

#include "wire.h"

enum parse_limit {
	MAX_VLAN_TAGS = 2,
	MAX_EXTENSIONS = 4,
};

enum packet_kind : __u8 {
	// The kinds before PACKET_WHOLE have no tuple, and are never load balanced.
	PACKET_OTHER,
	PACKET_CUT,	     // the bytes end before the ports
	PACKET_TUNNEL_ERROR, // an ICMP error about an IPIP packet that this node sent to tuple.src

	PACKET_WHOLE, // has all its headers; this includes a first fragment
	PACKET_ICMP_ERROR,
	PACKET_LATER_FRAGMENT, // fragment.h finds its ports
	PACKET_MALFORMED,
};

// Whether a packet is an ICMP "destination unreachable", and who sent it.
enum unreachable : __u8 {
	UNREACHABLE_NO,
	UNREACHABLE_BY_OTHER, // a router or any other host
	UNREACHABLE_BY_DESTINATION,
};

// Where an IP header and its payload start in the frame. In struct packet, at is for the packet itself, and quoted_at for the packet embedded in an ICMP error.
struct layers {
	__u16 network, transport;
};

struct packet {
	// For an ICMP error this is the embedded packet's tuple, reversed. The error then finds its
	// flow like any other packet in the same direction.
	struct tuple tuple;
	struct layers at, quoted_at;
	__u32 length;	// from the IP header on
	__u32 payload;	// after the TCP or UDP header
	__u32 seq, ack; // for UDP, seq is the IPv4 id
	__u8 tcp_flags;
	enum packet_kind kind;
	bool ipv6;
	__u8 link;	   // the interface on which it arrived
	__u16 fragment_at; // in a fragment, where the IPv4 header or IPv6's fragment header starts
	enum unreachable unreachable;
	bool seen_at_xdp; // a UDP datagram that XDP has already tracked and passed on to tc
};

// A cursor is a read position in a frame. All bounds checks are made through it.
struct cursor {
	void *start, *end;
	__u32 offset;
};

// take returns the next size bytes and steps over them, or NULL if the frame ends first.
INLINE void *take(struct cursor *cursor, __u32 size)
{
	void *next = cursor->start + cursor->offset;

	// Keeps the compiler from bounds-checking the pointer in one register and then using a copy in another, which the verifier rejects.
	barrier_var(next);
	if (unlikely(next + size > cursor->end))
		return NULL;
	cursor->offset += size;
	__builtin_assume(next); // so that the caller's check for NULL is the one above
	return next;
}

// The results of parse_ip, other than the tuple's addresses and protocol.
struct ip_facts {
	struct layers at;
	__u32 length;
	__u16 *fragment_at; // is written only for a fragment
};

INLINE enum packet_kind parse_ipv4(struct cursor *cursor, struct tuple *tuple,
				   struct ip_facts *facts)
{
	struct ipv4 *ip = take(cursor, sizeof(*ip));
	if (!ip)
		return PACKET_CUT;

	__u32 header = (ip->version_length & 0xf) * 4;
	if (ip->version_length >> 4 != 4 || header < sizeof(*ip))
		return PACKET_OTHER;
	cursor->offset += (header - sizeof(*ip)) & 0x3f;

	addr_set_ipv4(&tuple->src, ip->src);
	addr_set_ipv4(&tuple->dst, ip->dst);
	tuple->protocol = ip->protocol;
	facts->length = bpf_ntohs(ip->length);
	if (unlikely(ip->fragment & bpf_htons(IPV4_MORE_FRAGMENTS | IPV4_OFFSET))) {
		*facts->fragment_at = facts->at.network;
		if (ip->fragment & bpf_htons(IPV4_OFFSET))
			return PACKET_LATER_FRAGMENT;
	}
	return PACKET_WHOLE;
}

INLINE enum packet_kind parse_ipv6(struct cursor *cursor, struct tuple *tuple,
				   struct ip_facts *facts)
{
	struct ipv6 *ip = take(cursor, sizeof(*ip));
	if (!ip)
		return PACKET_CUT;

	tuple->src = ip->src;
	tuple->dst = ip->dst;
	// An IPv4-mapped address in an IPv6 header would be mistaken for IPv4 in every table.
	if (ip->version_class >> 4 != 6 || addr_is_ipv4(&tuple->src) || addr_is_ipv4(&tuple->dst))
		return PACKET_OTHER;
	facts->length = ip->payload_length ? sizeof(*ip) + bpf_ntohs(ip->payload_length) : 0;

	__u8 next = ip->next;
	for (int i = 0; i < MAX_EXTENSIONS; i++) {
		if (next != IP_HOP_BY_HOP && next != IP_DESTINATION_OPTIONS && next != IP_FRAGMENT)
			break;
		struct ipv6_extension *extension = take(cursor, sizeof(*extension));
		if (!extension)
			return PACKET_CUT;

		if (next != IP_FRAGMENT) {
			cursor->offset += extension->length * 8;
		} else if (extension->fragment & bpf_htons(IPV6_MORE_FRAGMENTS | IPV6_OFFSET)) {
			*facts->fragment_at = cursor->offset - sizeof(*extension);
			if (extension->fragment & bpf_htons(IPV6_OFFSET))
				return PACKET_LATER_FRAGMENT;
		}
		next = extension->next;
	}
	tuple->protocol = next;
	return PACKET_WHOLE;
}

// parse_ip parses an IPv4 or IPv6 header, and leaves the cursor at the transport header.
INLINE enum packet_kind parse_ip(struct cursor *cursor, bool ipv6, struct tuple *tuple,
				 struct ip_facts *facts)
{
	facts->at.network = cursor->offset;
	enum packet_kind kind =
		ipv6 ? parse_ipv6(cursor, tuple, facts) : parse_ipv4(cursor, tuple, facts);
	facts->at.transport = cursor->offset;
	return kind;
}

// parse_ports reads the ports, and leaves the cursor where it is.
INLINE enum packet_kind parse_ports(struct cursor cursor, struct tuple *tuple)
{
	if (tuple->protocol != IP_TCP && tuple->protocol != IP_UDP)
		return PACKET_OTHER;
	struct ports *ports = take(&cursor, sizeof(*ports));
	if (!ports)
		return PACKET_CUT;
	tuple->src_port = ports->src;
	tuple->dst_port = ports->dst;
	return PACKET_WHOLE;
}

INLINE enum packet_kind parse_transport(struct cursor *cursor, struct packet *packet)
{
	__u32 header = sizeof(struct udp);

	if (packet->tuple.protocol == IP_TCP) {
		struct tcp *tcp = take(cursor, sizeof(*tcp));
		if (!tcp)
			return PACKET_MALFORMED;
		header = (tcp->length >> 4) * 4;
		if (header < sizeof(*tcp))
			return PACKET_MALFORMED;
		packet->seq = bpf_ntohl(tcp->seq);
		packet->ack = bpf_ntohl(tcp->ack);
		packet->tcp_flags = tcp->flags;
	} else {
		if (!take(cursor, header))
			return PACKET_MALFORMED;
		cursor->offset = packet->at.network & 0xff; // the verifier needs the bound
		struct ipv4 *ip = packet->ipv6 ? NULL : take(cursor, sizeof(*ip));
		packet->seq = ip ? bpf_ntohs(ip->id) : 0;
	}

	__u32 headers = packet->at.transport - packet->at.network + header;
	if (packet->length < headers)
		return PACKET_MALFORMED;
	packet->payload = packet->length - headers;
	return PACKET_WHOLE;
}

INLINE bool is_icmp_error(__u8 type, bool ipv6)
{
	if (ipv6)
		return type >= ICMPV6_UNREACHABLE && type <= ICMPV6_PARAMETER_PROBLEM;
	return type == ICMP_UNREACHABLE || type == ICMP_TIME_EXCEEDED ||
	       type == ICMP_PARAMETER_PROBLEM;
}

OUTLINE enum packet_kind parse_icmp(void *start, void *end, __u32 offset, struct packet *packet)
{
	struct cursor cursor = {start, end, offset};
	struct icmp *icmp = take(&cursor, sizeof(*icmp));
	if (!icmp)
		return PACKET_CUT;
	if (!is_icmp_error(icmp->type, packet->ipv6))
		return PACKET_OTHER;
	bool unreachable = is_unreachable(icmp, packet->ipv6);

	struct tuple quoted = {};
	__u16 unused;
	struct ip_facts facts = {.fragment_at = &unused};
	enum packet_kind kind = parse_ip(&cursor, packet->ipv6, &quoted, &facts);
	if (kind != PACKET_WHOLE)
		return kind == PACKET_CUT ? kind : PACKET_OTHER;
	// A valid error is addressed to the embedded packet's source, and has the embedded ports
	// within its IP length, not in padding.
	if (!addr_equal(&quoted.src, &packet->tuple.dst) ||
	    facts.at.transport + sizeof(struct ports) > packet->at.network + packet->length)
		return PACKET_OTHER;

	if (unreachable)
		packet->unreachable = addr_equal(&packet->tuple.src, &quoted.dst)
					      ? UNREACHABLE_BY_DESTINATION
					      : UNREACHABLE_BY_OTHER;
	// This overwrites the error's own source address. Code that needs it reads it from the frame.
	packet->tuple.src = quoted.dst;
	if (quoted.protocol == IP_IPV4 || quoted.protocol == IP_IPV6)
		return PACKET_TUNNEL_ERROR;
	kind = parse_ports(cursor, &quoted);
	if (kind != PACKET_WHOLE)
		return kind;
	packet->tuple.src_port = quoted.dst_port;
	packet->tuple.dst_port = quoted.src_port;
	packet->tuple.protocol = quoted.protocol;
	packet->quoted_at = facts.at;
	return PACKET_ICMP_ERROR;
}

// parse_packet parses from the IP header on.
INLINE enum packet_kind parse_packet(struct cursor cursor, bool ipv6, __u32 merged_length,
				     struct packet *packet)
{
	struct ip_facts facts = {.fragment_at = &packet->fragment_at};
	enum packet_kind kind = parse_ip(&cursor, ipv6, &packet->tuple, &facts);
	if (kind < PACKET_WHOLE)
		return kind;

	packet->ipv6 = ipv6;
	packet->at = facts.at;
	// A GRO or GSO frame of over 64 KiB has zero in its IP length field.
	packet->length =
		merged_length && !facts.length ? merged_length - facts.at.network : facts.length;

	if (unlikely(packet->tuple.protocol == (ipv6 ? IP_ICMPV6 : IP_ICMP))) {
		if (packet->fragment_at)
			return PACKET_OTHER;
		return parse_icmp(cursor.start, cursor.end, cursor.offset, packet);
	}
	if (unlikely(kind == PACKET_LATER_FRAGMENT))
		return kind;

	kind = parse_ports(cursor, &packet->tuple);
	return kind == PACKET_WHOLE ? parse_transport(&cursor, packet) : kind;
}

// parse fills a zeroed packet from the start of a frame. merged_length is the length of a GRO or GSO frame, and 0 for other frames.
INLINE enum packet_kind parse(struct cursor cursor, __u32 merged_length, struct packet *packet)
{
	struct ethernet *ethernet = take(&cursor, sizeof(*ethernet));
	if (!ethernet)
		return PACKET_CUT;

	__be16 type = ethernet->type;
	for (int i = 0; i < MAX_VLAN_TAGS; i++) {
		if (type != bpf_htons(ETHER_VLAN) && type != bpf_htons(ETHER_QINQ))
			break;
		struct vlan *vlan = take(&cursor, sizeof(*vlan));
		if (!vlan)
			return PACKET_CUT;
		type = vlan->type;
	}
	// Each family gets its own copy of the code, in which the compiler leaves out the other's branches.
	if (type == bpf_htons(ETHER_IPV4))
		return parse_packet(cursor, false, merged_length, packet);
	if (type == bpf_htons(ETHER_IPV6))
		return parse_packet(cursor, true, merged_length, packet);
	return PACKET_OTHER;
}

INLINE bool is_syn(const struct packet *packet)
{
	return (packet->tcp_flags & (TCP_SYN | TCP_ACK | TCP_RST | TCP_FIN)) == TCP_SYN;
}

// may_open reports whether a flow can start with this packet.
INLINE bool may_open(const struct packet *packet)
{
	return packet->kind == PACKET_WHOLE && (packet->tuple.protocol == IP_UDP || is_syn(packet));
}

// seq_after is the sequence number that follows the segment. SYN and FIN take one each.
INLINE __u32 seq_after(const struct packet *packet)
{
	return packet->seq + packet->payload + (packet->tcp_flags >> 1 & 1) +
	       (packet->tcp_flags & TCP_FIN);
}
