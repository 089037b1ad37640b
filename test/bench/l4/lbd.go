package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/maps"
)

// mode is a path through lbd's program.
type mode struct {
	forward l4.Forward
	balance l4.Balance
	// reply times the way from the backend to the client.
	reply bool
}

// lbd is the product's L4 tier with its defaults, attached to a veth.
type lbd struct {
	mode
	site     site
	device   netlink.Link
	pinDir   string
	balancer *l4.Balancer
	attached program

	// packets and opened are the counters as of the last verify.
	packets, opened uint64
}

// openLBD makes the site's link and balances on it, pinning below dir.
func openLBD(m mode, dir string, s site) (target, error) {
	device, err := s.addLink()
	if err != nil {
		return nil, err
	}
	t := &lbd{mode: m, site: s, device: device, pinDir: filepath.Join(dir, s.linkName())}
	t.balancer, err = l4.Open(l4.Options{Hook: s.hook.name, Interfaces: []string{s.linkName()}, PinDir: t.pinDir})
	if err != nil {
		return nil, errors.Join(err, netlink.LinkDel(device))
	}
	if err := t.attach(); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// attach applies the site's service, and takes the program from the interface.
func (t *lbd) attach() error {
	service := l4.Service{Name: "bench", Forward: t.forward, Balance: t.balance}
	service.Listen = append(service.Listen, t.site.addrPort(t.site.vip()))
	for i := range backendCount {
		service.Backends = append(service.Backends, l4.Backend{Address: t.site.addrPort(t.site.backend(i)), Weight: 1})
	}
	if err := t.balancer.Apply([]l4.Service{service}); err != nil {
		return err
	}
	if t.forward != l4.NAT {
		if err := t.stopSteering(); err != nil {
			return err
		}
	}
	index := t.device.Attrs().Index
	p, err := pinnedProgram(t.linkPath(t.site.hook.linkKind, index))
	if err != nil {
		return fmt.Errorf("open the program at %s on %s: %w", t.site.hook.name, t.site.linkName(), err)
	}
	t.attached = program{Program: p, site: t.site, ifindex: index}
	if t.site.hook == xdp {
		t.attached.loadFlags = unix.BPF_F_XDP_HAS_FRAGS
	}
	return nil
}

func (t *lbd) linkPath(kind string, index int) string {
	return filepath.Join(t.pinDir, fmt.Sprint("lbd-v", maps.Layout()), "links", fmt.Sprint(kind, "-", index))
}

func pinnedProgram(linkPath string) (*ebpf.Program, error) {
	pinned, err := link.LoadPinnedLink(linkPath, nil)
	if err != nil {
		return nil, err
	}
	defer pinned.Close()
	return programOf(pinned)
}

func programOf(l link.Link) (*ebpf.Program, error) {
	attachment, err := l.Info()
	if err != nil {
		return nil, err
	}
	return ebpf.NewProgramFromID(attachment.Program)
}

// stopSteering detaches a program that this mode's packets never run. A node has one, but
// here the socket lookup of a new NAT flow would run that of every lbd in the benchmark.
func (t *lbd) stopSteering() error {
	return os.Remove(t.linkPath("steer", 0))
}

func (t *lbd) program() program { return t.attached }

func (t *lbd) verify(w work) error {
	stats, err := t.balancer.Stats()
	if err != nil {
		return err
	}
	for reason, n := range stats.Drops {
		if n > 0 {
			return fmt.Errorf("dropped %d packets as %s; the timing would be of other work", n, reason)
		}
	}
	var packets, opened uint64
	for _, b := range stats.Backends {
		packets += b.Packets
		opened += b.Opened
	}
	counters := []counter{
		{"packets forwarded", packets - t.packets, uint64(w.packets)},
		{"connections opened", opened - t.opened, uint64(w.opened)},
	}
	if w.held != anyFlows {
		counters = append(counters, counter{"flows", uint64(stats.Flows), uint64(w.held)})
	}
	t.packets, t.opened = packets, opened
	return checkCounters(counters...)
}

func (t *lbd) Close() error {
	return errors.Join(t.attached.Close(), t.balancer.Close(), l4.Detach(t.pinDir), netlink.LinkDel(t.device))
}
