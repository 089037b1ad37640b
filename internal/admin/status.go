// Package admin is the socket through which commands talk to a running lbd:
// its server, its client, and the status report that passes between them.
package admin

import (
	"net/netip"
	"time"
)

// Status is a snapshot of a running lbd. `lbd status --json` prints it, so its JSON names are a contract:
// add new ones, but never rename one.
type Status struct {
	// Ready is what /readyz answers.
	Ready bool `json:"ready"`
	// NotReady gives the reason while Ready is false.
	NotReady string `json:"notReady,omitempty"`
	// Error says why the backends' states could not be applied to the data path. It is empty if the data path is up to date.
	Error string `json:"error,omitempty"`
	// Hook is "xdp", "tc" or "userspace"; "mixed" when the interfaces differ,
	// and "none" when there is nothing to attach to.
	Hook       string      `json:"hook"`
	Interfaces []Interface `json:"interfaces"`
	// Flows is how many of the flow table's MaxFlows entries are in use.
	Flows    int       `json:"flows"`
	MaxFlows int       `json:"maxFlows"`
	Services []Service `json:"services"`
	Pools    []Pool    `json:"pools"`
	// Drops counts the dropped packets and Resets the reset connections, both by reason.
	Drops  map[string]uint64 `json:"drops"`
	Resets map[string]uint64 `json:"resets"`
	// SuppressedAnswers counts the dropped packets whose senders got no TCP reset or ICMP error, because lbd limits the rate
	// at which it sends such answers.
	SuppressedAnswers uint64 `json:"suppressedAnswers"`
	// LostConnectionLogLines counts the connections that ended without their line in the connection log.
	LostConnectionLogLines uint64 `json:"lostConnectionLogLines"`
	// ClientMemoryBytes is the memory that the L7 tier holds for clients.
	ClientMemoryBytes int `json:"clientMemoryBytes"`
	// ShedClients counts the connections that the L7 tier closed because that memory had reached its limit.
	ShedClients uint64 `json:"shedClients"`
	// Failures holds the causes for which traffic fails now, followed by those that ended recently.
	Failures []Failure `json:"failures"`
	// Certificates holds the certificates in use. FailedRenewals holds the changed files that lbd could not use.
	Certificates   []Certificate   `json:"certificates,omitempty"`
	FailedRenewals []FailedRenewal `json:"failedRenewals,omitempty"`
	// FailedReload is nil unless the latest reload failed.
	FailedReload *FailedReload `json:"failedReload,omitempty"`
	// Predecessors holds the processes that have handed over and still run, the newest first.
	Predecessors []Predecessor `json:"oldProcesses,omitempty"`
	// Kubernetes is the state of the connection to the API. It is nil if the config has no kubernetes key.
	Kubernetes *Kubernetes `json:"kubernetes,omitempty"`
	// Ingress is nil when no service has l7.ingress.
	Ingress *Ingress `json:"ingress,omitempty"`
	// Cluster is nil when the config has neither kubernetes.gateways nor kubernetes.loadBalancers.
	Cluster *Cluster `json:"cluster,omitempty"`
	// Sync is nil when the config has no node.sync.
	Sync *Sync `json:"sync,omitempty"`
}

// Kubernetes is the state of lbd's own connection to the API.
type Kubernetes struct {
	Connected bool `json:"connected"`
	// Error says why lbd is not connected, or else what is wrong with endpoint discovery or a Lease.
	Error string `json:"error,omitempty"`
	// Addresses is nil unless the config has kubernetes.addresses.
	Addresses *Addresses `json:"addresses,omitempty"`
}

// Interface is an interface that the data path is attached to.
type Interface struct {
	Name string `json:"name"`
	Hook string `json:"hook"`
}

