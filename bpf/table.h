// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finding flows in the table.
//
// The table has twice as many slots as maxFlows, in buckets of 64, and a slot holds one flow. A flow's hash selects a bucket, and a preferred
// slot in it called its home. Three flows in four are in their home slot and cost one cache miss. The others are in the same bucket, which is one
// memory page, and are found by their tags. A tag is one byte of a flow's hash, and each bucket keeps the tags of its slots in one cache line.
#pragma once

#include "layout.h"

#define NO_SLOT ((__u32) - 1)

INLINE __u32 phase(__u32 state)
{
	return state & PHASE_MASK;
}

INLINE __u32 with_phase(__u32 state, __u32 phase)
{
	return (state & ~PHASE_MASK) | phase;
}

INLINE bool in_use(__u32 state)
{
	return phase(state) >= PHASE_HALF_OPEN;
}

INLINE bool has_ended(__u32 state)
{
	return phase(state) >= PHASE_FINISHING;
}

INLINE bool is_live(__u32 state)
{
	return in_use(state) && !has_ended(state);
}

// is_half_closed reports whether an open flow has seen exactly one FIN. That happens only under
// NAT: on other paths the client's FIN moves the flow to PHASE_FINISHING.
INLINE bool is_half_closed(__u32 state)
{
	__u32 fins = state & (FLOW_CLIENT_FIN | FLOW_BACKEND_FIN);
	return fins && fins != FLOW_ONE_SHOT && phase(state) == PHASE_OPEN;
}

INLINE bool is_one_shot(__u32 state)
{
	return (state & (PHASE_MASK | FLOW_ONE_SHOT)) == (PHASE_OPEN | FLOW_ONE_SHOT);
}

// is_unresponsive reports whether a flow has ended only because its client answers no keep-alive.
INLINE bool is_unresponsive(__u32 state)
{
	return (state & (PHASE_MASK | FLOW_CLIENT_FIN)) == PHASE_FINISHING;
}

INLINE bool same_generation(__u32 a, __u32 b)
{
	return (a ^ b) < FLOW_GENERATION;
}

struct flow_key {
	union addr client;
	__be16 client_port;
	__u16 frontend;
};

// A key's position in the table: its home slot and its tag.
struct place {
	__u32 home; // a slot
	__u32 tag;  // one byte; padding after it would cost instructions
};

INLINE struct place place_of(const struct flow_key *key)
{
	__u64 hash =
		hash_addr(geometry.secret, &key->client, key->client_port << 16 | key->frontend);
	__u32 bucket = scale(hash >> 32, geometry.buckets);
	return (struct place){bucket * BUCKET_SLOTS + hash % BUCKET_SLOTS, (__u8)(hash >> 8) ?: 1};
}

#define EACH_BYTE 0x0101010101010101ull
#define TOP_BITS  (0x80 * EACH_BYTE)

// zero_bytes sets the top bit of a word's lowest zero byte, and of no byte below it.
INLINE __u64 zero_bytes(__u64 word)
{
	return (word - EACH_BYTE) & ~word;
}

// has_tag reports whether any slot of the bucket has the
// tag. That is quicker than finding which slots have it.
INLINE bool has_tag(const union tags *bucket, __u8 tag)
{
	__u64 borrows = 0;

#pragma unroll
	for (int i = 0; i < BUCKET_SLOTS / 8; i++) {
		borrows |= zero_bytes(ONCE(bucket->words[i]) ^ tag * EACH_BYTE);
		barrier_var(borrows); // otherwise the compiler spills all eight words to the stack
	}
	return borrows & TOP_BITS;
}

// slots_tagged returns a bitmap of the bucket's slots that have the tag. It compares eight tags at a time.
INLINE __u64 slots_tagged(const union tags *bucket, __u8 tag)
{
	const __u64 low_bits = 0x7f * EACH_BYTE;
	__u64 slots = 0;

#pragma unroll
	for (int i = 0; i < BUCKET_SLOTS / 8; i++) {
		__u64 difference = bucket->words[i] ^ tag * EACH_BYTE;
		__u64 equal = ~(((difference & low_bits) + low_bits) | difference | low_bits);
		// The product gathers the top bit of each byte into the top byte.
		slots |= equal * 0x0002040810204081 >> 56 << 8 * i;
	}
	return slots;
}

