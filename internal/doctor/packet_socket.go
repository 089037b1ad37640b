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

// packetSocket is a packet socket on an Ethernet link, which needs CAP_NET_RAW. It also receives packets
// that the host's own stack would drop, such as those from one of the host's own addresses.
type packetSocket struct{ fd, link int }

// answersTo returns a socket filter that accepts only untagged ARP, ICMPv6, and TCP to one port, so that
// other traffic on a busy link cannot fill the socket's buffer.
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

// longestAnswer is how many bytes of each packet are read.
const longestAnswer = 128

func openPacketSocket(link int, port uint16) (packetSocket, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return packetSocket{}, err
	}
	const roomForAnswers = 4 << 20
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, roomForAnswers) // If this fails, later rounds repeat the queries whose answers were lost.
	if err := errors.Join(
		sockopt.AttachFilter(fd, answersTo(port)),
		unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: link, Protocol: networkOrder(unix.ETH_P_ALL)}),
	); err != nil {
		return packetSocket{}, errors.Join(err, unix.Close(fd))
	}
	return packetSocket{fd, link}, nil
}

func (w packetSocket) close() { _ = unix.Close(w.fd) }

func networkOrder(v uint16) uint16 { return binary.NativeEndian.Uint16(be.AppendUint16(nil, v)) }

// send sends a frame. If the queue stays full for a few milliseconds, it drops the frame and returns no
// error.
func (w packetSocket) send(f frame) error {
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

// listen calls handle for each incoming frame, until the timeout or until handle returns false.
func (w packetSocket) listen(timeout time.Duration, handle func(frame) (more bool)) error {
	for end := time.Now().Add(timeout); time.Now().Before(end); {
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
		if ok && sender.Pkttype != unix.PACKET_OUTGOING && !handle(frame{net.HardwareAddr(sender.Addr[:macLen]), networkOrder(sender.Protocol), packet[:n]}) {
			break
		}
	}
	return nil
}
