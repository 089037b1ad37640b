// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The maps and their records. They are pinned and outlive the program, so a change to their size
// or meaning, the hash functions included, needs a new layout version in pkg/maps.
#pragma once

#include "base.h"

enum limit {
	MAX_FRONTENDS = 4096, // includes removed frontends that still have flows
	MAX_SPAN = 255,
	MAX_TARGETS = 16384, // id 0 means none
	MAX_MEMBERS = 1024,
	MAX_SOURCES = 8,
	MAX_FLOATING = MAX_FRONTENDS * MAX_SOURCES,
	MAX_DIVERT_SOURCES = 1024,
	MAX_ALLOWED_PREFIXES = 1024,
	MAX_LINKS = 32,
	MAX_HOPS = 65536, // id 0 means none
	MAX_ROUTES = 131072,
	MAX_DROP_REASONS = 32,
	MAX_DATAGRAMS = 16384, // fragmented datagrams that are tracked at once
	MAX_STRAYS = 16384,
	MAGLEV_SIZE = 65537,
	BUCKET_SLOTS = 64, // a page of flows, and a cache line of their tags
	LINE_CELLS = 16,   // a cache line of port cells
	LANES = 1 << 18,
};

// The table sizes derived from maxFlows, and the secret key for hashes that clients must not predict.
struct geometry {
	__u64 secret;
	__u32 max_flows;
	__u32 max_half_open;
	__u32 buckets;
	__u32 cell_lines; // a power of two
};

volatile const struct geometry geometry;

// Time is counted in ticks of 10 ms. The count wraps, so only differences mean anything.
enum ticks {
	TICKS_PER_SECOND = 100,
	// How long a packet without a flow waits for a peer's copy of that flow. If no copy comes, the packet's sender must get a
	// reset within 2 s. The wait uses most of that time, because peers may need that long to reconnect after a network partition.
	COPY_WAIT = TICKS_PER_SECOND * 7 / 4,
	// How long a flow is kept after one FIN, unless both endpoints show that they are alive.
	HALF_CLOSE_TIMEOUT = 120 * TICKS_PER_SECOND,
};

// How a frontend picks the target of a new flow.
enum balance : __u8 {
	BALANCE_MAGLEV, // by a hash of the client's address and port
	BALANCE_LEAST_CONN,
	BALANCE_SOURCE, // by a hash of the client's address alone
	BALANCE_LEAST_LOAD,
};

// A frontend is one listen address. The array is an open-addressed hash table: a frontend's id
// is its index, which is at or soon after its home, the index that its address hashes to. A BPF
// hash map would take a third of a packet's time.
struct frontend {
	union addr addr;
	__be16 port;
	__u8 protocol;	  // 0 in an unused record
	bool passthrough; // selected connections go to the targets while there is no relay socket
	__u16 id;
	enum balance balance;
	bool stateless; // hashing alone can forward: the balance is a hash, and there is no NAT
	__u32 source_count;
	bool connection_log;
	union addr sources[MAX_SOURCES];
};

// For each home index, the number of frontend records that a lookup must probe. Most counts are zero,
// and the array fits in the CPU cache, so a packet that matches no frontend reads nothing else.
struct spans {
	__u8 of_home[MAX_FRONTENDS];
};

// The targets of one frontend that take new flows, by target id. maglev is the Maglev lookup table, and members lists each target once, for least-conn and least-load.
struct choices {
	__u16 maglev[MAGLEV_SIZE];
	__u16 members[MAX_MEMBERS];
	__u16 member_count;
};

enum flow_path : __u8 {
	PATH_NAT,
	PATH_DSR,
	PATH_DIRECT, // to a backend on this node that listens on the wildcard address
	PATH_RELAY,  // to lbd's own socket
	PATH_IPIP,
};

// A target is one backend behind one frontend.
struct target {
	union addr backend, listen;
	union addr source; // the source address for IPIP, and for NAT if the frontend has no sources
	__be16 backend_port, listen_port;
	__u16 frontend;
	__u16 hop;
	__u32 idle_ticks;
	__u8 protocol; // 0 in an unused record
	enum flow_path path;
	bool connection_log;
};

