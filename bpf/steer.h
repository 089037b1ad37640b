// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The sk_lookup program, which steers a frontend's traffic in the node's own stack to lbd's socket:
// local connections, diverted connections, and flows that the data path cannot forward itself. lbd
// therefore binds no service's port, which leaves the port free for a backend on the node.
#pragma once

#include "allow.h"
#include "divert.h"
#include "frontend.h"
#include "table.h"

INLINE void read_lookup(const struct bpf_sk_lookup *lookup, struct tuple *tuple)
{
	if (lookup->family == FAMILY_IPV4) {
		addr_set_ipv4(&tuple->src, ONCE(lookup->remote_ip4));
		addr_set_ipv4(&tuple->dst, ONCE(lookup->local_ip4));
		// Keeps the compiler from merging the branches' loads through a modified context
		// pointer, which the verifier rejects.
		barrier();
	} else {
#pragma unroll
		for (int i = 0; i < 4; i++) {
			tuple->src.words[i] = ONCE(lookup->remote_ip6[i]);
			tuple->dst.words[i] = ONCE(lookup->local_ip6[i]);
		}
	}
	tuple->src_port = lookup->remote_port;
	tuple->dst_port = bpf_htons(lookup->local_port);
	tuple->protocol = lookup->protocol;
}

INLINE enum sk_action steer(struct bpf_sk_lookup *lookup)
{
	struct tuple tuple = {};
	read_lookup(lookup, &tuple);
	struct frontend *frontend = find_frontend(&tuple);
	if (!frontend)
		return SK_PASS;
	if (tuple.src_port == UNSTEERED_PORT)
		return is_allowed(frontend->id, &tuple) ? SK_PASS : SK_DROP;

	struct flow_key key = {tuple.src, tuple.src_port, frontend->id};
	struct found found;
	bool has_flow = !is_flowless(frontend) && find_flow(&key, place_of(&key), &found);
	if (!has_flow)
		bpf_tail_call_static(lookup, &next_steer, 0); // see resize.h
	else if (found.flow->path == PATH_DIRECT)
		return SK_PASS;

	// relays holds lbd's socket, which is missing while lbd is stopped. The kernel then does its normal lookup, which may find a local backend. So a
	// connection is dropped if the allow list denies it, or if it is selected for the L7 tier and the frontend does not pass such connections through.
	__u32 id = frontend->id;
	struct bpf_sock *relay = bpf_map_lookup_elem(&relays, &id);
	if (!relay) {
		bool needs_lbd = !frontend->passthrough && is_selected(id, &tuple);
		return needs_lbd || !is_allowed(id, &tuple) ? SK_DROP : SK_PASS;
	}
	bpf_sk_assign(lookup, relay, 0);
	bpf_sk_release(relay);
	return SK_PASS;
}
