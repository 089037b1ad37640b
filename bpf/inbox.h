// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The flows that lbd hands to the table in batches: copies from another node, or the flows of a
// table of another size.
#pragma once

#include "layout.h"

enum copy_limit {
	INBOX_COPIES = 512,
};

enum outcome {
	OUTCOME_STORED,
	OUTCOME_IGNORED,
	OUTCOME_TABLE_FULL,
	OUTCOME_PORT_TAKEN,
};

struct copy {
	// For another node's flow, lbd leaves its idle time in seen, and no generation in state.
	struct flow flow;
	__u32 carrier;
	__u32 slot;	 // in the previous table
	bool secondhand; // from a node that has only a copy itself
	bool retry;	 // it was moved before, and changed in the previous table meanwhile
	enum outcome outcome;
};

MAP(ARRAY, __u32, struct copy, INBOX_COPIES, BPF_F_MMAPABLE) inbox SEC(".maps");

INLINE __u32 *carrier_of(__u32 slot)
{
	struct carriers *bucket = element(carriers, slot / BUCKET_SLOTS);
	return bucket ? &bucket->of_slot[slot % BUCKET_SLOTS] : NULL;
}
