// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Deciding what becomes of a packet. This changes flows, and never the frame.
#pragma once

#include "divert.h"
#include "frame.h"
#include "frontend.h"
#include "pick.h"
#include "ports.h"
#include "route.h"
#include "track.h"

enum action {
	ACTION_UNDECIDED,
	ACTION_PASS,	  // not ours, or for lbd's own socket
	ACTION_DELIVER,	  // to a backend on this node
	ACTION_FORWARD,	  // as it is
	ACTION_TRANSLATE, // and forward
	ACTION_TUNNEL,	  // forward inside another IP header
	ACTION_DROP,
	ACTION_RESET, // drop, and tell the sender
};

// What an action needs to know.
struct plan {
	struct tuple tuple; // to translate to
	__u32 target, hop;
	enum side side;
	enum drop reason;
	struct place place; // for a new flow
};

INLINE enum action drop_for(struct plan *plan, enum drop reason)
{
	plan->reason = reason;
	return ACTION_DROP;
}

// reset_for answers only what TCP would answer.
INLINE enum action reset_for(struct plan *plan, const struct packet *packet, enum drop reason)
{
	plan->reason = reason;
	bool answer = packet->kind == PACKET_WHOLE && packet->tuple.protocol == IP_TCP &&
		      !(packet->tcp_flags & TCP_RST);
	return answer ? ACTION_RESET : ACTION_DROP;
}

INLINE bool is_defective(const struct packet *packet)
{
	return packet->kind == PACKET_FIRST_FRAGMENT || packet->kind == PACKET_MALFORMED;
}

INLINE enum action drop_defective(struct plan *plan, const struct packet *packet)
{
	return drop_for(plan, packet->kind == PACKET_MALFORMED ? DROP_MALFORMED : DROP_FRAGMENT);
}

