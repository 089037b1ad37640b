// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The life of a packet at either hook: parse, classify, act.
#pragma once

#include "answer.h"
#include "classify.h"
#include "reorder.h"
#include "split.h"
#include "translate.h"
#include "transmit.h"
#include "tunnel.h"

INLINE void count_packet(const struct packet *packet, const struct plan *plan)
{
	struct traffic *counts = element(traffic, plan->target);
	if (!counts)
		return;
	counts->packets++;
	counts->bytes += packet->length;
	if (plan->side == FROM_BACKEND && packet->payload)
		counts->replies++;
	if (unlikely(plan->balance == BALANCE_LEAST_LOAD) && packet->payload)
		count_request(plan->target, packet->tuple.protocol, packet->payload,
			      counts->packets);
}

// too_big handles a packet that exceeds the next hop's MTU. It splits a fragment or a UDP datagram in two if
// can_split allows that, and otherwise sends the sender an ICMP error. An unfragmented IPv6 datagram is
// split and its sender gets the error as well, since IPv6 has no flag by which a sender permits fragmenting.
INLINE int too_big(struct frame frame, const struct packet *packet, __u32 mtu)
{
	if (call_at_hook(can_split, frame, packet, mtu)) {
		if (frame.hook == HOOK_XDP)
			return verdict_pass(frame);
		switch (split(frame.skb, packet, mtu)) {
		case SPLIT_SENT:
			return verdict_drop(frame);
		case SPLIT_FAILED:
			return drop(frame, DROP_KERNEL_ERROR);
		case SPLIT_TOO_BIG:
			break;
		}
	}

	// An IPv6 host would ignore an ICMP error that reports an MTU below IPv6's minimum.
	if (packet->ipv6 && mtu < IPV6_LEAST_MTU)
		mtu = IPV6_LEAST_MTU;
	if (wire_length(frame, packet) <= mtu)
		return drop(frame, DROP_TOO_BIG);
	return call_at_hook(refuse, frame, packet, DROP_TOO_BIG, mtu);
}

// encapsulate sends a packet to a target inside another IP header, whose size is outer.
INLINE int encapsulate(struct frame frame, const struct packet *packet, const struct plan *plan,
		       const struct hop *hop, const struct target *target, __u32 outer)
{
	__u32 length = outer + wire_length(frame, packet);
	__u32 mtu = tunnel_mtu(target, hop);
	bool exceeds = length > mtu;
	if (exceeds && (length > hop->mtu || !may_fragment(frame, packet, target)))
		return too_big(frame, packet, mtu - outer);

	if (!reframe(frame, packet, hop, outer) ||
	    !write_outer(frame, network_offset(frame, hop), outer, packet, target, exceeds))
		return drop(frame, DROP_KERNEL_ERROR);
	count_packet(packet, plan);
	return transmit(frame, hop);
}

INLINE int forward_in_tunnel(struct frame frame, const struct packet *packet,
			     const struct plan *plan, const struct hop *hop)
{
	struct target *target = element(targets, plan->target);
	if (!target)
		return drop(frame, DROP_NO_BACKEND);
	// The outer header has the backend's family. Each family gets its own copy of the code, as in parse.
	if (addr_is_ipv4(&target->backend))
		return encapsulate(frame, packet, plan, hop, target, sizeof(struct ipv4));
	return encapsulate(frame, packet, plan, hop, target, sizeof(struct ipv6));
}

INLINE int forward(struct frame frame, const struct packet *packet, const struct plan *plan,
		   enum action action)
{
	struct hop *hop = element(hops, plan->hop);
	if (unlikely(!hop || !hop->ifindex)) {
		if (plan->side == FROM_CLIENT)
			note_no_route(plan->target, packet->tuple.protocol);
		return call_at_hook(refuse, frame, packet, DROP_NO_ROUTE, 0);
	}
	if (unlikely(!can_transmit(frame, hop)))
		return verdict_pass(frame);
	if (unlikely(packet->fragment_at) && call_at_hook(was_overtaken, frame, packet)) {
		if (frame.hook == HOOK_XDP)
			return verdict_pass(frame);
		resend_in_order(frame.skb, packet);
		return abort_reassembly(frame.skb) ? verdict_pass(frame) : verdict_drop(frame);
	}
	if (action == ACTION_TUNNEL)
		return forward_in_tunnel(frame, packet, plan, hop);

	if (unlikely(wire_length(frame, packet) > hop->mtu))
		return too_big(frame, packet, hop->mtu);
	if (action == ACTION_TRANSLATE && !translate(frame, packet, &plan->tuple))
		return drop(frame, DROP_KERNEL_ERROR);
	if (!reframe(frame, packet, hop, 0))
		return drop(frame, DROP_KERNEL_ERROR);
	count_packet(packet, plan);
	return transmit(frame, hop);
}

// act carries out an action, whose arguments are in plan, and returns the hook's verdict.
INLINE int act(struct frame frame, const struct packet *packet, const struct plan *plan,
	       enum action action)
{
	switch (action) {
	case ACTION_FORWARD:
	case ACTION_TRANSLATE:
	case ACTION_TUNNEL:
		return forward(frame, packet, plan, action);
	case ACTION_DELIVER:
		// A packet that XDP passes also reaches tc, so it is counted only at tc.
		if (frame.hook == HOOK_TC)
			count_packet(packet, plan);
		return verdict_pass(frame);
	case ACTION_REFUSE:
		return call_at_hook(refuse, frame, packet, plan->reason, 0);
	case ACTION_DROP:
		try_next_table(frame); // a resize may just have moved the flow
		return drop(frame, plan->reason);
	default:
		return verdict_pass(frame);
	}
}

INLINE int balance(struct frame frame)
{
	struct ethernet *ethernet = frame_at(frame, 0, sizeof(*ethernet));
	__u32 link = ethernet ? find_link(mac_word(ethernet->dst)) : NO_LINK;
	if (unlikely(link == NO_LINK))
		return verdict_pass(frame);

	struct packet packet = {};
	packet.kind = parse_frame(frame, &packet);
	// This is an ICMP error about an IPIP packet. It then passes to the host as well, since it may concern one of the host's own tunnels.
	if (frame.hook == HOOK_TC && packet.kind == PACKET_TUNNEL_ERROR)
		learn_path_mtu(frame, &packet);
	if (unlikely(packet.kind < PACKET_WHOLE))
		return verdict_pass(frame);
	if (unlikely(packet.fragment_at) && !call_at_hook(follow_fragment, frame, &packet)) {
		if (frame.hook == HOOK_TC)
			keep_early_fragment(frame.skb, &packet);
		return verdict_pass(frame);
	}
	packet.link = link;
	if (frame.hook == HOOK_TC && packet.tuple.protocol == IP_UDP)
		packet.seen_at_xdp = link_has_xdp(link);

	if (unlikely(is_tracing()))
		call_at_hook(trace_arrival, frame, &packet);
	struct plan plan = {};
	enum action action = classify(frame, &packet, &plan);
	int verdict = act(frame, &packet, &plan, action);
	if (unlikely(is_tracing()))
		call_at_hook(trace_outcome, frame, &plan, action, verdict);
	return verdict;
}
