package traffic

import (
	"slices"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/pkg/l4"
)

// explanation tells an operator what has failed and what to do about it.
type explanation struct{ cause, fix string }

// nodeCause is a kind of failure that concerns the whole node. Its counter grows only when clients' connections or
// packets fail.
type nodeCause struct {
	reason  admin.FailureReason
	counter func(*Reading) uint64
	explanation
}

func dropCause(reason admin.FailureReason, cause, fix string) nodeCause {
	return nodeCause{reason, func(r *Reading) uint64 { return r.L4.Drops[l4.DropReason(reason)] }, explanation{cause, fix}}
}

func resetCause(reason admin.FailureReason, cause, fix string) nodeCause {
	return nodeCause{reason, func(r *Reading) uint64 { return r.L4.Resets[l4.ResetReason(reason)] }, explanation{cause, fix}}
}

const moreNATPorts = "Give the service more source addresses, widen node.natPorts, or add backends."

// nodeCauses lists the node's counters of failures. It leaves out routine drops, and drops of clients that an allow list denies.
var nodeCauses = []nodeCause{
	dropCause(admin.TableFull, "the flow table is full, so new connections are refused",
		"Look in `lbd flows` for a client that leaks connections, lower idleTimeout, or raise node.maxFlows and run `lbd handover`."),
	dropCause(admin.NoNATPort, "the NAT ports have run out, so new connections are refused", moreNATPorts),
	dropCause(admin.SessionsFull, "there is no room or no local port for another proxied UDP session, so new clients are refused",
		"Lower the UDP service's idleTimeout, give it more listen addresses, or widen net.ipv4.ip_local_port_range."),
	dropCause(admin.QueueFull, "datagrams come faster than the proxy reads them, so some are lost",
		"Give lbd more CPU time, or forward them in the kernel. Without CAP_NET_ADMIN, raise net.core.rmem_max."),
	dropCause(admin.NoRoute, "there is no route or next hop towards a backend or a client",
		"Add the route to the backend, or a default route for the clients."+admin.AskDoctor),
	dropCause(admin.KernelError, "the kernel would not rewrite or send packets",
		"Look in `dmesg`, and try node.hook: tc."+admin.AskDoctor),
	resetCause(admin.NoBackend, "no backend takes new connections, so they are refused",
		"Read each backend's reason in `lbd status`."+admin.AskDoctor),
	resetCause(admin.NoDescriptor, "lbd is out of file descriptors, so new proxied connections are refused",
		"Raise LimitNOFILE, or ulimit -n."),
	resetCause(admin.BadProxyHeader, "clients in acceptProxy begin with no valid PROXY header, so they are reset",
		"Make the proxy in front send one, for its health checks too, or list only that proxy in acceptProxy."),
	resetCause(admin.BadClientHello, "clients of a service with sni send a ClientHello that is malformed, cut short or over 64 KiB, so they are reset",
		"If they are scanners, shut them out with allow."),
	resetCause(admin.PrefaceTimeout, "clients send no whole PROXY header or ClientHello within 5s, so they are reset",
		"Make each client in acceptProxy send a header. A protocol in which the server speaks first needs a service without sni."),
	resetCause(admin.PrefaceMemory, "too many clients have yet to send their PROXY header or ClientHello, so those that have waited longest are reset",
		"If one client floods the service, set allow to a list that excludes it."),
	resetCause(admin.NoSNIRoute, "clients ask for a server name that no sni route matches, or for none, so they are refused",
		"Add the name to sni, or give the service a pool for such clients. On a Gateway, attach a TLSRoute with a valid backend. A client that connects to an IP address sends no name."),
	resetCause(admin.BadTLSHandshake, "clients of a Gateway's TLS listener fail their handshake, or take over 10s for it, so they are reset",
		"Check that they trust the listener's certificate, and support TLS 1.2 or later."),
	resetCause(admin.BadBackendTLS, "TLS handshakes with the backends of a terminated TLSRoute fail, so its clients are reset unless another backend works",
		"Check that the pods speak TLS on that port, and that their certificates fit the BackendTLSPolicy's CAs and names."),
	{admin.AnswersSuppressed, func(r *Reading) uint64 { return r.L4.SuppressedAnswers }, explanation{
		"resets and ICMP errors are over their rate limit, so some clients that lbd turns away are not told",
		"See which of the drops in `lbd status --json` rises, and fix its cause. If one client floods the service, set allow to a list that excludes it.",
	}},
	{admin.ClientMemory, func(r *Reading) uint64 { return r.L7.Memory.Shed }, explanation{
		"the L7 tier's memory for clients is used up, so the connections that hold the most are closed",
		"The log names such clients. If they are legitimate, raise node.clientMemoryBytes. If not, shut them out with allow, or lower l7.limits.headerBytes and l7.limits.streams.",
	}},
	{admin.BodyFiles, func(r *Reading) uint64 { return r.L7.Memory.FileFailures }, explanation{
		"request bodies cannot be kept in temporary files, so large uploads get 503 or 507",
		"The log has the cause. Free space on the disk of node.stateDir, raise node.bodyFileBytes, or turn the route's request buffering off.",
	}},
}