// A target's load, which least-conn compares. It is separate from struct target because it is written constantly.
struct load {
	__u32 flows;   // half-open and open; the data path writes it
	__u32 copies;  // how many of those flows are copies from peers
	__u32 relayed; // proxied connections; lbd writes this and weight
	__u32 weight;
} __attribute__((aligned(8))); // matches the array's stride, since lbd mmaps it

struct traffic {
	__u64 packets, bytes;
	__u64 opened;
	__u64 replies; // packets with payload from the backend
};

// The failures that the data path has seen for a target.
struct health {
	__u64 refused;	       // SYNs and datagrams
	__u64 unanswered;      // SYNs retransmitted while the target answered no SYN
	__u64 ports_exhausted; // new flows that found no NAT port
	// These are ticks.
	__u32 answered_at;    // when the target last answered a SYN
	__u32 avoided_until;  // until then, new flows prefer other targets
	__u32 refusing_until; // until then, open UDP flows also move away
	__u32 evicting_until; // set when one of its one-shot flows is evicted
};

// A flow's state is one word, changed only by compare-and-swap. It holds a phase, flags, and a generation. A slot is
// one entry of the flow table, and the generation is a counter that distinguishes successive flows in the same slot.
enum flow_state {
	PHASE_FREE,
	PHASE_BUSY, // one CPU is filling or emptying the slot
	PHASE_HALF_OPEN,
	PHASE_OPEN,
	// In the phases below a flow has ended: it does not count as a connection, and its slot can be
	// reclaimed. A flow is finishing if its replies bypass this node, and its client has sent FIN or
	// has stopped answering keep-alives. In the second case, a packet from the client reopens it.
	PHASE_FINISHING,
	PHASE_CLOSED,
	PHASE_ABORTED, // by lbd; its packets are answered with resets
	PHASE_MASK = 7,

	FLOW_ANSWERED = 1 << 3, // the backend has sent SYN-ACK
	FLOW_CLIENT_FIN = 1 << 4,
	FLOW_BACKEND_FIN = 1 << 5,
	// A one-shot flow is a UDP flow whose only request has been answered, such as a DNS query. Its port and slot can be
	// reclaimed when needed. It is marked by both FIN flags, which an open TCP flow never has, because the second FIN closes it.
	FLOW_ONE_SHOT = FLOW_CLIENT_FIN | FLOW_BACKEND_FIN,
	// The stored sequence numbers may be stale, for example after a SYN on an open flow. The client's next packet overwrites them.
	FLOW_RESYNC = 1 << 6,
	FLOW_COPY = 1 << 7, // a peer owns the flow, until one of its packets arrives here

	FLOW_GENERATION = 1 << 8,
};

enum syn_flag : __u8 {
	SYN_KNOWN = 1 << 0, // the SYN's options were saved, so the SYN can be rebuilt
	SYN_WINDOW_SCALE = 1 << 1,
	SYN_SACK = 1 << 2,
};

// The options of a client's SYN that both ends must agree on.
struct syn_options {
	__be16 mss; // 0 if the SYN had no MSS option
	__u8 window_scale;
	__u8 flags;
};

struct flow {
	union addr client; // the key is client, client_port and frontend
	union addr source; // with source_port, the address that the backend sees under NAT
	__u32 state;
	__be16 client_port;
	__u16 frontend;
	__u16 target;
	__be16 source_port;
	__u32 seen;	   // the tick of the last packet
	__u32 client_next; // the sequence number that the backend expects; for UDP, the next IPv4 id
	union {
		__u32 client_ack;	// the sequence number that the client expects
		struct syn_options syn; // under NAT, until the backend answers
		__u32 follow_ups; // one-shot UDP: requests in a row that came soon after a reply
	};
	__u16 route_epoch; // the route epoch at which client_hop was looked up
	union {
		__u8 tries;    // TCP: how many backends have been sent its SYN
		__u8 requests; // UDP: the datagrams before the first reply; 0 in a longer session
	};
	union {
		bool awaits_client; // TCP: the client has yet to answer the backend or a keep-alive
		bool refused;	    // UDP: the backend's latest answer was an ICMP error
	};
	__u16 client_hop;
	enum flow_path path;
	__u8 link; // the interface on which the first packet arrived
};

