// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Replacing the packet in a frame with a packet that lbd builds itself.
#pragma once

#include "frame.h"
#include "layout.h"

enum compose_limit {
	QUOTE_BYTES = 256,
	OPTION_BYTES = 64, // a power of two above TCP's maximum of 40
	OWN_TTL = 64,
};

// A draft is the buffer in which a packet is built, since the BPF stack is too small. The IPv4 and
// IPv6 headers both end where the payload starts.
struct draft {
	union {
		struct ipv6 ipv6;
		struct {
			__u8 unused[sizeof(struct ipv6) - sizeof(struct ipv4)];
			struct ipv4 ipv4;
		};
	};
	union {
		struct tcp tcp;
		struct {
			struct tcp before_options;
			__u8 options[OPTION_BYTES];
		};
		struct {
			struct icmp icmp;
			__u8 quote[QUOTE_BYTES];
		};
	};
};

MAP(PERCPU_ARRAY, __u32, struct draft, 1, 0) scratch SEC(".maps");

INLINE __u32 ip_header_size(const struct packet *packet)
{
	return packet->ipv6 ? sizeof(struct ipv6) : sizeof(struct ipv4);
}

INLINE __u64 sum_pseudo_header(const struct tuple *tuple, __u8 protocol, __u16 size)
{
	return sum_addrs(&tuple->src, &tuple->dst) + bpf_htons(protocol) + bpf_htons(size);
}

// replace_packet puts an IP header before size bytes of the draft's payload, and makes that the
// frame's packet. The Ethernet header and the VLAN tags stay.
INLINE bool replace_packet(struct frame frame, const struct packet *packet, struct draft *draft,
			   const union addr *src, const union addr *dst, __u8 protocol, __u32 size)
{
	if (packet->ipv6) {
		*(__be32 *)&draft->ipv6 = bpf_htonl(6 << 28);
		draft->ipv6.payload_length = bpf_htons(size);
		draft->ipv6.next = protocol;
		draft->ipv6.hop_limit = OWN_TTL;
		draft->ipv6.src = *src;
		draft->ipv6.dst = *dst;
		return frame_replace(frame, packet->at.network, &draft->ipv6,
				     sizeof(struct ipv6) + size);
	}

	draft->ipv4 = (struct ipv4){
		.version_length = 4 << 4 | sizeof(struct ipv4) / 4,
		.length = bpf_htons(sizeof(struct ipv4) + size),
		.fragment = bpf_htons(IPV4_DONT_FRAGMENT),
		.ttl = OWN_TTL,
		.protocol = protocol,
		.src = src->words[3],
		.dst = dst->words[3],
	};
	draft->ipv4.checksum = ~fold(sum_bytes(&draft->ipv4, sizeof(struct ipv4)));
	return frame_replace(frame, packet->at.network, &draft->ipv4, sizeof(struct ipv4) + size);
}