// isClientFault reports whether a failure comes from what a client sent, such as a malformed ClientHello. Anybody who
// can reach the port can cause such a failure, and other clients are not affected.
func isClientFault(reason admin.FailureReason) bool {
	return reason == admin.NoSNIRoute || reason == admin.BadClientHello || reason == admin.PrefaceTimeout || reason == admin.BadTLSHandshake
}

// backendCause is a kind of failure that is counted for each backend of a service. Its counter grows only when
// connections or datagrams to that backend fail.
type backendCause struct {
	reason  admin.FailureReason
	counter func(*l4.BackendStats) uint64
	explain func(Service) explanation
}

// canRedispatch reports whether lbd tries another backend after a failure of this kind, without the client noticing.
func (s Service) canRedispatch(reason admin.FailureReason) bool {
	if s.Protocol == l4.UDP && reason == admin.Refused {
		return s.Hook == l4.HookUserspace // The kernel keeps no datagram to send again.
	}
	return !s.RepliesBypass()
}

var backendCauses = []backendCause{
	{admin.Refused, func(b *l4.BackendStats) uint64 { return b.Refused }, explainRefused},
	{admin.Unanswered, func(b *l4.BackendStats) uint64 { return b.Unanswered }, explainUnanswered},
	{admin.PortsExhausted, func(b *l4.BackendStats) uint64 { return b.PortsExhausted }, explainPortsExhausted},
}

func explainRefused(s Service) explanation {
	refused := "connections"
	if s.Protocol == l4.UDP {
		refused = "datagrams"
	}
	fix := "Check that the server runs and listens on the backend's port, and that no firewall rejects lbd."
	if s.Health.Port != 0 {
		fix += " Probes of another port (health.port) cannot tell."
	}
	return explanation{refused + " are refused", fix}
}

func explainUnanswered(s Service) explanation {
	fix := "Check that the backend's firewall admits the service's source address on that port, that its replies can reach this node, and that its listen queue is not full."
	if s.RepliesBypass() {
		fix = "Check that the backend holds the listen address, that its firewall admits the clients, and that it has a route to them." + admin.AskDoctor
	}
	return explanation{"SYNs go unanswered", fix}
}

func explainPortsExhausted(s Service) explanation {
	if s.Hook == l4.HookUserspace {
		return explanation{"all of this node's local ports are in use", "Widen net.ipv4.ip_local_port_range, lower idleTimeout, or add backends."}
	}
	return explanation{"all NAT ports are in use", moreNATPorts}
}

// explain returns the cause and the fix of a failure.
func explain(key failureKey, s Service) explanation {
	if key.service == "" {
		return nodeCauses[slices.IndexFunc(nodeCauses, func(c nodeCause) bool { return c.reason == key.reason })].explanation
	}
	return backendCauses[slices.IndexFunc(backendCauses, func(c backendCause) bool { return c.reason == key.reason })].explain(s)
}
