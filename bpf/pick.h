// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Choosing the target of a new flow.
#pragma once

#include "layout.h"

INLINE struct choices *choices_of(__u32 frontend)
{
	__u32 only = 0;
	void *inner = bpf_map_lookup_elem(&choice_tables, &frontend);
	return inner ? bpf_map_lookup_elem(inner, &only) : NULL;
}

struct lightest {
	const struct choices *choices;
	__u32 first; // member to look at
	__u32 target;
	__u64 connections, weight;
};

// weigh makes a target the lightest if it has fewer connections for its weight.
INLINE void weigh(struct lightest *lightest, __u32 target)
{
	struct load *load = element(loads, target);
	if (!load)
		return;
	__u64 connections = (__u64)ONCE(load->flows) + ONCE(load->relayed);
	__u64 weight = ONCE(load->weight);

	if (connections * lightest->weight < lightest->connections * weight) {
		lightest->target = target;
		lightest->connections = connections;
		lightest->weight = weight;
	}
}

static enum loop weigh_member(__u64 round, struct lightest *lightest)
{
	__u32 index = lightest->first + round;
	if (index >= lightest->choices->member_count)
		index -= lightest->choices->member_count;
	barrier_var(index); // keeps the mask that the verifier needs
	weigh(lightest, lightest->choices->members[index % MAX_MEMBERS]);
	return lightest->connections ? LOOP_CONTINUE : LOOP_BREAK;
}

// pick_lightest leaves ties to Maglev's choice, so that an idle pool still fills by weight.
GLOBAL __u32 pick_lightest(__u32 frontend, __u32 hashed, __u32 uniform)
{
	struct choices *choices = choices_of(frontend);
	if (!choices)
		return 0;

	// The search starts from one connection at no weight, which any target beats.
	struct lightest lightest = {choices, scale(uniform, choices->member_count), hashed, 1, 0};
	weigh(&lightest, hashed);
	bpf_loop(choices->member_count, weigh_member, &lightest, 0);
	return lightest.target;
}

// pick_target returns a target of the frontend, or 0 if none takes new flows.
INLINE __u32 pick_target(const struct frontend *frontend, const struct tuple *tuple)
{
	struct choices *choices = choices_of(frontend->id);
	if (!choices)
		return 0;

	// Not keyed by the secret: every node must pick alike.
	__u64 hash = hash_addr(0, &tuple->src, tuple->src_port);
	__u64 entry = scale(hash >> 32, MAGLEV_SIZE);
	barrier_var(entry); // keeps the check that the verifier needs
	if (entry >= MAGLEV_SIZE)
		return 0;
	__u32 hashed = choices->maglev[entry];
	return hashed && frontend->least_conn ? pick_lightest(frontend->id, hashed, hash) : hashed;
}

INLINE bool takes_new_flows(__u32 target)
{
	struct load *load = element(loads, target);
	return load && ONCE(load->weight);
}
