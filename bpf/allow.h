// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The allow list, which limits the client addresses that may open a connection to a frontend.
#pragma once

#include "layout.h"

GLOBAL bool is_listed(__u32 frontend, const struct tuple *tuple)
{
	void *list = bpf_map_lookup_elem(&allow_lists, &frontend);
	if (!list || !tuple)
		return true;
	struct prefix key = whole_address(&tuple->src);
	return bpf_map_lookup_elem(list, &key);
}

// is_allowed checks a client against the frontend's allow list. If there is no list, it avoids the cost of a function call.
INLINE bool is_allowed(__u32 frontend, const struct tuple *tuple)
{
	return !bpf_map_lookup_elem(&allow_lists, &frontend) || is_listed(frontend, tuple);
}
