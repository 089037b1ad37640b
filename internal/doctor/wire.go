package doctor

import (
	"encoding/binary"
	"errors"
	"net"
	"time"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/sockopt"
)

// wire is a packet socket on an Ethernet link, which takes CAP_NET_RAW. It hears
// what the host's own stack would drop, such as a packet from one of its addresses.
type wire struct{ fd, link int }

// answersTo passes only ARP, ICMPv6 and TCP to one port, and none with a VLAN tag,
// so that a busy link cannot crowd out an answer.
func answersTo(port uint16) []bpf.Instruction {
	return []bpf.Instruction{
		/* 0 */ bpf.LoadExtension{Num: bpf.ExtVLANTagPresent},
		/* 1 */ bpf.JumpIf{Val: 0, SkipFalse: 11},
		/* 2 */ bpf.LoadExtension{Num: bpf.ExtProto},
		/* 3 */ bpf.JumpIf{Val: unix.ETH_P_ARP, SkipTrue: 8},
		/* 4 */ bpf.JumpIf{Val: unix.ETH_P_IP, SkipTrue: 5},
		/* 5 */ bpf.JumpIf{Val: unix.ETH_P_IPV6, SkipFalse: 7},
		/* 6 */ bpf.LoadAbsolute{Off: 6, Size: 1},
		/* 7 */ bpf.JumpIf{Val: unix.IPPROTO_ICMPV6, SkipTrue: 4},
		/* 8 */ bpf.LoadAbsolute{Off: ipv6HeaderLen + 2, Size: 2},
		/* 9 */ bpf.Jump{Skip: 1},
		/* 10 */ bpf.LoadAbsolute{Off: ipv4HeaderLen + 2, Size: 2},
		/* 11 */ bpf.JumpIf{Val: uint32(port), SkipFalse: 1},
		/* 12 */ bpf.RetConstant{Val: longestAnswer},
		/* 13 */ bpf.RetConstant{Val: 0},
	}
}

// longestAnswer is as much of a packet as is read.
const longestAnswer = 128

func openWire(link int, port uint16) (wire, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return wire{}, err
	}
	const roomForAnswers = 4 << 20
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, roomForAnswers) // later rounds make up for less
	if err := errors.Join(
		sockopt.AttachFilter(fd, answersTo(port)),
		unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: link, Protocol: networkOrder(unix.ETH_P_ALL)}),
	); err != nil {
		return wire{}, errors.Join(err, unix.Close(fd))
	}
	return wire{fd, link}, nil
}

func (w wire) close() { _ = unix.Close(w.fd) }

func networkOrder(v uint16) uint16 { return binary.NativeEndian.Uint16(be.AppendUint16(nil, v)) }

// send gives a full queue a moment, and then counts the frame as lost on the way.
func (w wire) send(f frame) error {
	to := &unix.SockaddrLinklayer{Ifindex: w.link, Protocol: networkOrder(f.etherType), Halen: macLen}
	copy(to.Addr[:], f.peer)
	for range 3 {
		if err := unix.Sendto(w.fd, f.packet, 0, to); !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.ENOBUFS) {
			return err
		}
		time.Sleep(time.Millisecond)
	}
	return nil
}

// listen hands over the frames that come in, for a time or until hear returns false.
func (w wire) listen(lasting time.Duration, hear func(frame) (more bool)) error {
	for end := time.Now().Add(lasting); time.Now().Before(end); {
		packet := make([]byte, longestAnswer)
		n, from, err := unix.Recvfrom(w.fd, packet, 0)
		if errors.Is(err, unix.EAGAIN) {
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(w.fd), Events: unix.POLLIN}}, int(max(time.Until(end).Milliseconds(), 1)))
			continue
		}
		if err != nil {
			return err
		}
		sender, ok := from.(*unix.SockaddrLinklayer)
		if ok && sender.Pkttype != unix.PACKET_OUTGOING && !hear(frame{net.HardwareAddr(sender.Addr[:macLen]), networkOrder(sender.Protocol), packet[:n]}) {
			break
		}
	}
	return nil
}