// lowest_bit returns the index of the lowest set bit. BPF has no instruction to count trailing zeros.
INLINE __u32 lowest_bit(__u64 bits)
{
	bits = (bits & -bits) - 1;
	barrier_var(bits); // otherwise the compiler recognises a count of trailing zeros, which it cannot emit
	bits -= bits >> 1 & 0x5555555555555555;
	bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
	return ((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0f) * EACH_BYTE >> 56;
}

// candidates returns a bitmap of the slots in home's bucket that have the tag, rotated so that bit 0 is home.
OUTLINE __u64 candidates(__u32 home, __u8 tag)
{
	union tags *bucket = element(tags, home / BUCKET_SLOTS);
	if (!bucket)
		return 0;
	__u64 slots = slots_tagged(bucket, tag);
	return slots >> home % BUCKET_SLOTS | slots << -home % BUCKET_SLOTS;
}

// slot_after returns the slot at a distance from home, wrapping around within the bucket.
INLINE __u32 slot_after(__u32 home, __u32 distance)
{
	return home - home % BUCKET_SLOTS + (home + distance) % BUCKET_SLOTS;
}

INLINE void set_tag(__u32 slot, __u8 tag)
{
	union tags *bucket = element(tags, slot / BUCKET_SLOTS);
	if (bucket)
		ONCE(bucket->bytes[slot % BUCKET_SLOTS]) = tag;
}

// prefetch_slot starts loading a slot and its tags, so that both cache misses overlap with each
// other and with whatever comes next.
INLINE void prefetch_slot(__u32 slot)
{
	struct flow *flow = element(flows, slot);
	union tags *bucket = element(tags, slot / BUCKET_SLOTS);
	if (flow && bucket) {
		ONCE(flow->state);
		ONCE(bucket->words[0]);
	}
}

// A flow, its slot, and its state at the time of the lookup. A CPU that replaces this state by
// compare-and-swap must also update the flow counters, as change_state in lifecycle.h does.
struct found {
	struct flow *flow;
	__u32 slot;
	__u32 state;
};

INLINE bool read_slot(__u32 slot, struct found *found)
{
	found->slot = slot;
	found->flow = element(flows, slot);
	if (!found->flow)
		return false;
	found->state = ONCE(found->flow->state);
	return in_use(found->state);
}

INLINE bool has_key(const struct flow *flow, const struct flow_key *key)
{
	return flow->client_port == key->client_port && flow->frontend == key->frontend &&
	       addr_equal(&flow->client, &key->client);
}

INLINE bool slot_holds(__u32 slot, const struct flow_key *key, struct found *found)
{
	return read_slot(slot, found) && has_key(found->flow, key);
}

GLOBAL __u32 search_bucket(const struct flow_key *key, __u32 home, __u8 tag)
{
	if (!key)
		return NO_SLOT;

	__u64 left = candidates(home, tag);
	for (int i = 0; i < BUCKET_SLOTS && left; i++, left &= left - 1) {
		struct found found;
		if (slot_holds(slot_after(home, lowest_bit(left)), key, &found))
			return found.slot;
	}
	return NO_SLOT;
}

// nearby returns the first of eight slots around home that has the tag, or NO_SLOT. It takes so few
// instructions that the cache miss on the returned slot overlaps with the miss on the home slot.
INLINE __u32 nearby(const union tags *bucket, struct place place)
{
	__u64 first = place.home % BUCKET_SLOTS;
	barrier_var(first); // keeps the bound that the verifier needs
	if (first > BUCKET_SLOTS - 8)
		first = BUCKET_SLOTS - 8;
	const __u64 *eight = (const __u64 *)&bucket->bytes[first];
	barrier_var(eight); // otherwise the compiler sees that they are unaligned, and loads each byte
	__u64 equal = zero_bytes(*eight ^ place.tag * EACH_BYTE) & TOP_BITS;
	// The product moves the number of the lowest byte that is set into the top byte.
	__u32 distance = ((equal & -equal) >> 7) * 0x0001020304050607 >> 56;
	return equal ? place.home - place.home % BUCKET_SLOTS + first + distance : NO_SLOT;
}

// find_flow looks up a flow by its key. It branches on the tags first, since they are more likely to be cached than a slot.
INLINE bool find_flow(const struct flow_key *key, struct place place, struct found *found)
{
	union tags *bucket = element(tags, place.home / BUCKET_SLOTS);
	if (!bucket)
		return false;
	// The home slot is read even if its tag differs, so that the cache misses on the slot and the tags overlap.
	bool used = read_slot(place.home, found);
	if (bucket->bytes[place.home % BUCKET_SLOTS] == place.tag && used &&
	    has_key(found->flow, key))
		return true;
	if (slot_holds(nearby(bucket, place), key, found))
		return true;
	return has_tag(bucket, place.tag) &&
	       slot_holds(search_bucket(key, place.home, place.tag), key, found);
}

// still_current reports whether the slot still holds the flow that was found. If so, the fields read since then are consistent.
INLINE bool still_current(const struct found *found)
{
	barrier();
	return same_generation(ONCE(found->flow->state), found->state);
}