_Static_assert(sizeof(struct flow) == 64, "a flow is one cache line");

enum totals_flag {
	TOTALS_IN_USE = 1 << 0,
	TOTALS_PARTIAL = 1 << 1, // counting began after the flow did
};

// What the connection log needs of a flow besides struct flow.
struct totals {
	__u64 received, sent;	    // payload bytes from the client, and to it
	__u32 received_to, sent_to; // TCP: the sequence numbers up to which they are counted
	__u32 began;		    // a tick
	__u32 tag;		    // the flow's generation, and the flags
};

// How a connection ended. pkg/maps has the names that the log shows.
enum ending : __u8 {
	ENDING_CLOSED,
	ENDING_CLIENT_RESET,
	ENDING_BACKEND_RESET,
	ENDING_REFUSED,
	ENDING_HANDSHAKE_TIMEOUT,
	ENDING_IDLE_TIMEOUT,
	ENDING_EVICTED,
	ENDING_REPLACED, // by a new flow of the same client or the same NAT port
	ENDING_ABORTED,
};

// One ended connection, in the ring buffer named endings. partial means that counting began after the flow did.
struct ended_flow {
	union addr client, listen, source, backend;
	__be16 client_port, listen_port, source_port, backend_port;
	__u64 received, sent;
	__u32 began, ended; // ticks
	__u8 protocol;
	enum flow_path path;
	enum ending ending;
	bool partial;
};

// The indexes of lost_endings.
enum lost {
	LOST_IN_ALL,
	LOST_REPORTED, // how many of the lost endings lbd has already logged a warning about
	LOST_COUNTERS,
};

// A bucket is a group of 64 slots of the flow table. Each slot has a tag, which is one byte of its flow's hash, or 0 if the slot is free.
union tags {
	__u8 bytes[BUCKET_SLOTS];
	__u64 words[BUCKET_SLOTS / 8];
};

// A mark is a slot's dirty flag. It is set when the flow changes state, and cleared when lbd sends the flow to the peers.
struct marks {
	__u8 of_slot[BUCKET_SLOTS];
} __attribute__((aligned(8)));

enum carrier : __u32 {
	CARRIER_HEARD = 1u << 31, // refreshed by the carrier since lbd's last sweep of copies
};

// A copy is a flow received from a peer. Its carrier is its owner: the node that sees the flow's packets.
// For each slot that holds a copy, this has the id of the carrier's flow table, and the flag CARRIER_HEARD.
struct carriers {
	__u32 of_slot[BUCKET_SLOTS];
};

// A ticket is an entry in an eviction queue. It is stale once its slot holds a later flow.
struct ticket {
	__u32 slot;
	__u32 state;
};

struct occupancy {
	__u64 head, tail; // of the queue of half-open flows
	__u32 flows;	  // half-open and open
	__u32 half_open;  // shares a 64-bit word with flows, so one atomic add updates both
};

struct one_shot_queue {
	__u64 head, tail;
};

// A lane is the NAT port allocator of one source address towards one backend.
struct lane {
	__u32 head; // the next position to try
	__u32 tail; // where to look for the oldest half-open flow
	__u32 half_open;
	__u32 spent_at; // the tick at which a search of all ports last failed
};

// Cells index NAT ports back to their flows; see cells.h.
struct cell_line {
	__u32 cells[LINE_CELLS];
};

struct nat_ports {
	__be16 ports[1 << 16];
	__u32 count;
};

