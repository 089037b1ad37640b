package l4

import (
	"context"
	"net/netip"
	"os"
	"syscall"

	"github.com/lbd/lbd/internal/leastload"
	"github.com/lbd/lbd/pkg/l4/internal/relay"
	"github.com/lbd/lbd/pkg/maps"
)

// forwarder is the part of a [Balancer] that depends on the hook. [kernelForwarder] drives the
// BPF data path, and [userspaceForwarder] leaves every connection to the proxy.
//
// The caller holds Balancer.mu, except for the methods of [proxySupport] and [flowReader], and run.
type forwarder interface {
	proxySupport
	flowReader

	// check returns an error for frontends that cannot work on this host. added is the part of next that is new.
	check(n *network, next, added []*frontend) error
	// attach attaches to the interfaces that next needs. It returns an undo function even when it fails.
	attach(n *network, next, added []*frontend) (undo func() error, _ error)
	// detachUnwanted detaches the data path from the interfaces that only an earlier process used.
	detachUnwanted() error
	// program puts the frontends in force, with the next hops of n.
	program(n *network, frontends []*frontend) error
	// resetFlows ends the forwarded flows of the given backends, and of removed ones.
	resetFlows(backends resetReasons) error
	// resetEntries resets the given flows of one backend for a rebalance, and returns how many of them were open.
	resetEntries(key maps.TargetKey, entries []maps.EntryID) (int, error)

	// recordAddress notes for later processes that lbd put addr on a link. Link 0 deletes the note.
	recordAddress(addr netip.Addr, link int) error
	// collect frees the removed backends that have no flow left, and returns the source addresses that flows still use.
	// Unless needSources is set, it may skip its scan of the flow table and return no addresses.
	collect(needSources bool) (map[netip.Addr]bool, error)

	// pinnedBackends returns the backends that an earlier process left in the maps for a listen address.
	pinnedBackends(listener maps.Listener) []Backend
	// interfaces returns the attached interfaces, and the index of the link that each serves.
	interfaces() (_ []InterfaceStats, links []int)
	// counters returns the kernel's counters, which exclude the proxy's.
	counters() (maps.Counters, error)
	// pathOf returns how new connections of a frontend reach a backend.
	pathOf(f *frontend, backend netip.AddrPort) maps.Path
	// flowTable returns the table to sync with peers, or the reason why there is none.
	flowTable() (*maps.Maps, error)

	// run does background work until ctx ends.
	run(ctx context.Context)
	// upkeep does the periodic maintenance. It is called once a second.
	upkeep()
	// migrateMaps brings what is pinned to this build's layout and size, if that is safe now. Unless
	// force is set, it waits out the backoff that follows a failure.
	migrateMaps(force bool)

	// locks returns the files that a successor needs to share the pin directory.
	locks() []*os.File
	// suspend stops all writes to the maps for a handover.
	suspend()
	// resume allows writes again, and reloads the state that another process may have written.
	resume() error
	close() error
}

// proxySupport is what the proxy needs from a forwarder. Its pollers call the methods that read and set a backend's load, so
// those must not wait for an Apply or a scan of the flows.
type proxySupport interface {
	// configureSocket sets where the proxy's socket for a listen address binds, and how it replies.
	configureSocket(listener maps.Listener, config *relay.Config)
	// steer sends a listen address's proxied connections to a socket, and unsteer stops that.
	steer(listener maps.Listener, socket syscall.Conn) error
	unsteer(listener maps.Listener) error
	// chosenBackend returns the backend that the data path has already picked for a client, if there is one.
	chosenBackend(listener maps.Listener, client netip.AddrPort) (netip.AddrPort, bool)
	// openFlows returns how many flows the kernel has to a backend.
	openFlows(key maps.TargetKey) int
	// setProxied tells the data path how many connections the proxy has to a backend. Least-conn adds them to the
	// kernel's flows.
	setProxied(key maps.TargetKey, connections int)
	// activity returns what the data path has counted of a backend's flows for least-load.
	activity(key maps.TargetKey) leastload.Activity
	// setProxiedActivity tells the data path the activity of a backend's proxied connections.
	setProxiedActivity(key maps.TargetKey, activity leastload.Activity)
}

// flowReader holds the queries of a forwarder that take too long to run under the lock.
type flowReader interface {
	// visit calls see with each forwarded flow of the frontends, until see returns false.
	visit(frontends []*frontend, see func(flowSample) bool) error
	startTrace(filter maps.TraceFilter) (*maps.Trace, error)
	sparePorts(frontends []*frontend) (SparePorts, error)
	refusesUDP(ctx context.Context, listen, backend netip.AddrPort) (bool, error)
}
