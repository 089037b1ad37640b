package l4

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/descriptor"
	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/internal/netdev"
	"github.com/lbd/lbd/pkg/l4/internal/netview"
)

// port is a network device to which this process has attached the data path.
type port struct {
	// Port is filled in only if xdp is set.
	netdev.Port
	xdp bool
	// link is the interface that clients arrive on: the device itself, or a VLAN on top of it.
	link int
	// repliesOnly is set if the device leads to pods on this node. See [kernelForwarder.markPodLinks].
	repliesOnly bool
	// redirectObstacle is the reason why XDP cannot redirect frames to this device, or "" if it can.
	redirectObstacle string
	// loggedObstacle is the redirectObstacle that was last logged, and loggedOrder is the last result of keepFirst.
	// Both keep a message from being logged twice.
	loggedObstacle, loggedOrder string
}

func (k *kernelForwarder) portIndexes() []int { return slices.Sorted(maps.Keys(k.ports)) }

func (k *kernelForwarder) interfaces() (all []InterfaceStats, links []int) {
	for _, index := range k.portIndexes() {
		hook := HookTC
		if k.ports[index].xdp {
			hook = HookXDP
		}
		all = append(all, InterfaceStats{Name: k.balancer.network.links[index].Name, Hook: hook})
		links = append(links, k.ports[index].link)
	}
	return all, links
}

// optionalPorts is how many devices may be attached for the backends of optional services to get one more. It leaves
// room for the interfaces that clients arrive on, even if every pod on the node has a veth of its own.
const optionalPorts = limit.Interfaces - 8

// wantedLinks returns the links to attach to. They are the links named in the options or, by default, the links to the
// listen addresses' networks, to the routers that may deliver [VIPRouted] addresses, and to the backends.
// Those that lead only to the backends of optional services are returned apart.
func (k *kernelForwarder) wantedLinks(n *network, frontends []*frontend) (required, optional []netview.Link) {
	var indexes, optionalIndexes []int
	for _, name := range k.opts.Interfaces {
		link, _ := n.linkNamed(name)
		indexes = append(indexes, link.Index)
	}
	if len(k.opts.Interfaces) == 0 {
		for _, f := range frontends {
			indexes = append(indexes, n.ingressLinks(f)...)
		}
		for _, addr := range k.opts.Expected {
			if link, _ := n.linkTowards(addr); !k.started {
				indexes = append(indexes, link)
			}
		}
		for _, f := range frontends {
			for _, backend := range f.service.Backends {
				switch path := f.pathTo(n, backend.Address); {
				case path.Local || !k.mayForward(f, backend.Address):
				case f.service.Optional && f.service.Forward == NAT:
					optionalIndexes = append(optionalIndexes, path.Link)
				default:
					indexes = append(indexes, path.Link)
				}
			}
		}
	}

	seen := map[int]bool{}
	unseenLinks := func(indexes []int) (links []netview.Link) {
		for _, index := range indexes {
			if n.links[index].Ethernet && !seen[index] {
				links = append(links, n.links[index])
			}
			seen[index] = true
		}
		return links
	}
	return unseenLinks(indexes), unseenLinks(optionalIndexes)
}

// mayForward reports whether the kernel may have flows to a backend, now or from earlier settings. The proxy's connections need no data path on the backend's link.
func (k *kernelForwarder) mayForward(f *frontend, backend netip.AddrPort) bool {
	return !f.service.proxiesAll() || k.maps != nil && k.maps.OpenFlows(f.key(backend)) > 0
}

// ingressLinks returns the links on which a frontend's clients may come in.
func (n *network) ingressLinks(f *frontend) []int {
	addr := f.Address.Addr()
	home, _ := n.linkTowards(addr)
	links := []int{home, n.held[addr].Link}
	if f.derived || f.isWildcard() {
		return slices.DeleteFunc(links, func(link int) bool { return !n.facesClients(link) })
	}
	// A routed address's traffic may arrive on any link that has a gateway, since lbd cannot know which routers have
	// the route.
	if f.service.VIP == VIPRouted {
		links = append(links, n.table.Uplinks...)
	}
	return links
}

