// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Selecting connections for lbd's own socket, which is how they reach the L7 tier. They have no
// flow: their later packets are recognised by the host's socket.
#pragma once

#include "host.h"
#include "layout.h"

// selection_of returns NULL for a frontend that has never diverted.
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

	// This mixes once more than Maglev's hash, so that the unselected flows still spread
	// over all backends. Divert.Selects in pkg/maps computes the same.
	__u64 hash = mix(hash_addr(0, &tuple->src, tuple->src_port), 0);
	return percent && scale(hash >> 32, 100) < *percent;
}

// passes_through reports whether a frontend's selection is suspended for want of an lbd process.
INLINE bool passes_through(const struct frontend *frontend)
{
	return frontend->passthrough && !has_relay(frontend->id);
}

// diverts reports whether a SYN that has no flow is for lbd's socket. It may repeat one that an
// earlier selection sent there.
INLINE bool diverts(void *context, const struct frontend *frontend, const struct tuple *tuple)
{
	if (!selection_of(frontend->id))
		return false;
	return (is_selected(frontend->id, tuple) && !passes_through(frontend)) ||
	       host_socket(context, tuple) == SOCKET_CONNECTION;
}