// A hop is a next hop: the interface and the neighbour that a packet is sent to.
struct hop {
	union addr neighbour; // zero: the kernel routes the packet
	__u8 macs[12];	      // destination and source, if resolved
	__u32 ifindex;
	__u32 xdp_ifindex; // the physical device under ifindex, or 0 if XDP cannot send there
	__u32 mtu;
	__u16 vlan;
	bool resolved;
	bool redirect;	   // XDP can redirect frames from other devices to this one
	bool replies_only; // in a link's hop: lbd is attached only for the replies of the backends behind it
};

// The addresses of an outer IP header: this node's and a backend's.
struct tunnel {
	union addr entry, exit;
};

// A tunnel's path MTU as reported by a router, and the tick at which it expires.
struct path_mtu {
	__u32 mtu;
	__u32 until;
};

enum prefix_kind : __u32 {
	PREFIX_IPV4,
	PREFIX_IPV6,
	PREFIX_LISTEN, // in the routes map: maps a listen address on a VLAN to that VLAN's hop
};

// The key of an LPM trie.
struct prefix {
	__u32 bits; // counted from the start of kind
	enum prefix_kind kind;
	union addr addr;
};

INLINE struct prefix whole_address(const union addr *addr)
{
	return (struct prefix){8 * (sizeof(__u32) + sizeof(*addr)),
			       addr_is_ipv4(addr) ? PREFIX_IPV4 : PREFIX_IPV6, *addr};
}

// A link is an interface that the data path is attached to.
struct link {
	__u8 mac[6];
	__u16 hop; // for replies to clients that have no route
};

struct node {
	struct link links[MAX_LINKS];
	__u32 link_count;
	__u32 route_epoch; // changes whenever the routes do; its low 16 bits are never zero
};

// The zero value of each setting is the safe one.
struct settings {
	// These are ticks.
	__u32 copying_until; // a peer's initial sync is still arriving
	// The lbd releases that used version 1 of this layout sent no keep-alives to half-closed flows. After an
	// upgrade from such a release, those flows are kept until this tick, so that lbd has time to send keep-alives.
	__u32 half_closed_kept_until;
	bool alone;    // no peer sends copies
	bool no_vlans; // no NIC can have stripped a tag from a frame before XDP sees it
	bool connection_log; // some target has the connection log
};

// A stray is a packet that has no flow, and waits for a peer's copy of that flow.
struct stray {
	__u32 since; // a tick
	__u32 ack;   // from the latest such packet; a reset uses it as its sequence number
};

// The key of a fragmented datagram.
struct datagram_key {
	union addr src, dst;
	__u32 id;
	__u32 protocol; // 0 for IPv6, whose fragments need not name it
};

// The ports of a fragmented datagram, which only its first fragment carries. until is when this record expires.
struct datagram {
	__u32 until; // a tick
	__be16 src_port, dst_port;
	__u32 protocol; // 0 until the first fragment has come
	bool overtaken; // later fragments arrived before the first; see reorder.h
};

// An answer is a reset or an ICMP error that lbd sends itself. Each kind has its own rate
// limit, so that none can starve another.
enum answer_kind {
	ANSWER_RESET,
	ANSWER_UNREACHABLE,
	ANSWER_TOO_BIG,
	ANSWER_KINDS,
};

struct clock {
	__u32 now;
	__u32 narrowed_until; // when the last entry of path_mtus expires
};

struct sweeper {
	struct bpf_timer timer;
	__u32 next_bucket;
};

// The reasons for dropping a packet. pkg/maps takes the metric labels from these names.
enum drop {
	DROP_MALFORMED,
	DROP_FRAGMENT,
	DROP_NO_FLOW,
	DROP_NO_BACKEND,
	DROP_REFUSED, // as DROP_NO_BACKEND, for a SYN
	DROP_ABORTED,
	DROP_TABLE_FULL,
	DROP_NO_NAT_PORT,
	DROP_NO_ROUTE,
	DROP_TOO_BIG,
	DROP_KERNEL_ERROR,
	DROP_NOT_ALLOWED,
	DROP_REASONS,
};

