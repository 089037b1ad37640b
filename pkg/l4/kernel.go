package l4

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"sync"

	"github.com/lbd/lbd/pkg/l4/internal/netview"
	"github.com/lbd/lbd/pkg/l4/internal/wire"
	"github.com/lbd/lbd/pkg/maps"
)

// kernel drives the BPF data path. Under HookUserspace it is nil, and the steps
// of an Apply then do nothing.
type kernel struct {
	opts   Options
	maps   *maps.Maps
	sender *wire.Sender
	// inherited is what an earlier process left pinned.
	inherited map[maps.Listener][]maps.Target
	ephemeral PortRange

	started bool
	ports   map[int]port // by index
	doubts  map[maps.TargetKey]doubt
	// unresolved holds the next hops that do not answer ARP or NDP.
	unresolved map[netview.Hop]unresolved

	counting sync.Mutex
	// muted is set while the counts of relayed connections are another process's.
	muted bool
}

func openKernel(opts Options, locks []*os.File) (*kernel, error) {
	first, last, err := netview.EphemeralPorts()
	if err != nil {
		return nil, err
	}
	loaded, err := maps.Open(maps.Options{PinDir: opts.PinDir, MaxFlows: opts.MaxFlows, Locks: locks})
	if err != nil {
		return nil, err
	}
	sender, err := wire.NewSender()
	if errors.Is(err, fs.ErrPermission) {
		err = errors.New("missing privileges: sending resets needs CAP_NET_RAW; run lbd as root, or set node.hook: userspace")
	}
	if err != nil {
		return nil, errors.Join(err, loaded.Close())
	}
	return &kernel{
		opts: opts, maps: loaded, sender: sender, inherited: loaded.Targets(),
		ephemeral: PortRange{first, last}, ports: map[int]port{}, doubts: map[maps.TargetKey]doubt{},
		unresolved: map[netview.Hop]unresolved{},
	}, nil
}

func (k *kernel) close() error {
	if k == nil {
		return nil
	}
	return errors.Join(k.sender.Close(), k.maps.Close())
}

func (k *kernel) locks() []*os.File {
	if k == nil {
		return nil
	}
	return k.maps.Locks()
}

// reread takes in what another process wrote, and forgets which programs are attached.
func (k *kernel) reread(a *addresses) error {
	if k == nil {
		return nil
	}
	owned, err := k.maps.Addresses()
	if err := errors.Join(err, k.maps.Reread()); err != nil {
		return err
	}
	a.owned, k.inherited, k.started, k.ports = owned, k.maps.Targets(), false, map[int]port{}
	clear(a.untold)
	clear(a.toldAt)
	return nil
}

func (k *kernel) setRelayed(key maps.TargetKey, connections int) {
	k.counting.Lock()
	defer k.counting.Unlock()
	if !k.muted {
		k.maps.SetRelayed(key, connections)
	}
}

// check refuses what cannot work on this host.
func (k *kernel) check(n *network, frontends []*frontend) error {
	if k == nil {
		return nil
	}
	errs := []error{checkNATPorts(k.opts.NATPorts, k.ephemeral, frontends)}
	for _, name := range k.opts.Interfaces {
		link, ok := n.linkNamed(name)
		switch {
		case !ok && !k.started:
			errs = append(errs, fmt.Errorf("interface %q does not exist; correct node.interfaces", name))
		case ok && !link.Ethernet:
			errs = append(errs, fmt.Errorf("interface %q is not Ethernet; remove it from node.interfaces, and lbd proxies what comes in on it", name))
		}
	}
	known := k.maps.Targets()
	for _, f := range frontends {
		if f.service.Forward != NAT {
			errs = append(errs, checkDSR(n, f, known[f.Listener]))
		}
	}
	// A service with two listen addresses would say everything twice.
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	return errors.Join(slices.CompactFunc(errs, func(a, b error) bool { return a.Error() == b.Error() })...)
}

