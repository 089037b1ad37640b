// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Protocol headers and the Internet checksum.
#pragma once

#include "base.h"

enum ether_type {
	ETHER_IPV4 = 0x0800,
	ETHER_VLAN = 0x8100,
	ETHER_IPV6 = 0x86dd,
	ETHER_QINQ = 0x88a8,
};

enum ip_protocol {
	IP_HOP_BY_HOP = 0,
	IP_ICMP = 1,
	IP_IPV4 = 4,
	IP_TCP = 6,
	IP_UDP = 17,
	IP_IPV6 = 41,
	IP_FRAGMENT = 44,
	IP_ICMPV6 = 58,
	IP_DESTINATION_OPTIONS = 60,
};

enum address_family {
	FAMILY_IPV4 = 2,
	FAMILY_IPV6 = 10,
};

// The packet size that every IPv4 host must accept, and that every IPv6 link must carry.
enum least_mtu {
	IPV4_LEAST_MTU = 576,
	IPV6_LEAST_MTU = 1280,
};

struct ethernet {
	__u8 dst[6], src[6];
	__be16 type;
};

struct vlan {
	__be16 id;
	__be16 type;
};

struct ipv4 {
	__u8 version_length;
	__u8 tos;
	__be16 length;
	__be16 id;
	__be16 fragment;
	__u8 ttl;
	__u8 protocol;
	__sum16 checksum;
	__be32 src, dst;
};

enum ipv4_fragment {
	IPV4_DONT_FRAGMENT = 0x4000,
	IPV4_MORE_FRAGMENTS = 0x2000,
	IPV4_OFFSET = 0x1fff,
};

struct ipv6 {
	__u8 version_class;
	__u8 label[3];
	__be16 payload_length;
	__u8 next;
	__u8 hop_limit;
	union addr src, dst;
};

// The first eight bytes of any extension header.
struct ipv6_extension {
	__u8 next;
	__u8 length;	 // in units of eight bytes, after the first
	__be16 fragment; // in a fragment header
	__be32 id;	 // in a fragment header
};

enum ipv6_fragment {
	IPV6_MORE_FRAGMENTS = 0x0001,
	IPV6_OFFSET = 0xfff8,
};

struct ports {
	__be16 src, dst;
};

struct tcp {
	struct ports ports;
	__be32 seq, ack;
	__u8 length; // the header's length in 32-bit words, in the upper four bits
	__u8 flags;
	__be16 window;
	__sum16 checksum;
	__be16 urgent;
};

enum tcp_flag {
	TCP_FIN = 0x01,
	TCP_SYN = 0x02,
	TCP_RST = 0x04,
	TCP_ACK = 0x10,
};

enum tcp_option {
	TCP_OPTION_END = 0,
	TCP_OPTION_NOP = 1,
	TCP_OPTION_MSS = 2,
	TCP_OPTION_WINDOW_SCALE = 3,
	TCP_OPTION_SACK_PERMITTED = 4,
};

struct udp {
	struct ports ports;
	__be16 length;
	__sum16 checksum;
};

struct icmp {
	__u8 type, code;
	__sum16 checksum;
	__be32 mtu; // in "too big"
};

enum icmp_type {
	ICMP_UNREACHABLE = 3,
	ICMP_TIME_EXCEEDED = 11,
	ICMP_PARAMETER_PROBLEM = 12,

	ICMPV6_UNREACHABLE = 1,
	ICMPV6_TOO_BIG = 2,
	ICMPV6_PARAMETER_PROBLEM = 4,
};

enum icmp_code {
	ICMP_HOST_UNREACHABLE = 1,
	ICMP_PORT_UNREACHABLE = 3,
	ICMP_FRAGMENTATION_NEEDED = 4,

	ICMPV6_HOST_UNREACHABLE = 3,
	ICMPV6_PORT_UNREACHABLE = 4,
};

INLINE bool is_too_big(const struct icmp *icmp, bool ipv6)
{
	if (ipv6)
		return icmp->type == ICMPV6_TOO_BIG;
	return icmp->type == ICMP_UNREACHABLE && icmp->code == ICMP_FRAGMENTATION_NEEDED;
}

INLINE bool is_unreachable(const struct icmp *icmp, bool ipv6)
{
	return icmp->type == (ipv6 ? ICMPV6_UNREACHABLE : ICMP_UNREACHABLE) &&
	       !is_too_big(icmp, ipv6);
}

INLINE __u32 checksum_offset(__u8 protocol)
{
	return protocol == IP_TCP ? offsetof(struct tcp, checksum) : offsetof(struct udp, checksum);
}

// fold reduces a one's complement sum of fewer than 32,768 words of 32 bits to 16 bits.
INLINE __u16 fold(__u64 sum)
{
	sum = (sum & 0xffff) + (sum >> 16);
	sum = (sum & 0xffff) + (sum >> 16);
	return (sum & 0xffff) + (sum >> 16);
}

INLINE __u32 sum_bytes(void *bytes, __u32 size)
{
	return bpf_csum_diff(NULL, 0, bytes, size, 0);
}

// sum_addrs adds up both addresses. It works for IPv4 too, since the ::ffff: prefix of a mapped address adds nothing to a one's complement sum.
INLINE __u64 sum_addrs(const union addr *a, const union addr *b)
{
	return (__u64)a->words[0] + a->words[1] + a->words[2] + a->words[3] + b->words[0] +
	       b->words[1] + b->words[2] + b->words[3];
}

// sum_change returns the one's complement difference between the sums new and old, each of at most eight words of
// 32 bits. It adds a multiple of 0xffff, which counts as zero, so that the result is positive without any folding.
INLINE __u64 sum_change(__u64 old, __u64 new)
{
	return (0xffffull << 20) + new - old;
}

// adjust updates a checksum incrementally, given the change in the data's sum (RFC 1624).
INLINE __sum16 adjust(__sum16 checksum, __u64 change)
{
	return ~fold((__u16)~checksum + change);
}

// adjust_transport is adjust for TCP and UDP. To UDP, a zero checksum means that there is none.
INLINE __sum16 adjust_transport(__sum16 checksum, __u64 change, __u8 protocol)
{
	if (protocol == IP_TCP)
		return adjust(checksum, change);
	return checksum ? adjust(checksum, change) ?: 0xffff : 0;
}