// attach puts the data path on the wanted interfaces. Its undo function detaches only those that
// were not attached before.
//
// An interface that is no longer wanted stays attached: the route may come back, and detaching XDP
// stalls some drivers for seconds.
func (k *kernelForwarder) attach(n *network, frontends, added []*frontend) (func() error, error) {
	var attached []int
	undo := func() error {
		var errs []error
		for _, index := range attached {
			delete(k.ports, index)
			errs = append(errs, k.maps.Detach(index))
		}
		if len(attached) > 0 {
			k.decideRedirects(n)
		}
		return errors.Join(errs...)
	}

	pinned, err := k.maps.Attached()
	if err != nil {
		return undo, fmt.Errorf("list the attached interfaces: %w", err)
	}
	required, optional := k.wantedLinks(n, frontends)
	links := slices.Concat(required, optional)
	var errs []error
	for index := range pinned {
		link, exists := n.links[index]
		if !exists {
			delete(k.ports, index)
			errs = append(errs, k.maps.Detach(index))
		} else if len(k.opts.Interfaces) == 0 {
			links = append(links, link)
		}
	}

	tried := map[int]bool{}
	for i, link := range links {
		device := n.portOf(link)
		if _, done := k.ports[device.Index]; done || tried[device.Index] {
			continue
		}
		tried[device.Index] = true
		hadXDP, had := pinned[device.Index]
		isOptional := i >= len(required) && !hadXDP
		if isOptional && !had && len(k.ports) >= optionalPorts {
			continue
		}
		xdp, err := k.attachTo(device, k.hookFor(isOptional), had, hadXDP)
		switch {
		case err == nil:
			k.ports[device.Index] = &port{xdp: xdp, link: link.Index}
			if !had {
				attached = append(attached, device.Index)
			}
		case isOptional && !had:
			k.opts.Logger.Info("proxying the connections to the backends behind an interface", "interface", device.Name, "because", err)
		default:
			errs = append(errs, deviceErrors(n, added, device, err))
		}
	}

	k.chooseLinks(n, frontends, links)
	k.markPodLinks(n, frontends, required)
	k.decideRedirects(n)

	if err = errors.Join(errs...); err == nil && !k.started {
		err = k.maps.Start()
		k.started = err == nil
	}
	return undo, err
}

// deviceErrors gives a device's error to the services and backends whose traffic passes the device.
// If there are none, it returns err as it is.
func deviceErrors(n *network, frontends []*frontend, device netview.Link, err error) error {
	isOnDevice := func(link int) bool { return n.portOf(n.links[link]).Index == device.Index }
	var errs ServiceErrors
	for _, f := range frontends {
		if slices.ContainsFunc(n.ingressLinks(f), isOnDevice) {
			errs = append(errs, ServiceError{Service: f.service.Name, Err: err})
			continue
		}
		for _, backend := range f.service.Backends {
			if path := f.pathTo(n, backend.Address); !path.Local && isOnDevice(path.Link) {
				errs = append(errs, ServiceError{Service: f.service.Name, Backend: backend.Address, Err: err})
			}
		}
	}
	if len(errs) == 0 {
		return err
	}
	return errs
}

// chooseLinks sets each port's link to the one on which its clients most likely arrive. It decides afresh each
// time, since a VLAN device may be deleted and recreated with another index.
func (k *kernelForwarder) chooseLinks(n *network, frontends []*frontend, wanted []netview.Link) {
	var candidates []netview.Link
	for _, f := range frontends {
		for _, index := range n.ingressLinks(f) {
			candidates = append(candidates, n.links[index])
		}
	}
	candidates = append(candidates, wanted...)
	for index, p := range k.ports {
		if i := slices.IndexFunc(candidates, func(link netview.Link) bool { return n.portOf(link).Index == index }); i >= 0 {
			p.link = candidates[i].Index
		}
	}
}

// markPodLinks finds the veths and bridges that only optional services can have needed. The data path takes backends'
// replies there, but leaves new clients to the host. Otherwise a pod's connections would bypass the rules that limit its egress.
func (k *kernelForwarder) markPodLinks(n *network, frontends []*frontend, required []netview.Link) {
	anyOptional := slices.ContainsFunc(frontends, func(f *frontend) bool { return f.service.Optional })
	for index, p := range k.ports {
		kind, isRequired := n.links[index].Kind, slices.ContainsFunc(required, func(link netview.Link) bool { return n.portOf(link).Index == index })
		p.repliesOnly = anyOptional && !isRequired && !p.xdp && (kind == "veth" || kind == "bridge")
	}
}

// hookFor returns the hook for a device. One that no service requires may be a pod's veth or a bridge, where XDP cannot work.
func (k *kernelForwarder) hookFor(optional bool) Hook {
	if optional && k.opts.Hook == HookXDP {
		return HookAuto
	}
	return k.opts.Hook
}

