// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Tracking IP fragments. Only a datagram's first fragment has the ports, so they are saved in a small table for the later fragments.
// Each fragment then finds its flow as an unfragmented packet does. A fragment whose ports are not known passes to the host.
#pragma once

#include "frame.h"
#include "layout.h"

enum fragment_ticks {
	DATAGRAM_LIFETIME = 5 * TICKS_PER_SECOND,
};

INLINE bool read_datagram_key(struct frame frame, const struct packet *packet,
			      struct datagram_key *key)
{
	key->src = packet->tuple.src;
	key->dst = packet->tuple.dst;
	if (packet->ipv6) {
		struct ipv6_extension *header =
			frame_at(frame, packet->fragment_at, sizeof(*header));
		if (header)
			key->id = header->id;
		return header;
	}
	struct ipv4 *header = frame_at(frame, packet->fragment_at, sizeof(*header));
	if (header)
		key->id = header->id;
	key->protocol = packet->tuple.protocol;
	return header;
}

// open_datagram returns a datagram's record, and creates it if it is missing or has expired.
INLINE struct datagram *open_datagram(const struct datagram_key *key)
{
	struct datagram *known = bpf_map_lookup_elem(&datagrams, key);
	if (known && is_before(known->until, DATAGRAM_LIFETIME))
		return known;
	struct datagram blank = {};
	blank.until = now() + DATAGRAM_LIFETIME;
	bpf_map_update_elem(&datagrams, key, &blank, known ? BPF_ANY : BPF_NOEXIST);
	return bpf_map_lookup_elem(&datagrams, key);
}

// follow_fragment saves a first fragment's ports, or fills in a later fragment's ports from the
// saved ones. It returns false for a later fragment if this node has not seen the first.
INLINE bool follow_fragment(struct frame frame, struct packet *packet)
{
	struct datagram_key key = {};
	if (!packet || !read_datagram_key(frame, packet, &key))
		return false;
	struct tuple *tuple = &packet->tuple;

	if (packet->kind != PACKET_LATER_FRAGMENT) {
		struct datagram *first = open_datagram(&key);
		if (first) {
			first->until = now() + DATAGRAM_LIFETIME;
			first->src_port = tuple->src_port;
			first->dst_port = tuple->dst_port;
			__sync_lock_test_and_set(&first->protocol, tuple->protocol);
		}
		return true;
	}

	struct datagram *first = bpf_map_lookup_elem(&datagrams, &key);
	if (!first || !ONCE(first->protocol) || !is_before(first->until, DATAGRAM_LIFETIME))
		return false;
	tuple->src_port = first->src_port;
	tuple->dst_port = first->dst_port;
	tuple->protocol = first->protocol;
	return true;
}
AT_EACH_HOOK(bool, follow_fragment, (struct packet * packet), (packet))

// renumber_fragment changes the id of a fragment that NAT is about to translate. NAT gives many
// senders one address, and the receiver would join their fragments if they chose the same id.
INLINE bool renumber_fragment(struct frame frame, const struct packet *packet)
{
	if (!packet)
		return false;
	__u32 shift = hash_addr(geometry.secret, &packet->tuple.src, 0);

	if (packet->ipv6) {
		struct ipv6_extension *header =
			frame_at(frame, packet->fragment_at, sizeof(*header));
		if (!header)
			return false;
		__be32 old = header->id, new = old + shift;
		header->id = new;
		if (frame.hook == HOOK_TC)
			bpf_csum_update(frame.skb, fold(sum_change(old, new)));
		return true;
	}

	struct ipv4 *header = frame_at(frame, packet->fragment_at, sizeof(*header));
	if (!header)
		return false;
	__be16 old = header->id, new = old + shift;
	header->id = new;
	header->checksum = adjust(header->checksum, sum_change(old, new));
	return true;
}
AT_EACH_HOOK(bool, renumber_fragment, (const struct packet *packet), (packet))
