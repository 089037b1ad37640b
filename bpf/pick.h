// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Choosing the target of a new flow. A frontend's "choices" are its Maglev table and its list of targets. An "avoided" target is one that failed recently (health.h).
#pragma once

#include "health.h"
#include "least_load.h"

INLINE struct choices *choices_of(__u32 frontend)
{
	__u32 only = 0;
	void *inner = bpf_map_lookup_elem(&choice_tables, &frontend);
	return inner ? bpf_map_lookup_elem(inner, &only) : NULL;
}

struct least_loaded {
	const struct choices *choices;
	__u64 connections;
	__u32 weight;
	__u16 target;
	__u16 first; // the index of the member at which the search starts
	__u16 excluded;
};

// This is added to an avoided target's connection count, so that any other target is preferred.
#define AVOIDED_LOAD (1ull << 31)

INLINE bool has_fewer(const struct least_loaded *best, __u64 connections, __u64 weight)
{
	return connections * best->weight < best->connections * weight;
}

// consider_target makes a target the best so far if it has fewer connections for its weight.
INLINE void consider_target(struct least_loaded *least_loaded, __u32 target)
{
	struct load *load = element(loads, target);
	if (!load || target == least_loaded->excluded)
		return;
	__u64 connections = (__u64)ONCE(load->flows) + ONCE(load->relayed);
	__u64 weight = ONCE(load->weight);

	// Few targets pass the first comparison, so the others' health is never read.
	if (has_fewer(least_loaded, connections, weight) && is_avoided(target))
		connections += AVOIDED_LOAD;
	if (has_fewer(least_loaded, connections, weight)) {
		least_loaded->target = target;
		least_loaded->connections = connections;
		least_loaded->weight = weight;
	}
}

// A round of bpf_loop costs more than considering a member does, so each round takes several.
#define MEMBERS_PER_ROUND 8

static enum loop consider_members(__u64 round, struct least_loaded *least_loaded)
{
	const struct choices *choices = least_loaded->choices;

#pragma nounroll
	for (__u32 i = 0; i < MEMBERS_PER_ROUND; i++) {
		__u32 count = choices->member_count, index = round * MEMBERS_PER_ROUND + i;
		if (index >= count || !least_loaded->connections)
			return LOOP_BREAK;
		index += least_loaded->first;
		if (index >= count)
			index -= count;
		barrier_var(index); // keeps the mask that the verifier needs
		consider_target(least_loaded, choices->members[index % MAX_MEMBERS]);
	}
	return LOOP_CONTINUE;
}

// pick_least_loaded implements least-conn. Ties go to hashed, which is Maglev's choice, so that an idle pool still fills by
// weight. uniform is a random number that sets where the search starts. It returns 0 if there is no target but the excluded one.
GLOBAL __u32 pick_least_loaded(__u32 frontend, __u32 hashed, __u32 uniform, __u32 excluded)
{
	struct choices *choices = choices_of(frontend);
	if (!choices)
		return 0;

	// The initial best is one connection at weight zero, which any target with a weight beats.
	struct least_loaded least_loaded = {
		.choices = choices,
		.connections = 1,
		.target = hashed,
		.first = scale(uniform, choices->member_count),
		.excluded = excluded,
	};
	consider_target(&least_loaded, hashed);
	bpf_loop(MAX_MEMBERS / MEMBERS_PER_ROUND, consider_members, &least_loaded, 0);
	return least_loaded.target;
}

// pick_lighter_of_two implements least-load. It returns hashed, which is Maglev's choice, unless the other target that the random number uniform selects has less load.
GLOBAL __u32 pick_lighter_of_two(__u32 frontend, __u32 hashed, __u32 uniform)
{
	struct choices *choices = choices_of(frontend);
	if (!choices || choices->member_count < 2)
		return hashed;

	// The last member stands in for hashed, so that each of the others has the same chance.
	__u32 last = choices->member_count - 1, index = scale(uniform, last);
	barrier_var(index); // keeps the mask that the verifier needs
	barrier_var(last);
	__u32 other = choices->members[index % MAX_MEMBERS];
	if (other == hashed)
		other = choices->members[last % MAX_MEMBERS];
	return !is_avoided(other) && is_lighter(other, hashed) ? other : hashed;
}

// client_hash is the hash for Maglev. It leaves out the node's secret hash key, since every node must pick the same target.
INLINE __u64 client_hash(const union addr *client, __be16 port)
{
	return hash_addr(0, client, port);
}

// balance_hash is the hash by which a frontend picks a client's target. MaglevEntry in pkg/maps computes the same.
INLINE __u64 balance_hash(const struct frontend *frontend, const struct tuple *tuple)
{
	return client_hash(&tuple->src, frontend->balance == BALANCE_SOURCE ? 0 : tuple->src_port);
}

// pick_by_hash returns Maglev's choice, or 0 if no target of the frontend takes new flows.
INLINE __u32 pick_by_hash(__u32 frontend, __u64 hash)
{
	struct choices *choices = choices_of(frontend);
	__u64 entry = scale(hash >> 32, MAGLEV_SIZE);
	barrier_var(entry); // keeps the check that the verifier needs
	return choices && entry < MAGLEV_SIZE ? choices->maglev[entry] : 0;
}

// pick_target returns the target for a new flow, or 0. It returns an avoided target only if all targets are avoided.
INLINE __u32 pick_target(const struct frontend *frontend, const struct tuple *tuple)
{
	__u64 hash = balance_hash(frontend, tuple);
	__u32 hashed = pick_by_hash(frontend->id, hash);
	if (hashed && (frontend->balance == BALANCE_LEAST_CONN || is_avoided(hashed)))
		return pick_least_loaded(frontend->id, hashed, hash, 0);
	if (hashed && unlikely(frontend->balance == BALANCE_LEAST_LOAD))
		return pick_lighter_of_two(frontend->id, hashed, hash);
	return hashed;
}

// pick_other returns the least loaded target other than the flow's current target, or 0.
INLINE __u32 pick_other(const struct flow *flow)
{
	return pick_least_loaded(flow->frontend, 0, client_hash(&flow->client, flow->client_port),
				 flow->target);
}

INLINE bool takes_new_flows(__u32 target)
{
	struct load *load = element(loads, target);
	return load && ONCE(load->weight);
}
