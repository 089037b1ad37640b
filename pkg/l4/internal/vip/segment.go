package vip

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/sockopt"
	"github.com/lbd/lbd/pkg/l4/internal/netview"
	"github.com/lbd/lbd/pkg/l4/internal/wire"
)

// sendTimeout bounds the wait for a link whose queue does not move.
const sendTimeout = time.Second

// claimFilter passes only untagged ARP and neighbour advertisements, so that
// the traffic of a busy link cannot crowd out an answer.
var claimFilter = []bpf.Instruction{
	bpf.LoadExtension{Num: bpf.ExtVLANTagPresent},
	bpf.JumpIf{Val: 0, SkipFalse: 8},
	bpf.LoadExtension{Num: bpf.ExtProto},
	bpf.JumpIf{Val: unix.ETH_P_ARP, SkipTrue: 5},
	bpf.JumpIf{Val: unix.ETH_P_IPV6, SkipFalse: 5},
	bpf.LoadAbsolute{Off: ipv6NextHeader, Size: 1},
	bpf.JumpIf{Val: unix.IPPROTO_ICMPV6, SkipFalse: 3},
	bpf.LoadAbsolute{Off: icmpType, Size: 1},
	bpf.JumpIf{Val: neighbourAdvertisement, SkipFalse: 1},
	bpf.RetConstant{Val: advertLen},
	bpf.RetConstant{Val: 0},
}

// segment is a packet socket on an Ethernet link. It works below IP, and so
// needs no usable address on the link.
type segment struct {
	link netview.Link
	// ownMACs holds the MAC addresses of all the node's links, since several of them may be on this
	// segment.
	ownMACs map[netview.MAC]bool
	file    *os.File
	raw     syscall.RawConn
}

// onSegment calls use with a socket on the link. It does nothing if that is not
// Ethernet, where there are no neighbours to ask or tell.
func onSegment(link int, use func(*segment) error) error {
	links, err := netview.Links()
	if err != nil {
		return err
	}
	at := slices.IndexFunc(links, func(l netview.Link) bool { return l.Index == link })
	if at < 0 {
		return unix.ENODEV
	}
	if !links[at].Ethernet {
		return nil
	}
	s := &segment{link: links[at], ownMACs: make(map[netview.MAC]bool)}
	for _, l := range links {
		s.ownMACs[l.MAC] = true
	}
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	s.file = os.NewFile(uintptr(fd), "packet socket")
	defer s.file.Close()
	if s.raw, err = s.file.SyscallConn(); err != nil {
		return err
	}
	return use(s)
}

// listen starts to receive ARP packets and neighbour advertisements.
func (s *segment) listen() error {
	return retryWhenReady(s.raw.Write, func(fd int) error {
		if err := sockopt.AttachFilter(fd, claimFilter); err != nil {
			return err
		}
		return unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: s.link.Index, Protocol: wire.NetworkOrder(unix.ETH_P_ALL)})
	})
}

func (s *segment) send(m message) error {
	if err := s.file.SetWriteDeadline(time.Now().Add(sendTimeout)); err != nil {
		return err
	}
	to := &unix.SockaddrLinklayer{Ifindex: s.link.Index, Protocol: wire.NetworkOrder(m.etherType), Halen: uint8(len(m.to))}
	copy(to.Addr[:], m.to[:])
	err := retryWhenReady(s.raw.Write, func(fd int) error { return unix.Sendto(fd, m.packet, 0, to) })
	if errors.Is(err, unix.ENOBUFS) {
		return nil // A drop in the driver is no worse than one on the wire.
	}
	return err
}

// collect records, until deadline, the MAC address that claims each key of owners. It ignores the
// node's own claims.
func (s *segment) collect(owners map[netip.Addr]netview.MAC, deadline time.Time) error {
	if err := s.file.SetReadDeadline(deadline); err != nil {
		return err
	}
	for {
		addr, mac, err := s.receive()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return nil
		}
		if err != nil {
			return err
		}
		if _, wanted := owners[addr]; wanted && !s.ownMACs[mac] {
			owners[addr] = mac
		}
	}
}

func (s *segment) receive() (claimed netip.Addr, by netview.MAC, err error) {
	err = retryWhenReady(s.raw.Read, func(fd int) error {
		var packet [advertLen]byte
		n, from, err := unix.Recvfrom(fd, packet[:], 0)
		if sender, ok := from.(*unix.SockaddrLinklayer); ok && sender.Pkttype != unix.PACKET_OUTGOING {
			claimed, by = claimedAddress(wire.NetworkOrder(sender.Protocol), packet[:n]), netview.MAC(sender.Addr[:])
		}
		return err
	})
	return claimed, by, err
}

// retryWhenReady makes a system call through the Read or Write of a [syscall.RawConn],
// which waits for the socket whenever the call would block.
func retryWhenReady(ready func(func(fd uintptr) bool) error, call func(fd int) error) error {
	var err error
	if waitErr := ready(func(fd uintptr) bool {
		err = call(int(fd))
		return !errors.Is(err, unix.EAGAIN)
	}); waitErr != nil {
		return waitErr
	}
	return err
}
