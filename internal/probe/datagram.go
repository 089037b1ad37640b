package probe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/sockopt"
)

// DatagramWait is how long a datagram probe waits for an ICMP error. It is also the least time between two probes of
// one host. Linux limits the ICMP errors that it sends each peer to one a second, so faster probes of a closed port
// could get no error and pass.
const DatagramWait = 1100 * time.Millisecond

// Datagram sends the backend an empty UDP datagram from each of sources. The probe passes unless one of those
// datagrams causes an ICMP error. Datagram also sends one from the node's own address, so that the report can tell a
// closed port, which refuses every sender, from a firewall that rejects only a NAT source address.
func Datagram(backend netip.AddrPort, sources []Source) pool.Probe {
	report := pool.Probe{Address: backend, Datagram: true, Outcome: pool.Passed, Started: time.Now()}
	all := sources
	if !slices.ContainsFunc(all, func(s Source) bool { return !s.Addr.IsValid() }) {
		all = append(slices.Clip(all), Source{})
	}
	errs := make([]error, len(all))
	var sending sync.WaitGroup
	for i, source := range all {
		sending.Go(func() { errs[i] = sendEmpty(backend, source) })
	}
	sending.Wait()

	accepted := slices.Index(errs, nil)
	for i, source := range sources {
		switch err := errs[i]; {
		case err == nil:
			continue
		case isShortage(err, backend) || source.gone():
			report.Outcome, report.Detail = pool.Unsent, "cannot probe: "+describe(err)
		case accepted >= 0:
			report.Outcome, report.Detail = pool.Refused, fmt.Sprintf("refuses UDP datagrams from %s (%s), but not from %s",
				pool.DescribeSource(source.Addr), describeICMP(err), pool.DescribeSource(all[accepted].Addr))
		default:
			report.Outcome, report.Detail = pool.Refused, fmt.Sprintf("refuses UDP datagrams (%s)", describeICMP(err))
		}
		break
	}
	return report
}

// sendEmpty sends an empty datagram. It returns nil if the backend replies or stays silent, and otherwise
// the error.
func sendEmpty(backend netip.AddrPort, source Source) error {
	conn, err := dialUDP(backend, source)
	if err != nil {
		return err
	}
	defer conn.Close()
	waiting, cancel := withTimeout(context.Background(), DatagramWait)
	defer cancel()
	context.AfterFunc(waiting, func() { _ = conn.SetReadDeadline(time.Now()) })
	if _, err := conn.Write(nil); err != nil {
		return err
	}
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	return nil
}

func dialUDP(backend netip.AddrPort, source Source) (conn net.Conn, _ error) {
	dialer := net.Dialer{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		closed := socket.Control(func(fd uintptr) {
			// Without this, a socket is not told that the host is unreachable.
			if err = sockopt.QueueErrors(int(fd), backend.Addr(), true); err == nil && source.Addr.IsValid() {
				err = sharePort(int(fd))
			}
		})
		return errors.Join(closed, err)
	}}
	err := source.tryPorts(func(local netip.AddrPort) (err error) {
		if local.IsValid() {
			dialer.LocalAddr = net.UDPAddrFromAddrPort(local)
		}
		conn, err = dialer.Dial("udp", backend.String())
		return err
	})
	return conn, err
}

func describeICMP(err error) string {
	if errors.Is(err, syscall.ECONNREFUSED) {
		return "ICMP port unreachable"
	}
	return describe(err)
}
