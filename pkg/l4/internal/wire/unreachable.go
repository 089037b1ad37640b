package wire

import (
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"
)

// The types and codes of "port unreachable", from RFC 792 and RFC 4443.
var (
	portUnreachable4 = [2]byte{3, 3}
	portUnreachable6 = [2]byte{1, 4}
)

// PortUnreachable tells client that nothing took the UDP datagram with size bytes of
// payload that it sent to listen. The caller must limit the rate.
func (s *Sender) PortUnreachable(client, listen netip.AddrPort, size int) error {
	cause := udpDatagram(client, listen, make([]byte, size))
	err := cause.check()
	if err == nil {
		err = s.send(cause.portUnreachable())
	}
	if err != nil {
		return fmt.Errorf("tell %s that %s is unreachable: %w", client, listen, err)
	}
	return nil
}

// portUnreachable returns the error about d. It quotes only the IP and UDP headers,
// which is the least by which the sender can find its socket.
func (d datagram) portUnreachable() datagram {
	const icmpHeaderLen = 8
	packet := d.packet()
	message := append(make([]byte, icmpHeaderLen), packet[:len(packet)-len(d.payload)+udpHeaderLen]...)
	answer := datagram{d.dst, d.src, unix.IPPROTO_ICMPV6, defaultHops, message}
	if d.dst.Is4() {
		answer.protocol = unix.IPPROTO_ICMP
		copy(message, portUnreachable4[:])
		be.PutUint16(message[2:], checksum(message))
	} else {
		copy(message, portUnreachable6[:])
		be.PutUint16(message[2:], answer.checksum())
	}
	return answer
}
