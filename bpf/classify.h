// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Deciding what to do with a packet. To "plan" a packet is to return an action, and to put the action's arguments in a struct
// plan. This code updates flows. It changes the frame only when it turns a backend's refusal into a SYN for another backend.
#pragma once

#include "allow.h"
#include "divert.h"
#include "frontend.h"
#include "open.h"
#include "route.h"
#include "stray.h"

// try_next_table is for a packet whose flow is not in this flow table. During a resize
// it tail-calls the program of the new table, and otherwise it returns. See resize.h.
INLINE void try_next_table(struct frame frame)
{
	if (frame.hook == HOOK_XDP)
		bpf_tail_call_static(frame.xdp, &next_xdp, 0);
	else
		bpf_tail_call_static(frame.skb, &next_tc, 0);
}

// by_hash_alone forwards a packet that has no flow by its Maglev hash. If the frontend is not stateless, it refuses the packet, with otherwise as the drop reason.
GLOBAL enum action by_hash_alone(const struct frontend *frontend, const struct packet *packet,
				 struct plan *plan, enum drop otherwise)
{
	if (!frontend || !packet || !plan)
		return ACTION_DROP;
	if (!frontend->stateless)
		return refuse_for(plan, otherwise);

	plan->target = pick_by_hash(frontend->id, balance_hash(frontend, &packet->tuple));
	struct target *target = element(targets, plan->target);
	if (!plan->target || !target)
		return refuse_for(plan, DROP_NO_BACKEND);
	plan->hop = target->hop;
	return target->path == PATH_IPIP ? ACTION_TUNNEL : ACTION_FORWARD;
}

// supersedes reports whether a SYN or datagram should replace the flow that was found with a new flow.
INLINE bool supersedes(const struct packet *packet, const struct found *found)
{
	const struct flow *flow = found->flow;

	if (has_ended(found->state))
		return true;
	if (packet->tuple.protocol == IP_UDP)
		return may_be_evicted(found);
	if (phase(found->state) == PHASE_HALF_OPEN &&
	    !near(packet->seq, flow->client_next, HANDSHAKE_WINDOW))
		return true;
	// This is a late copy of the SYN that opened the flow.
	if (phase(found->state) == PHASE_OPEN && near(packet->seq, flow->client_next, RESET_WINDOW))
		return false;
	// A flow without a SYN-ACK is replaced if its backend no longer takes new flows, so that the SYN goes to another backend. This
	// includes open flows whose replies bypass this node (DSR, IPIP): this node never sees their SYN-ACK, and may have missed their end.
	return !(found->state & FLOW_ANSWERED) && !takes_new_flows(flow->target);
}

// replace_flow releases a flow that a SYN or a datagram replaces. A retransmitted SYN that goes to another backend continues
// the same connection, so the release of its flow is not logged as an ending.
INLINE bool replace_flow(const struct packet *packet, const struct found *found)
{
	if (is_syn(packet) && packet->seq + 1 == found->flow->client_next)
		return release_flow(found->slot, found->state);
	return end_flow(found->slot, found->state, ENDING_REPLACED);
}

// on_flow plans a client's packet from its existing flow. It returns ACTION_UNDECIDED if there is no flow.
INLINE enum action on_flow(const struct frontend *frontend, const struct packet *packet,
			   struct plan *plan)
{
	struct flow_key key = {packet->tuple.src, packet->tuple.src_port, frontend->id};
	struct found found;

	struct place place = plan->place = place_of(&key);
	if (unlikely(is_flowless(frontend)))
		return ACTION_UNDECIDED;
	if (unlikely(is_syn(packet)))
		prefetch_oldest();
	if (!find_flow(&key, place, &found))
		return ACTION_UNDECIDED;

	if (may_open(packet) &&
	    (supersedes(packet, &found) || is_redispatched(packet, &found, plan)))
		return replace_flow(packet, &found) ? ACTION_UNDECIDED : drop_for(plan, DROP_NO_FLOW);
	if (unlikely(frontend->connection_log))
		count_payload(found.slot, found.state, packet, FROM_CLIENT);
	if (unlikely(phase(found.state) == PHASE_ABORTED)) {
		// lbd has reset this flow, and the backend may have answered with a challenge ACK (RFC 5961). Without NAT that ACK goes
		// straight to the client. The client answers it with a reset, which must be forwarded so that the backend closes too.
		if (found.flow->path == PATH_NAT || !(packet->tcp_flags & TCP_RST))
			return refuse_for(plan, DROP_ABORTED);
	} else if (packet->kind == PACKET_WHOLE) {
		track(&found, packet, FROM_CLIENT);
	}
	enum action action = to_backend(found.flow, plan);
	return still_current(&found) ? action : drop_for(plan, DROP_NO_FLOW);
}

// is_for_host reports whether a packet without a flow belongs to a local socket: a connection that
// lbd relays or has diverted, or one that the host had before lbd started.
INLINE bool is_for_host(void *context, const struct frontend *frontend, const struct packet *packet)
{
	enum host_socket socket = host_socket(context, &packet->tuple);
	if (socket != SOCKET_LISTENER)
		return socket != SOCKET_NONE;
	return selection_of(frontend->id) && returns_cookie(context, packet);
}

// may_have_copy reports whether a peer may still send a copy of the flow that this packet lacks. A connection selected
// for the L7 tier normally has no flow to copy. The exception is one that the peer passed through to a backend while the
// peer's lbd was stopped. Its copy arrives in the initial sync, in which a peer sends all its flows after it connects.
INLINE bool may_have_copy(const struct frontend *frontend, const struct packet *packet)
{
	return (frontend->passthrough && in_initial_sync()) ||
	       !is_selected(frontend->id, &packet->tuple);
}