// Service is a service and its traffic.
type Service struct {
	Name string `json:"name"`
	// Source is [FromFile] or [FromCluster].
	Source   Source           `json:"source"`
	Origin   Origin           `json:"origin,omitzero"`
	Listen   []netip.AddrPort `json:"listen"`
	Protocol string           `json:"protocol"`
	Forward  string           `json:"forward"`
	Balance  string           `json:"balance"`
	// VIP says who puts the service's addresses on the node. With "local" lbd adds and announces them. With "external"
	// another program, such as keepalived, does. With "routed" lbd keeps them on lo for a routing daemon to announce.
	// With "elected" the holder of kubernetes.addresses adds and announces them.
	VIP string `json:"vip"`
	// VIPs says which of those addresses this node holds now. It is empty for "local".
	VIPs []VIP `json:"vips,omitempty"`
	// Pool is the service's default pool. It is empty if the service reaches its pools only through routes.
	Pool string `json:"pool"`
	// Backends holds the backends of Pool, followed by those of the routes' pools.
	Backends []ServiceBackend `json:"backends"`
	// SNI holds the pools of the service's SNI routes, whose backends are in Backends too.
	SNI []SNIPool `json:"sni,omitempty"`
	// L7 is nil when no new flow goes to the L7 tier.
	L7 *L7 `json:"l7,omitempty"`
}

// ServiceBackend is the traffic between one service and one backend.
type ServiceBackend struct {
	Pool    string         `json:"pool"`
	Name    string         `json:"name"`
	Address netip.AddrPort `json:"address"`
	Traffic
}

// Traffic holds the connection, packet and failure counts of a backend.
type Traffic struct {
	// Connections counts the open connections. Proxied is how many of them pass through the lbd process, and so end
	// when it does. The kernel forwards the rest.
	Connections int `json:"connections"`
	Proxied     int `json:"proxied"`
	// Copies is how many of Connections pass through another node, and are known here only from flow sync.
	Copies int `json:"copies"`
	// L7 is how many of Proxied the L7 tier handles. A client's connection counts for each backend that it has a request
	// open on, or that gets all of the connection's requests to a pool.
	L7 int `json:"l7"`
	// Share is Connections as a fraction of the pool's connections or, in a [ServiceBackend], of the service's connections to the pool.
	Share float64 `json:"share"`
	// Load is what balance: least-load evens out, and is zero under any other balance. It is the number of packets with payload
	// that this node's clients send in a second.
	Load float64 `json:"load,omitempty"`
	// Opened counts every connection given to the backend. Like Packets and Bytes,
	// it covers the L4 tier alone.
	Opened  uint64 `json:"opened"`
	Packets uint64 `json:"packets"`
	Bytes   uint64 `json:"bytes"`
	// Refused counts the SYNs and datagrams that the backend refused. The clients that Refused, Unanswered and
	// PortsExhausted count may still have been served by another backend.
	Refused uint64 `json:"refused"`
	// Unanswered counts the SYNs that clients retransmitted while the backend was answering no SYN.
	Unanswered uint64 `json:"unanswered"`
	// PortsExhausted counts the connections that found no free NAT port towards the backend.
	PortsExhausted uint64 `json:"portsExhausted"`
}

// Pool is a set of backends and their states.
type Pool struct {
	Name string `json:"name"`
	// Source is [FromFile], [FromIngress] or [FromCluster]. It is FromIngress for a pool that Ingresses and Gateways share.
	Source Source `json:"source"`
	Origin Origin `json:"origin,omitzero"`
	// Split holds the backendRefs of a TCPRoute, a UDPRoute or a TLSRoute that has weights.
	Split []Share `json:"split,omitempty"`
	// RetryBudget is nil for a pool that the L7 tier does not use.
	RetryBudget *RetryBudget `json:"retryBudget,omitempty"`
	// Skew is the highest number of connections per unit of weight among the ready backends, divided by the
	// mean. It is 1 for an even or idle pool.
	Skew float64 `json:"skew"`
	// LoadSkew is like Skew, for [Traffic.Load]. It is zero unless the pool gets L4 connections, and only from services with
	// balance: least-load. Such a pool is even if its load is, whatever Skew says.
	LoadSkew float64 `json:"loadSkew,omitempty"`
	// RequestSkew is like Skew, for the L7 tier's requests of the last 10 seconds.
	RequestSkew float64 `json:"requestSkew"`
	// WatchSkew is like Skew, for the Kubernetes watches that the L7 tier has open.
	WatchSkew float64 `json:"watchSkew"`
	// Leases is nil when the pool has no lease.selector.
	Leases *Leases `json:"leases,omitempty"`
	// FailOpen is true while no backend is ready, and lbd sends new work to some of them anyway.
	FailOpen bool `json:"failOpen"`
	// OnBackup is true while the pool's backup backends take new work.
	OnBackup bool `json:"onBackup,omitempty"`
	// Hosts holds the entries of the pool's list of backends that give a host name and not an IP address.
	Hosts []Host `json:"hosts,omitempty"`
	// Removed is true if the pool has left the config and is finishing its requests.
	Removed  bool      `json:"removed"`
	Retries  Retries   `json:"retries"`
	Backends []Backend `json:"backends"`
}

