// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Selecting connections for lbd's own socket, which is how they reach the L7 tier. Such connections have
// no flow. Their later packets pass to the host because a socket lookup finds the connection there.
#pragma once

#include "host.h"
#include "layout.h"

// A frontend is flowless if it diverts every connection and has no flow left. Its packets skip the flow table, where
// each new connection would miss the CPU's caches. pkg/maps/flowless.go sets the flags, which are not pinned.
struct flowless {
	bool of_frontend[MAX_FRONTENDS];
};

MAP(ARRAY, __u32, struct flowless, 1, BPF_F_MMAPABLE) flowless SEC(".maps");

INLINE bool is_flowless(const struct frontend *frontend)
{
	return ONCE(single_value(flowless)->of_frontend[frontend->id % MAX_FRONTENDS]);
}

// selection_of returns a frontend's map of divert rules, or NULL if the frontend has never diverted.
INLINE void *selection_of(__u32 frontend)
{
	return bpf_map_lookup_elem(&selections, &frontend);
}

GLOBAL bool is_selected(__u32 frontend, const struct tuple *tuple)
{
	void *selection = selection_of(frontend);
	if (!selection || !tuple)
		return false;
	struct prefix key = whole_address(&tuple->src);
	__u32 *percent = bpf_map_lookup_elem(selection, &key);

	// This is Maglev's hash, mixed once more. With the same hash, the unselected connections would all
	// fall into one part of the Maglev table. Divert.Selects in pkg/maps must compute the same hash.
	__u64 hash = mix(hash_addr(0, &tuple->src, tuple->src_port), 0);
	return percent && scale(hash >> 32, 100) < *percent;
}

// passes_through reports whether selected connections go to the backends because no lbd process is there to accept them.
INLINE bool passes_through(const struct frontend *frontend)
{
	return frontend->passthrough && !has_relay(frontend->id);
}

// diverts reports whether a SYN without a flow goes to lbd's socket. That includes the
// retransmission of a SYN that was diverted under earlier rules.
INLINE bool diverts(void *context, const struct frontend *frontend, const struct tuple *tuple)
{
	if (!selection_of(frontend->id))
		return false;
	return is_flowless(frontend) ||
	       (is_selected(frontend->id, tuple) && !passes_through(frontend)) ||
	       host_socket(context, tuple) == SOCKET_CONNECTION;
}
