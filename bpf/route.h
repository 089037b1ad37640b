// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Links (the interfaces that lbd is attached to) and next hops, from lbd's copy of the kernel's routes and neighbours.
// bpf_fib_lookup would need IP forwarding turned on, and takes longer than all the other work on a packet.
#pragma once

#include "layout.h"

#define NO_LINK MAX_LINKS

// mac_word returns a MAC address as a number, for comparisons. It reads two more bytes, and shifts them out.
INLINE __u64 mac_word(const __u8 *mac)
{
	return *(const __u64 *)mac << 16;
}

GLOBAL __u32 search_links(__u64 mac)
{
	struct node *self = single_value(node);
	for (__u32 i = 1; i < MAX_LINKS && i < self->link_count; i++)
		if (mac_word(self->links[i].mac) == mac)
			return i;
	return NO_LINK;
}

// find_link returns the link that has a frame's destination MAC, or NO_LINK. The check is needed because
// a switch floods frames meant for other hosts, and under DSR such frames have our listen addresses.
INLINE __u32 find_link(__u64 mac)
{
	struct node *self = single_value(node);
	return self->link_count && mac_word(self->links[0].mac) == mac ? 0 : search_links(mac);
}

INLINE struct hop *hop_of_link(__u32 link)
{
	return element(hops, single_value(node)->links[link % MAX_LINKS].hop);
}

INLINE bool link_has_xdp(__u32 link)
{
	struct hop *hop = hop_of_link(link);
	return hop && hop->xdp_ifindex;
}

INLINE bool is_replies_only(__u32 link)
{
	struct hop *hop = hop_of_link(link);
	return hop && hop->replies_only;
}

// look_up_client returns the hop towards a flow's client. Without a route it uses the link on which
// the flow arrived. All VLANs of a NIC share one link, so the listen address then selects the VLAN.
GLOBAL __u32 look_up_client(const struct flow *flow)
{
	if (!flow)
		return 0;
	struct prefix key = whole_address(&flow->client);
	__u32 *id = bpf_map_lookup_elem(&routes, &key);
	if (id && *id)
		return *id;

	struct link *link = &single_value(node)->links[flow->link % MAX_LINKS];
	struct target *target = element(targets, flow->target);
	if (!target)
		return link->hop;
	key.kind = PREFIX_LISTEN;
	key.addr = target->listen;
	id = bpf_map_lookup_elem(&routes, &key);
	struct hop *vlan = id ? element(hops, *id) : NULL;
	return vlan && mac_word(vlan->macs + 6) == mac_word(link->mac) ? *id : link->hop;
}

// client_hop returns the hop for a flow's replies, and remembers it until the routes change.
INLINE __u32 client_hop(struct flow *flow)
{
	__u16 epoch = ONCE(single_value(node)->route_epoch);
	if (flow->route_epoch != epoch) {
		flow->client_hop = look_up_client(flow);
		flow->route_epoch = epoch;
	}
	return flow->client_hop;
}