// Leases counts a pool's backends by the state of the Kubernetes Leases that they renew as a heartbeat. A Lease is fresh if
// it has been renewed in time, and stale otherwise.
type Leases struct {
	Fresh int `json:"fresh"`
	Stale int `json:"stale"`
}

// Backend is a member of a pool, with its traffic summed over the services.
type Backend struct {
	// Name is unique within the pool.
	Name string `json:"name"`
	// Alias is the name that the backend shares with others, such as the other addresses of its pod or host name. It may be empty.
	Alias   string         `json:"alias,omitempty"`
	Address netip.AddrPort `json:"address"`
	// State is "ready", "draining" or "down". Reason says why, in words.
	State  string    `json:"state"`
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
	// Startup is set while State is "draining" only because the backend has never been ready. It is "refused" if the backend
	// refused its latest probe, and otherwise "starting". The table of `lbd status` shows it in place of State.
	Startup string `json:"startup,omitempty"`
	// ResetAt is when drainTimeout or `lbd drain --timeout` will reset the backend's connections. It is zero unless that timer is
	// running.
	ResetAt time.Time `json:"resetAt,omitzero"`
	// Weight is the configured weight. EffectiveWeight is the weight that new connections are balanced by: it is lower
	// during slowStart, and 0 while the backend takes no new connections.
	Weight          uint32  `json:"weight"`
	EffectiveWeight float64 `json:"effectiveWeight"`
	// FailOpen is true while the backend takes new connections although it is not ready.
	FailOpen bool `json:"failOpen"`
	// Backup is true if the backend is configured as a backup.
	Backup bool `json:"backup,omitempty"`
	// Standby is true while a backup is ready, but takes no new work because a primary backend does.
	Standby bool `json:"standby,omitempty"`
	// Host is the host name that Address was resolved from, if any.
	Host string `json:"host,omitempty"`
	// Removed is true if the backend has left the config and is finishing its connections.
	Removed bool `json:"removed"`
	// Discovered is true if the backend comes from an EndpointSlice, and not from the config.
	Discovered bool `json:"discovered"`
	// Lease is "fresh" or "stale", or empty if the backend has no heartbeat Lease.
	Lease string `json:"lease,omitempty"`
	// DrainRequested is true while `lbd drain` or a drain Lease keeps the backend out of service.
	DrainRequested bool `json:"drainRequested"`
	// SourceBlocked is true while the backend fails the probes that are sent from one of the node's source addresses, but
	// not the probes from another address.
	SourceBlocked bool `json:"sourceBlocked,omitempty"`
	// Watches is how many of Requests are Kubernetes watches.
	Watches int `json:"watches"`
	// Requests counts the L7 requests that are open on the backend, and RecentRequests those that it answered in the last 10 seconds.
	Requests       int    `json:"requests"`
	RecentRequests uint64 `json:"recentRequests"`
	Traffic

	// failing holds the causes for which the backend's traffic fails. It is set only while a service's table is
	// rendered.
	failing string
}

// Pool returns the pool with the given name, and whether there is one.
func (s Status) Pool(name string) (Pool, bool) {
	for _, p := range s.Pools {
		if p.Name == name {
			return p, true
		}
	}
	return Pool{}, false
}

// Backend returns the backend with the given name, and whether there is one.
func (p Pool) Backend(name string) (Backend, bool) {
	for _, b := range p.Backends {
		if b.Name == name {
			return b, true
		}
	}
	return Backend{}, false
}
