// Package sockopt sets the socket options that the L4 tier, the probes and `lbd doctor` share.
package sockopt

import (
	"net/netip"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// QueueErrors turns the queue of ICMP errors on or off, for a socket that talks to peer. Without it, Linux
// does not report "host unreachable" or "network unreachable" to the socket.
func QueueErrors(fd int, peer netip.Addr, on bool) error {
	value := 0
	if on {
		value = 1
	}
	if peer.Is4() {
		return unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_RECVERR, value)
	}
	return unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_RECVERR, value)
}

// AttachFilter makes a socket receive only the packets that a classic BPF program accepts.
// The program must not be empty.
func AttachFilter(fd int, program []bpf.Instruction) error {
	assembled, err := bpf.Assemble(program)
	if err != nil {
		return err
	}
	filter := make([]unix.SockFilter, len(assembled))
	for i, in := range assembled {
		filter[i] = unix.SockFilter{Code: in.Op, Jt: in.Jt, Jf: in.Jf, K: in.K}
	}
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
}
