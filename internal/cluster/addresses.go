package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/kube/address"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/readiness"
	"github.com/lbd/lbd/internal/sleep"
	"github.com/lbd/lbd/internal/state"
	"github.com/lbd/lbd/pkg/l4"
)

// AddressHolder is the part of [l4.Balancer] that puts the cluster's addresses on the node.
type AddressHolder interface {
	Hold(l4.Holding)
	CanHold() bool
}

// Addresses is this node's part in claiming and holding the addresses of Gateways and Services. It outlasts
// reloads, and is safe for concurrent use.
type Addresses struct {
	store   *state.Addresses
	gate    *readiness.Gate
	path    AddressHolder
	log     *slog.Logger
	changed func()
	freed   freedAddresses
	// current belongs to the connection in use. It is nil if the config has no kubernetes.addresses.
	current  atomic.Pointer[allocator]
	switched chan struct{}
	// retired is set after a handover, when the new process acts for this node.
	retired atomic.Bool

	mu       sync.Mutex // guards the remaining fields
	election address.Election
	// refusal is why the API last refused to read or write the holder's Lease, or nil.
	refusal error
}

// NewAddresses returns the addresses of a node, which start from those in the store. changed is called when an
// [Allocator] may have a new answer, and must not block.
func NewAddresses(store *state.Addresses, gate *readiness.Gate, path AddressHolder, log *slog.Logger, changed func()) *Addresses {
	return &Addresses{
		store: store, gate: gate, path: path, log: log, changed: changed,
		freed: freedAddresses{at: map[netip.Addr]time.Time{}}, switched: make(chan struct{}, 1),
	}
}

// newAllocator returns an idle allocator for a config that has kubernetes.addresses.
func (n *Addresses) newAllocator(cfg *config.Config, leases addressLeases) (*allocator, error) {
	k := cfg.Kubernetes
	a := &allocator{node: n, leases: leases, vip: k.VIP, wake: make(chan struct{}, 1), settings: addressSettings(cfg)}
	if k.VIP == l4.VIPLocal {
		a.vip = l4.VIPElected
	}
	if err := reserveNetworks(&a.settings); err != nil {
		return nil, err
	}
	return a, nil
}

// addressSettings returns a config's settings, in which the addresses of the file's services and backends are reserved.
func addressSettings(cfg *config.Config) address.Settings {
	k := cfg.Kubernetes
	settings := address.Settings{Ranges: k.Addresses, Gateways: k.Gateways, LoadBalancers: k.LoadBalancers, MovesFlows: cfg.Node.Sync != nil}
	for _, s := range cfg.Services {
		for _, listen := range s.Listen {
			settings.Reserve(listen.Addr())
		}
		for _, source := range s.Sources {
			settings.Reserve(source)
		}
	}
	for _, p := range cfg.Pools {
		for _, b := range p.Backends {
			settings.Reserve(b.Address.Addr())
		}
	}
	return settings
}

// reserveNetworks reserves the addresses that stand for the node's networks. It fails if an object could get one of the
// node's own addresses, or an IPv6 address while the node has IPv6 switched off. To reserve those here would not do, since
// another node may be the one that claims.
func reserveNetworks(settings *address.Settings) error {
	own, err := net.InterfaceAddrs()
	if err != nil {
		return fmt.Errorf("read the node's addresses: %w", err)
	}
	hasIPv6 := false // A node with IPv6 has ::1 at least.
	for _, o := range own {
		network, err := netip.ParsePrefix(o.String())
		hasIPv6 = hasIPv6 || network.Addr().Is6()
		// Virtual addresses, whether lbd's or kube-proxy's, have the longest prefix.
		if err != nil || network.IsSingleIP() || network.Addr().IsLoopback() {
			continue
		}
		if settings.Usable(network.Addr()) {
			return fmt.Errorf("kubernetes.addresses: %v is this node's own address; list only spare addresses", network.Addr())
		}
		settings.ReserveNetwork(network)
	}
	for _, r := range settings.Ranges {
		if r.First.Is6() && !hasIPv6 {
			return fmt.Errorf("kubernetes.addresses: this node cannot serve %v, because IPv6 is switched off; clear its disable_ipv6 sysctls, or list only IPv4 addresses", r.First)
		}
	}
	return nil
}

// use starts the allocator of a new connection, which may be nil. It runs until ctx ends.
func (n *Addresses) use(ctx context.Context, a *allocator) {
	n.current.Store(a)
	sleep.Wake(n.switched)
	if a == nil {
		n.store.SetAssigned(nil)
		return
	}
	go a.run(ctx)
}

// wake tells the allocator in use that the claims may have changed.
func (n *Addresses) wake() {
	if a := n.current.Load(); a != nil {
		sleep.Wake(a.wake)
	}
}

// Retire stops all writes to the API. After a handover, the new process makes them.
func (n *Addresses) Retire() { n.retired.Store(true) }

// status returns who holds the addresses and how many are free, and what is wrong. It returns nil if the config has no addresses.
func (n *Addresses) status() (_ *admin.Addresses, problems []string) {
	a := n.current.Load()
	if a == nil {
		return nil, nil
	}
	free, problems := a.status()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.refusal != nil {
		problems = append(problems, n.refusal.Error())
	}
	status := &admin.Addresses{
		Node: n.election.Node, Holder: n.election.Holder(), Confirmed: n.election.Role(time.Now()) != address.Unknown, Routed: a.vip == l4.VIPRouted,
	}
	for _, family := range []model.Family{model.IPv4, model.IPv6} {
		if count, ok := free[family]; ok {
			status.Free = append(status.Free, admin.FreeAddresses{Family: string(family), Count: count})
		}
	}
	return status, problems
}

// nodeName returns this node's name in the holder's Lease.
func (n *Addresses) nodeName() string {
	host, _ := os.Hostname() // The name is unique without it.
	return host + "_" + n.store.NodeID()
}