// attachTo attaches to one device, and reports whether it used XDP. had is true if lbd's program is already attached
// there, for example from an earlier process, and hadXDP if that is at XDP.
func (k *kernelForwarder) attachTo(device netview.Link, hook Hook, had, hadXDP bool) (bool, error) {
	if !hadXDP && isDataPath(device.XDP) {
		return false, fmt.Errorf("%s has the data path of an lbd with another pinDir, which would take the traffic; stop that lbd, and run \"lbd detach\" with its node.pinDir", device.Name)
	}
	if len(k.ports) == limit.Interfaces {
		return false, fmt.Errorf("attach to %s: at most %d interfaces fit; name fewer in node.interfaces", device.Name, limit.Interfaces)
	}
	attachTC := func() error {
		if err := k.maps.Attach(device.Index, false); err != nil {
			return fmt.Errorf("attach to %s: %w", device.Name, err)
		}
		return nil
	}
	// Packets from a veth peer may have partial checksums, which only tc can detect.
	if hook == HookTC || hook == HookAuto && device.Kind == "veth" {
		return false, attachTC()
	}
	// XDP relies on the tc program. Attaching tc first catches a failure before an XDP attach can reset the driver.
	if !had {
		if err := attachTC(); err != nil {
			return false, err
		}
	}

	err := k.maps.Attach(device.Index, true)
	if err == nil {
		if device.Kind == "veth" {
			k.opts.Logger.Warn(`XDP on a veth forwards only if its peer has "gro on" and "tx off" (ethtool -K); if not, set node.hook: tc`, "interface", device.Name)
		}
		return true, nil
	}
	cause, remedy := explainXDP(device, err)
	if hook == HookAuto {
		k.opts.Logger.Info("using tc in place of XDP", "interface", device.Name, "because", cause)
		return false, attachTC()
	}
	err = fmt.Errorf("attach XDP to %s: %s; %s, or set node.hook: tc", device.Name, cause, remedy)
	if !had {
		err = errors.Join(err, k.maps.Detach(device.Index))
	}
	return false, err
}

func explainXDP(device netview.Link, err error) (cause, remedy string) {
	switch {
	case errors.Is(err, unix.EBUSY) || errors.Is(err, unix.EEXIST):
		return "another XDP program is attached", "remove it"
	case errors.Is(err, unix.ERANGE) || errors.Is(err, unix.EINVAL) && device.MTU > netdev.EthernetMTU:
		return fmt.Sprintf("MTU %d is too large for this driver", device.MTU), "lower it"
	case errors.Is(err, unix.EOPNOTSUPP):
		return "its driver has no XDP, or not with its present offloads", "use another interface"
	}
	return err.Error(), "see the kernel's log"
}

// isDataPath reports whether an XDP program belongs to any lbd. Without CAP_SYS_ADMIN it cannot tell, and returns false.
func isDataPath(id uint32) bool {
	name, err := netdev.ProgramName(ebpf.ProgramID(id))
	return err == nil && name == netdev.XDPProgram
}

// detachUnwanted detaches from the interfaces that an earlier process used and this process does not.
func (k *kernelForwarder) detachUnwanted() error {
	pinned, err := k.maps.Attached()
	errs := []error{err}
	for index := range pinned {
		if _, wanted := k.ports[index]; !wanted {
			errs = append(errs, k.maps.Detach(index))
		}
	}
	return errors.Join(errs...)
}

// keepFirst makes lbd's tc program the first on each interface again, if another program has displaced or removed it.
func (k *kernelForwarder) keepFirst() {
	b := k.balancer
	if b.predecessorMayResume() {
		return
	}
	for index, p := range k.ports {
		cause, err := k.maps.KeepFirst(index)
		if errors.Is(err, unix.ENODEV) || descriptor.Spent(err) {
			continue // Both are reported elsewhere, and the next call tries again.
		}
		outcome, name := fmt.Sprint(cause, err), b.network.links[index].Name
		switch {
		case outcome == p.loggedOrder:
		case err != nil:
			b.opts.Logger.Warn("cannot make lbd's tc program run first, so connections may fail", "interface", name, "error", err)
		case cause != "":
			b.opts.Logger.Warn("put lbd's tc program first again", "interface", name, "because", cause)
		}
		p.loggedOrder = outcome
	}
}
