// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Turning a packet into an answer to its sender: a TCP reset, or ICMP's "too big".
#pragma once

#include "frame.h"
#include "layout.h"

enum answer_limit {
	QUOTE_BYTES = 256,
	ANSWER_TTL = 64,
};

// An answer is built here, since the stack is too small. Either IP header ends where the
// payload starts.
struct answer {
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
			struct icmp icmp;
			__u8 quote[QUOTE_BYTES];
		};
	};
};

MAP(PERCPU_ARRAY, __u32, struct answer, 1, 0) scratch SEC(".maps");

INLINE __u64 sum_pseudo_header(const struct tuple *tuple, __u8 protocol, __u16 size)
{
	return sum_addrs(&tuple->src, &tuple->dst) + bpf_htons(protocol) + bpf_htons(size);
}

// send_answer puts an IP header before size bytes of payload, and sends them the way that the
// packet came, VLAN tags and all.
INLINE int send_answer(struct frame frame, const struct packet *packet, struct answer *answer,
		       __u8 protocol, __u16 size)
{
	const struct tuple *tuple = &packet->tuple;
	bool replaced;

	if (packet->ipv6) {
		answer->ipv6 = (struct ipv6){
			.version_class = 6 << 4,
			.payload_length = bpf_htons(size),
			.next = protocol,
			.hop_limit = ANSWER_TTL,
			.src = tuple->dst,
			.dst = tuple->src,
		};
		replaced = frame_replace(frame, packet->at.network, &answer->ipv6,
					 sizeof(struct ipv6) + size);
	} else {
		answer->ipv4 = (struct ipv4){
			.version_length = 4 << 4 | sizeof(struct ipv4) / 4,
			.length = bpf_htons(sizeof(struct ipv4) + size),
			.fragment = bpf_htons(IPV4_DONT_FRAGMENT),
			.ttl = ANSWER_TTL,
			.protocol = protocol,
			.src = tuple->dst.words[3],
			.dst = tuple->src.words[3],
		};
		answer->ipv4.checksum = ~fold(sum_bytes(&answer->ipv4, sizeof(struct ipv4)));
		replaced = frame_replace(frame, packet->at.network, &answer->ipv4,
					 sizeof(struct ipv4) + size);
	}

	struct ethernet *ethernet = frame_at(frame, 0, sizeof(*ethernet));
	if (!replaced || !ethernet)
		return verdict_drop(frame);
	struct ethernet old = *ethernet;
	__builtin_memcpy(ethernet->dst, old.src, sizeof(old.src));
	__builtin_memcpy(ethernet->src, old.dst, sizeof(old.dst));
	return frame.hook == HOOK_XDP ? XDP_TX : bpf_redirect(frame.skb->ifindex, 0);
}

// answer_reset answers as a closed port does (RFC 9293, 3.10.7.1).
OUTLINE int answer_reset(struct frame frame, const struct packet *packet)
{
	struct answer *answer = element(scratch, 0);
	if (!answer)
		return verdict_drop(frame);

	bool acked = packet->tcp_flags & TCP_ACK;
	answer->tcp = (struct tcp){
		.ports = {packet->tuple.dst_port, packet->tuple.src_port},
		.seq = acked ? bpf_htonl(packet->ack) : 0,
		.ack = acked ? 0 : bpf_htonl(seq_after(packet)),
		.length = sizeof(struct tcp) / 4 << 4,
		.flags = acked ? TCP_RST : TCP_RST | TCP_ACK,
	};
	answer->tcp.checksum = ~fold(sum_pseudo_header(&packet->tuple, IP_TCP, sizeof(struct tcp)) +
				     sum_bytes(&answer->tcp, sizeof(struct tcp)));
	return send_answer(frame, packet, answer, IP_TCP, sizeof(struct tcp));
}

OUTLINE int answer_too_big(struct frame frame, const struct packet *packet, __u32 mtu)
{
	const __u16 size = sizeof(struct icmp) + QUOTE_BYTES;
	struct answer *answer = element(scratch, 0);
	if (!answer || !frame_load(frame, packet->at.network, answer->quote, QUOTE_BYTES))
		return verdict_drop(frame);

	__u64 pseudo_header = 0;
	if (packet->ipv6) {
		answer->icmp = (struct icmp){.type = ICMPV6_TOO_BIG, .mtu = bpf_htonl(mtu)};
		pseudo_header = sum_pseudo_header(&packet->tuple, IP_ICMPV6, size);
	} else {
		answer->icmp = (struct icmp){ICMP_UNREACHABLE, ICMP_FRAGMENTATION_NEEDED, 0,
					     bpf_htonl(mtu)};
	}
	answer->icmp.checksum = ~fold(pseudo_header + sum_bytes(&answer->icmp, size));
	return send_answer(frame, packet, answer, packet->ipv6 ? IP_ICMPV6 : IP_ICMP, size);
}