// checkDSR is for DSR and IPIP. It passes over backends that have no route just now, and
// over known ones without weight, which may be draining from a time of another mode.
func checkDSR(n *network, f *frontend, known []maps.Target) error {
	var errs []error
	for _, backend := range f.service.Backends {
		path := n.pathTo(backend.Address.Addr(), netip.Addr{})
		switch {
		case !backend.takesNew() && slices.ContainsFunc(known, func(t maps.Target) bool { return t.Backend == backend.Address }):
		case path.Local:
			errs = append(errs, fmt.Errorf("service %q: backend %v is this node, which %s cannot forward to; use forward: nat", f.service.Name, backend.Address, f.service.Forward))
		case path.Gateway.IsValid() && f.service.Forward == DSR:
			errs = append(errs, fmt.Errorf("service %q: backend %v is behind the router %v, and dsr reaches only this node's segments; use forward: ipip or nat", f.service.Name, backend.Address, path.Gateway))
		}
	}
	return errors.Join(errs...)
}

// program makes the maps hold the frontends, with the next hops of n.
func (k *kernel) program(n *network, frontends []*frontend) error {
	if k == nil {
		return nil
	}
	config := maps.Config{
		Links:       k.links(n),
		Routes:      k.clientRoutes(n),
		ListenVLANs: k.listenVLANs(n, frontends),
		NATPorts:    natPorts(k.opts.NATPorts, k.ephemeral, frontends),
		VLANs:       n.hasVLANs(),
	}
	for _, f := range frontends {
		config.Frontends = append(config.Frontends, maps.Frontend{
			Listener:    f.Listener,
			LeastConn:   f.leastConn,
			Stateless:   f.service.Balance == Maglev && f.service.Forward != NAT,
			Allow:       f.service.Allow,
			Sources:     f.sources(),
			Floating:    f.service.VIP == VIPExternal,
			IdleTimeout: f.service.IdleTimeout,
			Targets:     k.targets(n, f),
			Table:       f.table,
			Divert:      f.service.Divert.selection(),
		})
	}
	if err := n.unasked; err != nil {
		n.unasked = nil // the next call asks again
		return err
	}
	return k.maps.Apply(config)
}

func (k *kernel) targets(n *network, f *frontend) []maps.Target {
	targets := make([]maps.Target, len(f.service.Backends))
	members := f.members
	for i, backend := range f.service.Backends {
		targets[i] = k.target(n, f, backend.Address)
		targets[i].Note = backend.Note
		if len(members) > 0 && members[0].Address == backend.Address {
			targets[i].Weight, members = members[0].Weight, members[1:]
		}
	}
	return targets
}

// target decides how a frontend's flows reach a backend.
func (k *kernel) target(n *network, f *frontend, backend netip.AddrPort) maps.Target {
	path := f.pathTo(n, backend)
	target := maps.Target{Backend: backend, Source: path.Source}
	if !path.Local && path.Link != 0 {
		neighbour := path.Gateway
		if !neighbour.IsValid() {
			neighbour = backend.Addr()
		}
		next := netview.Hop{Link: path.Link, Address: neighbour}
		n.want(next)
		if !k.isUnreachable(n, next) {
			target.Hop = k.hop(n, path.Link, neighbour, path.MTU)
		}
	}

	translatable := sameFamily(f.Address.Addr(), backend.Addr())
	_, repliesPassHere := k.ports[n.portOf(n.links[path.Link]).Index]
	switch {
	case f.service.Forward == DSR:
		target.Path = maps.PathDSR
	case f.service.Forward == IPIP:
		target.Path = maps.PathIPIP
	case path.Local && !f.UDP && backend.Port() == f.Address.Port():
		// Not for UDP, where a wildcard socket would answer from the wrong address.
		target.Path = maps.PathDirect
	case path.Local || !translatable || path.Link != 0 && !repliesPassHere:
		target.Path = maps.PathRelay
	default:
		target.Path = maps.PathNAT
	}
	return target
}

// pathTo returns the kernel's way to a backend, from the address that NAT will use.
func (f *frontend) pathTo(n *network, backend netip.AddrPort) netview.Path {
	for _, source := range f.service.Sources {
		if sameFamily(source, backend.Addr()) {
			return n.pathTo(backend.Addr(), source)
		}
	}
	return n.pathTo(backend.Addr(), netip.Addr{})
}
