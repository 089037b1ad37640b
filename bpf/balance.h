// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The life of a packet at either hook: parse, classify, act.
#pragma once

#include "answer.h"
#include "classify.h"
#include "translate.h"
#include "transmit.h"

INLINE void count_drop(enum drop reason)
{
	__u64 *count = element(drops, reason);
	if (count)
		++*count;
}

INLINE int drop(struct frame frame, enum drop reason)
{
	count_drop(reason);
	return verdict_drop(frame);
}

INLINE void count_packet(const struct packet *packet, const struct plan *plan)
{
	struct traffic *counts = element(traffic, plan->target);
	if (!counts)
		return;
	counts->packets++;
	counts->bytes += packet->length;
	if (plan->side == FROM_BACKEND && packet->payload)
		counts->replies++;
}

INLINE int forward(struct frame frame, const struct packet *packet, const struct plan *plan,
		   bool translated)
{
	struct hop *hop = element(hops, plan->hop);
	if (!hop || !hop->ifindex)
		return drop(frame, DROP_NO_ROUTE);
	if (!can_transmit(frame, hop))
		return verdict_pass(frame);

	if (wire_length(frame, packet) > hop->mtu) {
		// lbd cannot fragment, so a sender that allows it is told too: it then fragments at
		// the source, or sends less. An error is never answered with an error.
		count_drop(DROP_TOO_BIG);
		return packet->kind == PACKET_ICMP_ERROR ? verdict_drop(frame)
							 : answer_too_big(frame, packet, hop->mtu);
	}

	if (translated && !translate(frame, packet, &plan->tuple))
		return drop(frame, DROP_KERNEL_ERROR);
	int verdict = transmit(frame, packet, hop);
	if (verdict == NOT_SENT)
		return drop(frame, DROP_KERNEL_ERROR);
	count_packet(packet, plan);
	return verdict;
}

INLINE int balance(struct frame frame)
{
	struct ethernet *ethernet = frame_at(frame, 0, sizeof(*ethernet));
	__u32 link = ethernet ? find_link(mac_word(ethernet->dst)) : NO_LINK;
	if (link == NO_LINK)
		return verdict_pass(frame);

	struct packet packet = {};
	packet.kind = parse_frame(frame, &packet);
	if (packet.kind < PACKET_WHOLE)
		return verdict_pass(frame);
	packet.link = link;

	struct plan plan = {};
	enum action action = classify(frame, &packet, &plan);
	switch (action) {
	case ACTION_FORWARD:
	case ACTION_TRANSLATE:
		return forward(frame, &packet, &plan, action == ACTION_TRANSLATE);
	case ACTION_DELIVER:
		// What XDP passes, tc sees next.
		if (frame.hook == HOOK_TC)
			count_packet(&packet, &plan);
		return verdict_pass(frame);
	case ACTION_RESET:
		count_drop(plan.reason);
		return answer_reset(frame, &packet);
	case ACTION_DROP:
		return drop(frame, plan.reason);
	default:
		return verdict_pass(frame);
	}
}
