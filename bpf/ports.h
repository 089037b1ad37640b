// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Allocating a NAT flow's source address and port. A lane allocates the ports of one source address towards one backend. It does so round-robin, so a freed
// port is reused as late as possible. A port's cell (cells.h) holds the slot of the flow that uses the port, which is that flow's position in the flow table.
#pragma once

#include "host_ports.h"
#include "lifecycle.h"
#include "resize.h"

enum port_ticks {
	EXHAUSTED_PAUSE = TICKS_PER_SECOND / 10, // between searches of a lane that had no port
};

INLINE __be16 port_at(const struct nat_ports *list, __u64 lane_hash, __u32 position)
{
	// Each lane starts at a port that depends on the table's random hash key, so a newly created flow table rarely reuses the tuples of an earlier one.
	__u32 index = (position + (__u16)mix(lane_hash, geometry.secret)) % list->count;
	barrier_var(index); // keeps the mask that the verifier needs
	return list->ports[index & 0xffff];
}

static enum loop evict_at_tail(__u64 round, __u64 *hash)
{
	struct nat_ports *list = single_value(nat_ports);
	struct lane *lane = lane_of(*hash);
	if (!lane)
		return LOOP_BREAK;

	__u32 head = ONCE(lane->head), tail = ONCE(lane->tail);
	if (head - tail > list->count)
		tail = head - list->count;
	if (tail == head)
		return LOOP_BREAK;
	ONCE(lane->tail) = tail + 1;

	__u32 *cell = cell_of(*hash, port_at(list, *hash, tail));
	__u32 value = cell ? ONCE(*cell) : 0;
	struct found found;
	if ((value & CELL_KIND) != CELL_HALF_OPEN || !cell_owner(value, &found) ||
	    phase(found.state) == PHASE_OPEN)
		return LOOP_CONTINUE;

	struct target *target = element(targets, found.flow->target);
	if (!target || flow_lane_hash(found.flow, target) != *hash)
		return LOOP_CONTINUE;
	return end_flow(found.slot, found.state, ENDING_EVICTED) ? LOOP_BREAK : LOOP_CONTINUE;
}

// bound_half_open evicts the lane's oldest half-open flow if such flows hold a quarter of its
// ports.
INLINE void bound_half_open(const struct lane *lane, __u64 *hash, __u32 ports)
{
	if (ONCE(lane->half_open) >= (ports / 4 ?: 1))
		bpf_loop(ports, evict_at_tail, hash, 0);
}

// free_if_idle releases the flow that a cell points to, if it has been idle for delay ticks, and has ended or is one-shot (an answered UDP query).
GLOBAL bool free_if_idle(__u32 cell, __s32 delay)
{
	struct found found;
	return cell_owner(cell, &found) && (has_ended(found.state) || is_one_shot(found.state)) &&
	       ticks_since(found.flow->seen) >= delay && evict(&found);
}

// take_port points the port's cell at a slot, if the port is free and its reuse delay has passed.
INLINE bool take_port(struct lane *lane, __u32 *cell, __u32 slot, __u8 protocol)
{
	if (!cell)
		return false;

	__u32 value = ONCE(*cell), kind = value & CELL_KIND;
	__u32 delay = port_reuse_delay(protocol);
	bool may_give_way = kind == CELL_ENDED || (kind == CELL_OPEN && protocol == IP_UDP);
	if (may_give_way && free_if_idle(value, delay))
		value = ONCE(*cell);

	if (!is_reusable(value, delay) || !compare_and_swap(cell, value, CELL_HALF_OPEN | slot))
		return false;
	atomic_add(&lane->half_open, 1);
	return true;
}

// return_port undoes take_port. The flow's source_port must already be set.
GLOBAL int return_port(__u32 slot)
{
	struct flow *flow = element(flows, slot);
	if (flow)
		move_cell(flow, slot, CELL_VACANT);
	return 0;
}

struct port_search {
	struct tuple *reply; // as the backend would send it
	void *context;	     // the XDP or tc context
	struct flow *flow;
	__u64 lane_hash;
	__u32 slot;
	bool done;
};

INLINE enum loop try_port(__u64 round, struct port_search *search)
{
	struct nat_ports *list = single_value(nat_ports);
	struct lane *lane = lane_of(search->lane_hash);
	if (!lane)
		return LOOP_BREAK;

	// CPUs that race here try the same port, and the compare-and-swap on the cell lets only one have it.
	__u32 position = ONCE(lane->head);
	ONCE(lane->head) = position + 1;
	__be16 port = port_at(list, search->lane_hash, position);
	__u8 protocol = search->reply->protocol;
	if (previous_cell_lines && taken_in_previous_table(search->lane_hash, port, protocol))
		return LOOP_CONTINUE;
	if (!take_port(lane, cell_of(search->lane_hash, port), search->slot, protocol))
		return LOOP_CONTINUE;

	search->flow->source_port = search->reply->dst_port = port;
	if (host_uses(search->context, search->reply)) {
		return_port(search->slot);
		return LOOP_CONTINUE;
	}
	search->done = true;
	return LOOP_BREAK;
}

// try_source looks for a free port on one NAT source address, which is search->reply->dst.
INLINE bool try_source(struct port_search *search)
{
	const struct tuple *reply = search->reply;
	search->flow->source = reply->dst;
	search->lane_hash = lane_hash(&reply->dst, &reply->src, reply->src_port, reply->protocol);

	struct nat_ports *list = single_value(nat_ports);
	struct lane *lane = lane_of(search->lane_hash);
	if (!lane || (__u32)ticks_since(ONCE(lane->spent_at)) < EXHAUSTED_PAUSE)
		return false;

	bound_half_open(lane, &search->lane_hash, list->count);
	try_then_loop(list->count, try_port, search);
	if (!search->done)
		ONCE(lane->spent_at) = now();
	return search->done;
}

// source_for returns the NAT source address to try in the given round. The first address depends on the slot, which spreads flows over the addresses.
INLINE const union addr *source_for(const struct frontend *frontend, const struct target *target,
				    __u32 slot, __u32 round)
{
	__u32 count = frontend->source_count;
	if (!count)
		return &target->source;
	__u32 index = (slot / BUCKET_SLOTS + round) % count;
	barrier_var(index); // keeps the mask that the verifier needs
	return &frontend->sources[index % MAX_SOURCES];
}

// assign_source gives a new flow, whose slot this CPU is still filling in, a NAT address and port that neither
// another flow nor a socket of the host uses. room is scratch space from the caller, since the BPF stack is small.
INLINE bool assign_source(void *context, const struct frontend *frontend,
			  const struct target *target, struct flow *flow, __u32 slot,
			  struct tuple *room)
{
	room->src = target->backend;
	room->src_port = target->backend_port;
	room->protocol = target->protocol;
	struct port_search search = {.reply = room, .context = context, .flow = flow, .slot = slot};

	__u32 round = 0;
	do {
		room->dst = *source_for(frontend, target, slot, round);
		if (try_source(&search))
			return true;
	} while (++round < MAX_SOURCES && round < frontend->source_count);
	return false;
}
