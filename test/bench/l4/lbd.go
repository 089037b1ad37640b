package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/maps"
)

// mode is a path through lbd's program.
type mode struct {
	forward l4.Forward
	// reply times the way from the backend to the client.
	reply bool
}

// lbd is the product's L4 tier with its defaults, attached to a veth.
type lbd struct {
	mode
	site     site
	link     netlink.Link
	pinDir   string
	balancer *l4.Balancer
	attached program

	// handshakePackets counts what connect has sent since the last verify.
	handshakePackets int
	// packets and opened are the counters as of the last verify.
	packets, opened uint64
}

// openLBD makes the site's link and balances on it, pinning below dir.
func openLBD(m mode, dir string, s site) (target, error) {
	link, err := s.addLink()
	if err != nil {
		return nil, err
	}
	t := &lbd{mode: m, site: s, link: link, pinDir: filepath.Join(dir, s.linkName())}
	t.balancer, err = l4.Open(l4.Options{Hook: l4.HookXDP, Interfaces: []string{s.linkName()}, PinDir: t.pinDir})
	if err != nil {
		return nil, errors.Join(err, netlink.LinkDel(link))
	}
	if err := t.attach(); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// attach applies the site's service, and takes the program from the interface.
func (t *lbd) attach() error {
	service := l4.Service{Name: "bench", Forward: t.forward}
	service.Listen = append(service.Listen, t.site.vip().addrPort())
	for i := range backendCount {
		service.Backends = append(service.Backends, l4.Backend{Address: t.site.backend(i).addrPort(), Weight: 1})
	}
	if err := t.balancer.Apply([]l4.Service{service}); err != nil {
		return err
	}
	if t.forward != l4.NAT {
		if err := t.stopSteering(); err != nil {
			return err
		}
	}
	link, err := netlink.LinkByName(t.site.linkName())
	if err != nil {
		return fmt.Errorf("read %s: %w", t.site.linkName(), err)
	}
	p, err := ebpf.NewProgramFromID(ebpf.ProgramID(link.Attrs().Xdp.ProgId))
	if err != nil {
		return fmt.Errorf("open the XDP program on %s: %w", t.site.linkName(), err)
	}
	t.attached = program{Program: p, loadFlags: unix.BPF_F_XDP_HAS_FRAGS, ifindex: link.Attrs().Index}
	return nil
}

// stopSteering detaches a program that this mode's packets never run. A node has one, but
// here the socket lookup of a new NAT flow would run that of every lbd in the benchmark.
func (t *lbd) stopSteering() error {
	return os.Remove(filepath.Join(t.pinDir, fmt.Sprint("lbd-v", maps.Layout()), "links", "steer-0"))
}

func (t *lbd) program() program { return t.attached }

// connect sends as much of a handshake as passes through the node.
func (t *lbd) connect(client endpoint) (segment, error) {
	out, err := t.send(syn(client, t.site.vip()))
	if err != nil {
		return segment{}, err
	}
	source, backend := out.endpoints()
	if t.forward == l4.NAT {
		synAck := segment{src: backend, dst: source, seq: serverISN, ack: clientISN + 1, flags: flagSYN | flagACK}
		if _, err := t.send(synAck); err != nil {
			return segment{}, err
		}
	}
	first := request(client, t.site.vip())
	ack := first
	ack.flags = flagACK
	if _, err := t.send(ack); err != nil {
		return segment{}, err
	}
	if t.reply {
		return segment{src: backend, dst: source, seq: first.ack, ack: first.seq, flags: first.flags}, nil
	}
	return first, nil
}

func (t *lbd) send(s segment) (frame, error) {
	t.handshakePackets++
	return t.attached.forward(s)
}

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
		{"packets forwarded", packets - t.packets, uint64(w.packets + t.handshakePackets)},
		{"connections opened", opened - t.opened, uint64(w.opened)},
	}
	if w.held != anyFlows {
		counters = append(counters, counter{"flows", uint64(stats.Flows), uint64(w.held)})
	}
	t.packets, t.opened, t.handshakePackets = packets, opened, 0
	return checkCounters(counters...)
}

func (t *lbd) Close() error {
	return errors.Join(t.attached.Close(), t.balancer.Close(), l4.Detach(t.pinDir), netlink.LinkDel(t.link))
}
