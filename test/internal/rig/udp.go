package rig

import (
	"errors"
	"fmt"
	"net"
	"time"
)

// ServeUDP answers each datagram to an address with the backend's name and the sender.
func (b *Backend) ServeUDP(ip string) {
	b.T.Helper()
	b.AnswerUDP("udp", ip, func(_ int, from net.Addr) []byte { return fmt.Append(nil, b.Name, " sees ", from) })
}

// AnswerUDP replies to each datagram for which answer does not return nil, until the socket
// is closed or the test ends.
func (b *Backend) AnswerUDP(network, ip string, answer func(size int, from net.Addr) []byte) net.PacketConn {
	b.T.Helper()
	socket, err := b.Host.ListenPacket(network, net.JoinHostPort(ip, EchoPort))
	Check(b.T, err)
	b.T.Cleanup(func() { socket.Close() })
	go func() {
		for buffer := make([]byte, 64); ; {
			size, from, err := socket.ReadFrom(buffer)
			if err != nil {
				return
			}
			if reply := answer(size, from); reply != nil {
				_, _ = socket.WriteTo(reply, from) // The client notices a loss.
			}
		}
	}()
	return socket
}

// UDPFlow is a UDP session with a backend's [Backend.ServeUDP]. It never retransmits. If lbd loses the
// session, the answer changes, because it names the backend and the NAT port.
type UDPFlow struct {
	net.Conn
	answer string
}

// Ping sends a datagram, and checks that the answer is the same as the first one.
func (f *UDPFlow) Ping() error {
	_, err := f.Write([]byte("ping"))
	if err = errors.Join(err, f.SetReadDeadline(time.Now().Add(ReplyTimeout))); err != nil {
		return err
	}
	buffer := make([]byte, 128)
	n, err := f.Read(buffer)
	switch answer := string(buffer[:n]); {
	case err != nil:
		return err
	case f.answer == "":
		f.answer = answer
	case answer != f.answer:
		return fmt.Errorf("the session from %s got %q, and earlier %q", f.LocalAddr(), answer, f.answer)
	}
	return nil
}
