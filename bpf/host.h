// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Asking the node's own stack about its sockets.
#pragma once

#include "wire.h"

enum host_socket {
	SOCKET_NONE,
	SOCKET_LISTENER, // for UDP, any socket
	SOCKET_CONNECTION,
};

// A lookup from this port sees past lbd's own steering; no real packet comes from it.
#define UNSTEERED_PORT 0

// host_socket tells what would receive a packet with this tuple. context is the hook's.
OUTLINE enum host_socket host_socket(void *context, const struct tuple *tuple)
{
	struct bpf_sock_tuple key = {};
	__u32 size = sizeof(key.ipv6);

	if (addr_is_ipv4(&tuple->dst)) {
		key.ipv4 = (typeof(key.ipv4)){tuple->src.words[3], tuple->dst.words[3],
					      tuple->src_port, tuple->dst_port};
		size = sizeof(key.ipv4);
	} else {
		__builtin_memcpy(key.ipv6.saddr, tuple->src.words, sizeof(tuple->src));
		__builtin_memcpy(key.ipv6.daddr, tuple->dst.words, sizeof(tuple->dst));
		key.ipv6.sport = tuple->src_port;
		key.ipv6.dport = tuple->dst_port;
	}

	if (tuple->protocol == IP_UDP) {
		struct bpf_sock *socket =
			bpf_sk_lookup_udp(context, &key, size, BPF_F_CURRENT_NETNS, 0);
		if (!socket)
			return SOCKET_NONE;
		bpf_sk_release(socket);
		return SOCKET_LISTENER;
	}

	struct bpf_sock *socket = bpf_skc_lookup_tcp(context, &key, size, BPF_F_CURRENT_NETNS, 0);
	if (!socket)
		return SOCKET_NONE;
	bool listens = socket->state == BPF_TCP_LISTEN;
	bpf_sk_release(socket);
	return listens ? SOCKET_LISTENER : SOCKET_CONNECTION;
}