#define MAP(kind, key_type, value_type, entries, flags)                                            \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_##kind);                                                 \
		__type(key, key_type);                                                             \
		__type(value, value_type);                                                         \
		__uint(max_entries, entries);                                                      \
		__uint(map_flags, flags);                                                          \
	}

#define RING_BUFFER(bytes)                                                                         \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_RINGBUF);                                                \
		__uint(max_entries, bytes);                                                        \
	}

#define BY_GEOMETRY 1 // pkg/maps sets the size

// lbd writes these.
MAP(ARRAY, __u32, struct frontend, MAX_FRONTENDS, 0) frontends SEC(".maps");
MAP(ARRAY, __u32, struct spans, 1, 0) spans SEC(".maps");
MAP(ARRAY, __u32, struct target, MAX_TARGETS, 0) targets SEC(".maps");
MAP(ARRAY, __u32, struct hop, MAX_HOPS, 0) hops SEC(".maps");
MAP(LPM_TRIE, struct prefix, __u32, MAX_ROUTES, BPF_F_NO_PREALLOC) routes SEC(".maps");
MAP(ARRAY, __u32, struct node, 1, 0) node SEC(".maps");
MAP(ARRAY, __u32, struct settings, 1, 0) settings SEC(".maps");
MAP(ARRAY, __u32, struct nat_ports, 1, 0) nat_ports SEC(".maps");
// The set of NAT source addresses that can move between nodes. The value is unused.
MAP(HASH, union addr, __u8, MAX_FLOATING, BPF_F_NO_PREALLOC) floating SEC(".maps");
MAP(SOCKMAP, __u32, __u64, MAX_FRONTENDS, 0) relays SEC(".maps");

#define MAP_OF_MAPS(maps, kind, key_type, value_type, entries, flags)                              \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);                                          \
		__type(key, __u32);                                                                \
		__uint(max_entries, maps);                                                         \
		__array(                                                                           \
			values, struct {                                                           \
				__uint(type, BPF_MAP_TYPE_##kind);                                 \
				__uint(key_size, sizeof(key_type));                                \
				__uint(value_size, sizeof(value_type));                            \
				__uint(max_entries, entries);                                      \
				__uint(map_flags, flags);                                          \
			});                                                                        \
	}

// The Maglev tables. Each frontend has its own inner map, so that only frontends in use take memory.
MAP_OF_MAPS(MAX_FRONTENDS, ARRAY, __u32, struct choices, 1, 0) choice_tables SEC(".maps");

// The divert rules of each frontend that diverts or once did: the percentage of connections to divert, by source prefix.
MAP_OF_MAPS(MAX_FRONTENDS, LPM_TRIE, struct prefix, __u32, MAX_DIVERT_SOURCES, BPF_F_NO_PREALLOC)
selections SEC(".maps");

// The allowed client prefixes of each frontend that has an allow list. The value is unused.
MAP_OF_MAPS(MAX_FRONTENDS, LPM_TRIE, struct prefix, __u32, MAX_ALLOWED_PREFIXES, BPF_F_NO_PREALLOC)
allow_lists SEC(".maps");

// During a resize of the flow table, these hold the new table's programs.
MAP(PROG_ARRAY, __u32, __u32, 1, 0) next_xdp SEC(".maps");
MAP(PROG_ARRAY, __u32, __u32, 1, 0) next_tc SEC(".maps");
MAP(PROG_ARRAY, __u32, __u32, 1, 0) next_steer SEC(".maps");