// without_flow plans a client's packet that has no flow and cannot open one.
INLINE enum action without_flow(struct frame frame, const struct frontend *frontend,
				const struct packet *packet, struct plan *plan)
{
	if (!frontend || !packet || !plan)
		return ACTION_DROP;
	if (is_for_host(frame.context, frontend, packet))
		return ACTION_PASS;
	if (!is_allowed(frontend->id, &packet->tuple))
		return drop_for(plan, DROP_NOT_ALLOWED);
	// Some TCP stacks accept a SYN with FIN set, so forwarding one would let a client that is selected for the L7 tier connect to a backend.
	if (packet->tcp_flags & TCP_SYN)
		return refuse_for(plan, DROP_NO_FLOW);

	enum drop reason = packet->kind == PACKET_LATER_FRAGMENT ? DROP_FRAGMENT : DROP_NO_FLOW;
	enum action action = by_hash_alone(frontend, packet, plan, reason);
	if (action == ACTION_REFUSE && may_have_copy(frontend, packet) && awaits_copy(packet))
		return ACTION_DROP;
	return action;
}
AT_EACH_HOOK(enum action, without_flow,
	     (const struct frontend *frontend, const struct packet *packet, struct plan *plan),
	     (frontend, packet, plan))

INLINE enum action from_client(struct frame frame, const struct frontend *frontend,
			       struct packet *packet, struct plan *plan)
{
	if (unlikely(packet->kind == PACKET_MALFORMED))
		return drop_for(plan, DROP_MALFORMED);
	plan->balance = frontend->balance;
	enum action action = on_flow(frontend, packet, plan);
	if (action != ACTION_UNDECIDED)
		return action;

	try_next_table(frame);
	if (frame.hook == HOOK_TC && is_replies_only(packet->link))
		return ACTION_PASS;
	if (!may_open(packet))
		return call_at_hook(without_flow, frame, frontend, packet, plan);
	if (!is_allowed(frontend->id, &packet->tuple))
		return drop_for(plan, DROP_NOT_ALLOWED);
	if (diverts(frame.context, frontend, &packet->tuple))
		return ACTION_PASS;
	return open_flow(frame, frontend, packet, plan)
		       ?: by_hash_alone(frontend, packet, plan, DROP_TABLE_FULL);
}

// is_stray reports whether a packet may be a backend's reply on a flow that a peer has not synced to this node yet. If such a
// packet reached the host, the host would reset the connection. Only tc checks, since every packet that XDP passes also reaches tc.
INLINE bool is_stray(struct frame frame, const struct packet *packet)
{
	return frame.hook == HOOK_TC && packet->kind == PACKET_WHOLE && !is_syn(packet) &&
	       bpf_map_lookup_elem(&floating, &packet->tuple.dst) &&
	       host_socket(frame.context, &packet->tuple) == SOCKET_NONE && awaits_copy(packet);
}

// from_backend plans a packet that may be a NAT reply. It returns ACTION_UNDECIDED if the packet was a backend's
// refusal and has been rewritten as the client's SYN. The caller must then handle it as a packet from the client.
INLINE enum action from_backend(struct frame frame, struct packet *packet, struct plan *plan)
{
	struct found found;
	struct target *target = find_nat_flow(&packet->tuple, &found);
	if (!target) {
		try_next_table(frame);
		note_host_port(packet);
		return is_stray(frame, packet) ? drop_for(plan, DROP_NO_FLOW) : ACTION_PASS;
	}
	if (unlikely(packet->kind == PACKET_MALFORMED))
		return drop_for(plan, DROP_MALFORMED);
	if (phase(found.state) == PHASE_ABORTED)
		return refuse_for(plan, DROP_ABORTED);
	if (may_be_evicted(&found))
		return drop_for(plan, DROP_NO_FLOW);

	if (unlikely(is_refusal(packet, &found))) {
		switch (call_at_hook(redispatch, frame, packet, plan, found.slot, found.state)) {
		case REDISPATCH_DONE:
			return ACTION_UNDECIDED;
		case REDISPATCH_FAILED:
			return drop_for(plan, DROP_NO_FLOW);
		case REDISPATCH_NONE:
			break;
		}
	}
	if (unlikely(target->connection_log))
		count_payload(found.slot, found.state, packet, FROM_BACKEND);
	if (packet->kind == PACKET_WHOLE)
		track(&found, packet, FROM_BACKEND);
	set_ends(&plan->tuple, &target->listen, target->listen_port, &found.flow->client,
		 found.flow->client_port);
	plan->target = found.flow->target;
	plan->hop = client_hop(found.flow);
	plan->side = FROM_BACKEND;
	return still_current(&found) ? ACTION_TRANSLATE : drop_for(plan, DROP_NO_FLOW);
}

GLOBAL __u32 frontend_id(const struct tuple *tuple)
{
	struct frontend *frontend = tuple ? find_frontend(tuple) : NULL;
	return frontend ? frontend->id : MAX_FRONTENDS;
}

INLINE enum action classify(struct frame frame, struct packet *packet, struct plan *plan)
{
	struct frontend *frontend = find_frontend(&packet->tuple);
	if (!frontend) {
		enum action action = from_backend(frame, packet, plan);
		if (action != ACTION_UNDECIDED)
			return action;
		frontend = element(frontends, frontend_id(&packet->tuple));
		if (!frontend)
			return drop_for(plan, DROP_NO_BACKEND);
	}
	return from_client(frame, frontend, packet, plan);
}
