// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Keeping NAT off the tuples of the host's own sockets. A socket lookup would take a third of a new
// flow's time, so for TCP it is made only for the ports that the host has been known to use.
#pragma once

#include "host.h"

// pkg/maps/hostports.go lists the ports of the sockets that are older than these programs. A later
// connection shows its port to the data path, in the SYN or SYN-ACK that the host receives.
// A port stays in the set for as long as the programs run, which costs only a lookup.
struct host_ports {
	bool has[1 << 16];
	bool listed; // until then, the host may be using any port
};

MAP(ARRAY, __u32, struct host_ports, 1, BPF_F_MMAPABLE) host_ports SEC(".maps");

// note_host_port records the port of a connection that is being opened to or from the host.
INLINE void note_host_port(const struct packet *packet)
{
	if (packet->tcp_flags & TCP_SYN)
		ONCE(single_value(host_ports)->has[packet->tuple.dst_port]) = true;
}

// host_uses reports whether a socket of the host would receive a packet with this tuple.
INLINE bool host_uses(void *context, const struct tuple *tuple)
{
	struct host_ports *ports = single_value(host_ports);
	if (tuple->protocol == IP_TCP && ONCE(ports->listed) && !ONCE(ports->has[tuple->dst_port]))
		return false;
	return host_socket(context, tuple) != SOCKET_NONE;
}
