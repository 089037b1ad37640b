// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What to do with a packet: an action, and a struct plan that holds the action's arguments.
#pragma once

#include "track.h"

enum action {
	ACTION_UNDECIDED,
	ACTION_PASS,	  // pass to the host: not for a frontend, or for lbd's own socket
	ACTION_DELIVER,	  // to a backend on this node
	ACTION_FORWARD,	  // forward unchanged (DSR)
	ACTION_TRANSLATE, // apply NAT, then forward
	ACTION_TUNNEL,	  // forward inside another IP header
	ACTION_DROP,
	ACTION_REFUSE, // drop, and tell the sender
};

// A plan holds the arguments of an action.
struct plan {
	struct tuple tuple; // the tuple after NAT
	__u32 target, hop;
	enum drop reason;
	struct place place; // for a new flow
	enum side side;
	__u8 tries; // the backends tried so far, when redispatching
	enum balance balance; // of the frontend, if the packet is a client's
};

INLINE enum action drop_for(struct plan *plan, enum drop reason)
{
	plan->reason = reason;
	return ACTION_DROP;
}

INLINE enum action refuse_for(struct plan *plan, enum drop reason)
{
	plan->reason = reason;
	return ACTION_REFUSE;
}

// to_backend returns the action that takes a client's packet to its flow's backend, and fills in the plan.
INLINE enum action to_backend(const struct flow *flow, struct plan *plan)
{
	plan->target = flow->target;
	struct target *target = element(targets, plan->target);
	if (!target)
		return refuse_for(plan, DROP_NO_BACKEND);
	plan->hop = target->hop;

	switch (flow->path) {
	case PATH_NAT:
		set_ends(&plan->tuple, &flow->source, flow->source_port, &target->backend,
			 target->backend_port);
		return ACTION_TRANSLATE;
	case PATH_DSR:
		return ACTION_FORWARD;
	case PATH_IPIP:
		return ACTION_TUNNEL;
	case PATH_DIRECT:
		return ACTION_DELIVER;
	default:
		return ACTION_PASS;
	}
}