// to_backend plans the way of a client's packet on a flow.
INLINE enum action to_backend(const struct flow *flow, struct plan *plan)
{
	plan->target = flow->target;
	struct target *target = element(targets, plan->target);
	if (!target)
		return drop_for(plan, DROP_NO_BACKEND);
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

// by_hash_alone forwards a packet that has no flow, where that can work.
OUTLINE enum action by_hash_alone(const struct frontend *frontend, const struct packet *packet,
				  struct plan *plan, enum drop otherwise)
{
	if (!frontend->stateless)
		return drop_for(plan, otherwise);

	plan->target = pick_target(frontend, &packet->tuple);
	struct target *target = element(targets, plan->target);
	if (!plan->target || !target)
		return drop_for(plan, DROP_NO_BACKEND);
	plan->hop = target->hop;
	return target->path == PATH_IPIP ? ACTION_TUNNEL : ACTION_FORWARD;
}

// path_for is the target's path, unless that is direct and nothing listens for this flow.
INLINE enum flow_path path_for(void *context, const struct target *target, struct packet *packet)
{
	if (target->path != PATH_DIRECT)
		return target->path;

	__be16 port = packet->tuple.src_port;
	packet->tuple.src_port = UNSTEERED_PORT;
	enum host_socket socket = host_socket(context, &packet->tuple);
	packet->tuple.src_port = port;
	return socket == SOCKET_LISTENER ? PATH_DIRECT : PATH_RELAY;
}

// open_flow plans a packet by a new flow, or returns ACTION_UNDECIDED if the table has no room.
INLINE enum action open_flow(void *context, const struct frontend *frontend, struct packet *packet,
			     struct plan *plan)
{
	if (!frontend || !packet || !plan)
		return ACTION_DROP;
	__u32 id = pick_target(frontend, &packet->tuple);
	struct target *target = element(targets, id);
	if (!id || !target)
		return reset_for(plan, packet, is_syn(packet) ? DROP_REFUSED : DROP_NO_BACKEND);
	// With no route there is no source address yet, and a flow would keep the lack of one.
	if (target->path == PATH_NAT && !target->hop)
		return drop_for(plan, DROP_NO_ROUTE);

	__u32 slot = claim_slot(plan->place.home);
	struct flow *flow = element(flows, slot);
	if (!flow)
		return ACTION_UNDECIDED;

	flow->client = packet->tuple.src;
	flow->client_port = packet->tuple.src_port;
	flow->frontend = frontend->id;
	flow->target = id;
	flow->seen = now();
	flow->client_next = seq_after(packet);
	flow->client_ack = 0;
	flow->route_epoch = 0;
	flow->link = packet->link;
	flow->path = path_for(context, target, packet);
	if (flow->path == PATH_NAT &&
	    !assign_source(context, frontend, target, flow, slot, &plan->tuple)) {
		vacate(flow, slot);
		return drop_for(plan, DROP_NO_NAT_PORT);
	}

	// lbd counts a TCP connection that it relays when it takes the flow over.
	struct traffic *counts = element(traffic, id);
	if (counts && (flow->path != PATH_RELAY || packet->tuple.protocol == IP_UDP))
		counts->opened++;

	enum action action = to_backend(flow, plan);
	publish_flow(flow, slot, plan->place.tag);
	return action;
}

// Opening a flow is long, and the verifier should see it once. A GLOBAL function must name
// the type of its context, so each hook has its own.

GLOBAL enum action open_at_xdp(struct xdp_md *xdp, const struct frontend *frontend,
			       struct packet *packet, struct plan *plan)
{
	return open_flow(xdp, frontend, packet, plan);
}

GLOBAL enum action open_at_tc(struct __sk_buff *skb, const struct frontend *frontend,
			      struct packet *packet, struct plan *plan)
{
	return open_flow(skb, frontend, packet, plan);
}

// supersedes reports whether a packet that may open a flow starts a new one in place of this one.
INLINE bool supersedes(const struct packet *packet, const struct found *found)
{
	const struct flow *flow = found->flow;

	if (has_ended(found->state))
		return true;
	if (packet->tuple.protocol == IP_UDP)
		return false;
	if (phase(found->state) == PHASE_HALF_OPEN &&
	    !near(packet->seq, flow->client_next, HANDSHAKE_WINDOW))
		return true;
	// This is a late copy of the SYN that opened the flow.
	if (phase(found->state) == PHASE_OPEN && near(packet->seq, flow->client_next, RESET_WINDOW))
		return false;
	// A SYN that the backend has not answered may go elsewhere if the backend has left. That
	// covers open flows whose replies do not pass here, and whose end may have gone unseen.
	return !(found->state & FLOW_ANSWERED) && !takes_new_flows(flow->target);
}

// on_flow plans a client's packet by its flow, or returns ACTION_UNDECIDED if it has none.
INLINE enum action on_flow(const struct frontend *frontend, const struct packet *packet,
			   struct plan *plan)
{
	struct flow_key key = {packet->tuple.src, packet->tuple.src_port, frontend->id};
	struct found found;

	plan->place = place_of(&key);
	if (is_syn(packet))
		prefetch_oldest();
	if (!find_flow(&key, plan->place, &found))
		return ACTION_UNDECIDED;

	if (may_open(packet) && supersedes(packet, &found))
		return release_flow(found.slot, found.state) ? ACTION_UNDECIDED
							     : drop_for(plan, DROP_NO_FLOW);
	if (phase(found.state) == PHASE_ABORTED) {
		// A backend that doubts lbd's reset asks again. Unless its replies pass here, it
		// asks the client, whose answer must reach it.
		if (found.flow->path == PATH_NAT || !(packet->tcp_flags & TCP_RST))
			return reset_for(plan, packet, DROP_ABORTED);
	} else if (packet->kind == PACKET_WHOLE) {
		track(&found, packet, FROM_CLIENT);
	}
	enum action action = to_backend(found.flow, plan);
	return still_current(&found) ? action : drop_for(plan, DROP_NO_FLOW);
}

// is_for_host reports whether a packet without a flow belongs to a connection that lbd relays or
// has diverted, or that the host held before lbd came.
INLINE bool is_for_host(void *context, const struct frontend *frontend, const struct packet *packet)
{
	enum host_socket socket = host_socket(context, &packet->tuple);
	if (socket != SOCKET_LISTENER)
		return socket != SOCKET_NONE;
	return selection_of(frontend->id) && returns_cookie(context, packet);
}

INLINE enum action from_client(struct frame frame, const struct frontend *frontend,
			       struct packet *packet, struct plan *plan)
{
	if (is_defective(packet))
		return drop_defective(plan, packet);

	enum action action = on_flow(frontend, packet, plan);
	if (action != ACTION_UNDECIDED)
		return action;
	if (may_open(packet)) {
		if (diverts(frame.context, frontend, &packet->tuple))
			return ACTION_PASS;
		if (frame.hook == HOOK_XDP)
			action = open_at_xdp(frame.xdp, frontend, packet, plan);
		else
			action = open_at_tc(frame.skb, frontend, packet, plan);
		if (action != ACTION_UNDECIDED)
			return action;
		return by_hash_alone(frontend, packet, plan, DROP_TABLE_FULL);
	}
	if (is_for_host(frame.context, frontend, packet))
		return ACTION_PASS;
	// Some stacks open a connection on a SYN with FIN, which would get round the selection.
	if (packet->tcp_flags & TCP_SYN)
		return drop_for(plan, DROP_NO_FLOW);
	action = by_hash_alone(frontend, packet, plan, DROP_NO_FLOW);
	// Another node may yet have the flow, but a selected connection has ended with its socket.
	if (action == ACTION_DROP && is_selected(frontend->id, &packet->tuple))
		return reset_for(plan, packet, DROP_NO_FLOW);
	return action;
}

// is_stray reports whether a packet may be a backend's, for a flow whose copy is still on its way.
// The host would end that connection with a reset. What XDP passes, tc sees next, so only tc asks.
INLINE bool is_stray(struct frame frame, const struct packet *packet)
{
	return frame.hook == HOOK_TC && packet->kind == PACKET_WHOLE && !is_syn(packet) &&
	       bpf_map_lookup_elem(&floating, &packet->tuple.dst) &&
	       host_socket(frame.context, &packet->tuple) == SOCKET_NONE;
}

INLINE enum action from_backend(struct frame frame, const struct packet *packet, struct plan *plan)
{
	struct found found;
	struct target *target = find_nat_flow(&packet->tuple, &found);
	if (!target)
		return is_stray(frame, packet) ? drop_for(plan, DROP_NO_FLOW) : ACTION_PASS;
	if (is_defective(packet))
		return drop_defective(plan, packet);
	if (phase(found.state) == PHASE_ABORTED)
		return reset_for(plan, packet, DROP_ABORTED);

	if (packet->kind == PACKET_WHOLE)
		track(&found, packet, FROM_BACKEND);
	set_ends(&plan->tuple, &target->listen, target->listen_port, &found.flow->client,
		 found.flow->client_port);
	plan->target = found.flow->target;
	plan->hop = client_hop(found.flow);
	plan->side = FROM_BACKEND;
	return still_current(&found) ? ACTION_TRANSLATE : drop_for(plan, DROP_NO_FLOW);
}

INLINE enum action classify(struct frame frame, struct packet *packet, struct plan *plan)
{
	struct frontend *frontend = find_frontend(&packet->tuple);
	return frontend ? from_client(frame, frontend, packet, plan)
			: from_backend(frame, packet, plan);
}