// The data path writes these.
MAP(ARRAY, __u32, struct flow, BY_GEOMETRY, BPF_F_MMAPABLE) flows SEC(".maps");
MAP(ARRAY, __u32, union tags, BY_GEOMETRY, BPF_F_MMAPABLE) tags SEC(".maps");
MAP(ARRAY, __u32, struct marks, BY_GEOMETRY, BPF_F_MMAPABLE) marks SEC(".maps");
MAP(ARRAY, __u32, struct carriers, BY_GEOMETRY, BPF_F_MMAPABLE) carriers SEC(".maps");
MAP(ARRAY, __u32, struct cell_line, BY_GEOMETRY, BPF_F_MMAPABLE) cell_lines SEC(".maps");
MAP(ARRAY, __u32, struct ticket, BY_GEOMETRY, 0) tickets SEC(".maps");
MAP(ARRAY, __u32, struct ticket, BY_GEOMETRY, 0) one_shots SEC(".maps");
MAP(ARRAY, __u32, struct one_shot_queue, 1, 0) one_shot_queue SEC(".maps");
MAP(ARRAY, __u32, struct lane, LANES, 0) lanes SEC(".maps");
MAP(ARRAY, __u32, struct load, MAX_TARGETS, BPF_F_MMAPABLE) loads SEC(".maps");
MAP(ARRAY, __u32, struct health, MAX_TARGETS, BPF_F_MMAPABLE) health SEC(".maps");
MAP(ARRAY, __u32, struct occupancy, 1, 0) occupancy SEC(".maps");
MAP(ARRAY, __u32, struct clock, 1, 0) clock SEC(".maps");
MAP(ARRAY, __u32, struct sweeper, 1, 0) sweeper SEC(".maps");
MAP(LRU_HASH, struct tunnel, struct path_mtu, MAX_TARGETS, 0) path_mtus SEC(".maps");
MAP(PERCPU_ARRAY, __u32, struct traffic, MAX_TARGETS, 0) traffic SEC(".maps");
MAP(PERCPU_ARRAY, enum drop, __u64, MAX_DROP_REASONS, 0) drops SEC(".maps");
MAP(LRU_HASH, struct datagram_key, struct datagram, MAX_DATAGRAMS, 0) datagrams SEC(".maps");
MAP(LRU_HASH, struct tuple, struct stray, MAX_STRAYS, 0) strays SEC(".maps");
// How many resets and ICMP errors of each kind have been sent, counted as rate.h describes.
MAP(ARRAY, enum answer_kind, __u32, ANSWER_KINDS, 0) answers_spent SEC(".maps");
MAP(PERCPU_ARRAY, __u32, __u64, 1, 0) suppressed SEC(".maps"); // answers over the limit

// The connection log. The totals have an entry for each slot. They are an inner map, so that they take
// memory only while some frontend has the log.
MAP_OF_MAPS(1, ARRAY, __u32, struct totals, BY_GEOMETRY, BPF_F_INNER_MAP) flow_totals SEC(".maps");
RING_BUFFER(2 << 20) endings SEC(".maps");
MAP(ARRAY, enum lost, __u64, LOST_COUNTERS, 0) lost_endings SEC(".maps");

// The data path never reads the maps below. They hold what the next lbd process needs.
struct note {
	__u16 length;
	__u8 text[510];
};

MAP(ARRAY, __u32, struct geometry, 1, 0) pinned_geometry SEC(".maps");
MAP(HASH, __u32, struct note, MAX_TARGETS, BPF_F_NO_PREALLOC) notes SEC(".maps");
// The addresses that lbd added to the node, and to which interface.
MAP(HASH, union addr, __u32, MAX_TARGETS, BPF_F_NO_PREALLOC) addresses SEC(".maps");

// pkg/maps is generated from the object's BTF. These variables make the compiler put types in the BTF that no map uses.
const enum limit *const keep_limit;
const enum ticks *const keep_ticks;
const enum flow_state *const keep_flow_state;
const enum carrier *const keep_carrier;
const struct choices *const keep_choices;
const struct ended_flow *const keep_ended_flow;

INLINE __u32 now(void)
{
	return ONCE(single_value(clock)->now);
}

// ticks_since is signed, because another CPU may have stored a tick that is later than the clock value that this CPU read.
INLINE __s32 ticks_since(__u32 tick)
{
	return now() - tick;
}

// is_before reports whether a deadline, which was set at most span ticks ahead, is still
// to come. It returns false for a deadline that was never set or that passed long ago.
INLINE bool is_before(__u32 deadline, __u32 span)
{
	return deadline - now() - 1 < span;
}
