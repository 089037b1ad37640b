// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Moving the flows to a table of another size, while packets go on.
//
// Each table has programs of its own. Those of the previous table stay attached, and hand each
// packet whose flow they lack to the next table's, so new flows open there. lbd then puts each old
// flow into the next table before it takes it out of the previous one, so a packet always finds it.
#pragma once

#include "inbox.h"
#include "lifecycle.h"

// The previous table's geometry.cell_lines, or 0 if this table follows none.
volatile const __u32 previous_cell_lines;

// That table's cell_lines, for as long as it has flows.
MAP_OF_MAPS(1, ARRAY, __u32, struct cell_line, BY_GEOMETRY, BPF_F_MMAPABLE)
previous_cells SEC(".maps");

// taken_in_previous_table keeps new flows off the ports of those that have yet to move.
GLOBAL bool taken_in_previous_table(__u64 hash, __be16 port, __u8 protocol)
{
	__u32 only = 0, index = cell_line_index(hash, port, previous_cell_lines);
	void *lines = bpf_map_lookup_elem(&previous_cells, &only);
	__u32 *cell = lines ? cell_in(bpf_map_lookup_elem(lines, &index), port) : NULL;
	return cell && !is_rested(ONCE(*cell), port_rest(protocol));
}

// take_own_port claims, in this table's index, the NAT port that a moved flow already has.
GLOBAL bool take_own_port(__u32 slot, __u32 state)
{
	struct flow *flow = element(flows, slot);
	struct target *target = flow ? element(targets, flow->target) : NULL;
	if (!target)
		return false;
	__u64 hash = flow_lane_hash(flow, target);
	struct lane *lane = lane_of(hash);
	__u32 *cell = cell_of(hash, flow->source_port);
	if (!lane || !cell)
		return false;

	enum cell kind = has_ended(state) ? CELL_ENDED : CELL_OPEN;
	if (phase(state) == PHASE_HALF_OPEN)
		kind = CELL_HALF_OPEN;
	__u32 value = ONCE(*cell);
	if ((value & CELL_KIND) != CELL_VACANT || !compare_and_swap(cell, value, kind | slot))
		return false;
	if (kind == CELL_HALF_OPEN)
		atomic_add(&lane->half_open, 1);
	return true;
}

// move_in runs in the next table.
GLOBAL enum outcome move_in(__u32 index)
{
	struct copy *copy = element(inbox, index);
	if (!copy)
		return OUTCOME_IGNORED;
	struct flow_key key = {copy->flow.client, copy->flow.client_port, copy->flow.frontend};
	struct place place = place_of(&key);
	struct found present;
	if (find_flow(&key, place, &present)) {
		// Unless an earlier try put it here, it is a new flow that has replaced this one.
		if (!copy->retry)
			return OUTCOME_STORED;
		release_flow(present.slot, present.state);
	}

	__u32 slot = claim_any_slot(place.home);
	struct flow *flow = element(flows, slot);
	__u32 *carrier = carrier_of(slot);
	if (!flow || !carrier)
		return OUTCOME_TABLE_FULL;

	__u32 old_state = copy->flow.state;
	__u32 state = (flow->state & -FLOW_GENERATION) | old_state % FLOW_GENERATION;
	copy->flow.state = flow->state; // busy, in the slot's own generation
	*flow = copy->flow;
	copy->flow.state = old_state;
	if (flow->path == PATH_NAT && !take_own_port(slot, state)) {
		free_slot(flow, slot);
		return OUTCOME_PORT_TAKEN;
	}
	*carrier = copy->carrier;
	publish_flow(flow, slot, place.tag, state);
	return OUTCOME_STORED;
}

static enum loop move_in_next(__u64 index, void *unused)
{
	struct copy *copy = element(inbox, index);
	if (!copy)
		return LOOP_BREAK;
	copy->outcome = move_in(index);
	return LOOP_CONTINUE;
}

// move_out_next runs in the previous table. A flow that has changed meanwhile stays for another
// try.
static enum loop move_out_next(__u64 index, void *unused)
{
	struct copy *copy = element(inbox, index);
	if (!copy)
		return LOOP_BREAK;
	if (!release_flow(copy->slot, copy->flow.state))
		copy->outcome = OUTCOME_IGNORED;
	return LOOP_CONTINUE;
}
