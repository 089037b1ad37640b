// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The counters and the decision of least-load. internal/leastload explains the method, and is the same for proxied connections.
// The counters decay within seconds, so they are not pinned: they last as long as the programs, and new programs count afresh.
#pragma once

#include "layout.h"
#include "wire.h"

enum activity_scale {
	COUNT_ONE = 64, // counts are fixed-point numbers
	DECAY_STEP = 32, // ticks
	STEPS_PER_HALF_LIFE = 8,
	// A count grows one by one up to here. Beyond that it is sampled, so that CPUs seldom write to the cache line that they share.
	EXACT_COUNT = 4096 * COUNT_ONE,
	IDLE_CONNECTION = COUNT_ONE / 16,
};

// The sizes of a TLS 1.3 record that holds one or two WINDOW_UPDATE frames of HTTP/2.
enum window_update_size {
	ONE_WINDOW_UPDATE = 35,
	TWO_WINDOW_UPDATES = 48,
};

#define GOLDEN_RATIO 0x9e3779b9u // its fraction, in 32 bits

// A sample is a count with its time. It is one word, so that it is read and written whole.
typedef __u64 sample;

INLINE sample sample_of(__u32 count, __u32 tick)
{
	return (__u64)(tick & -DECAY_STEP) << 32 | count;
}

// requests is a decaying count. settled is how many of the open connections that count accounts for.
struct activity {
	sample requests, settled;		  // the data path writes these, for flows
	sample relayed_requests, relayed_settled; // lbd writes these, for proxied connections
};

MAP(ARRAY, __u32, struct activity, MAX_TARGETS, BPF_F_MMAPABLE) activities SEC(".maps");

const enum activity_scale *const keep_activity_scale;

// decay returns what is left at the given tick of a value that is as old as a sample.
INLINE __u64 decay(__u64 value, sample as_old_as, __u32 tick)
{
	// Another CPU may have stored a slightly later tick. A tick that seems far ahead is very old.
	__s32 age = tick - (as_old_as >> 32);
	__u32 steps = (age < 0 ? -(__u32)age : age) / DECAY_STEP;
	if (steps >= 32 * STEPS_PER_HALF_LIFE)
		return 0;

	value >>= steps / STEPS_PER_HALF_LIFE;
	// The factors are 2 to the power of -1/8, -1/4 and -1/2.
	if (steps & 1)
		value = value * 60097 >> 16;
	if (steps & 2)
		value = value * 55109 >> 16;
	if (steps & 4)
		value = value * 46341 >> 16;
	return value;
}

GLOBAL __u32 requests_at(sample requests, __u32 tick)
{
	return decay((__u32)requests, requests, tick);
}

// settled_at lets settled follow connections as slowly as the count of requests does.
GLOBAL __u32 settled_at(sample settled, __u32 connections, __u32 tick)
{
	return connections - decay(connections, settled, tick) + decay((__u32)settled, settled, tick);
}

// own_flows leaves out the copies, because another node sees their requests.
INLINE __u32 own_flows(const struct load *load)
{
	__s32 flows = ONCE(load->flows) - ONCE(load->copies);
	return flows > 0 ? flows * COUNT_ONE : 0;
}

// count_request counts a client's packet that has payload, unless it is only a window update. If two CPUs write at once, one of them is not counted.
// serial is the number of the packet among those that this CPU has forwarded for the target.
GLOBAL int count_request(__u32 target, __u32 protocol, __u32 payload, __u32 serial)
{
	struct activity *activity = element(activities, target);
	if (!activity || (protocol == IP_TCP && (payload == ONE_WINDOW_UPDATE || payload == TWO_WINDOW_UPDATES)))
		return 0;
	__u32 tick = now();
	sample before = ONCE(activity->requests);
	__u64 count = decay((__u32)before, before, tick);
	__u32 stride = 1 + count / EXACT_COUNT;
	// Multiples of the golden ratio spread evenly, even if requests are every second or third packet.
	if (scale(serial * GOLDEN_RATIO, stride))
		return 0;
	count += stride * COUNT_ONE;
	if (!(count >> 32))
		ONCE(activity->requests) = sample_of(count, tick);
	return 0;
}

// settle_flows is called just before a flow opens, so that the flow counts as new from now on.
GLOBAL int settle_flows(__u32 target)
{
	struct activity *activity = element(activities, target);
	struct load *load = element(loads, target);
	__u32 tick = now();
	if (activity && load)
		ONCE(activity->settled) = sample_of(settled_at(ONCE(activity->settled), own_flows(load), tick), tick);
	return 0;
}

// A candidate is a target that may get a new flow. All but its weight are in units of COUNT_ONE.
struct candidate {
	__u64 requests;
	__u32 connections, settled, weight;
};

INLINE struct candidate candidate_of(__u32 target)
{
	struct activity *activity = element(activities, target);
	struct load *load = element(loads, target);
	if (!activity || !load)
		return (struct candidate){};
	__u32 tick = now(), flows = own_flows(load), relayed = ONCE(load->relayed) * COUNT_ONE;
	return (struct candidate){
		.requests = (__u64)requests_at(ONCE(activity->requests), tick) +
			    requests_at(ONCE(activity->relayed_requests), tick),
		.connections = flows + relayed,
		.settled = settled_at(ONCE(activity->settled), flows, tick) +
			   settled_at(ONCE(activity->relayed_settled), relayed, tick),
		.weight = ONCE(load->weight),
	};
}

// mean_of returns a candidate's requests for each connection.
INLINE __u64 mean_of(const struct candidate *c)
{
	return c->requests * COUNT_ONE / (c->settled > COUNT_ONE ? c->settled : COUNT_ONE);
}

// load_of estimates what a candidate's requests will become, if a connection is worth per_connection of them.
INLINE __u64 load_of(const struct candidate *c, __u64 per_connection)
{
	__u64 with_open = c->requests + c->connections * per_connection / COUNT_ONE;
	__u64 counted = c->settled * per_connection / COUNT_ONE;
	return (with_open > counted ? with_open - counted : 0) + (__u64)c->connections * IDLE_CONNECTION / COUNT_ONE;
}

// is_lighter reports whether a target has less load for its weight than another.
GLOBAL bool is_lighter(__u32 target, __u32 than)
{
	struct candidate a = candidate_of(target), b = candidate_of(than);
	__u64 mean_a = mean_of(&a), mean_b = mean_of(&b), per_connection = mean_a > mean_b ? mean_a : mean_b;
	__u64 load_a = load_of(&a, per_connection), load_b = load_of(&b, per_connection);

	__u64 unit = 1 + ((load_a | load_b) >> 32); // keeps the products within 64 bits
	return load_a / unit * b.weight < load_b / unit * a.weight;
}
