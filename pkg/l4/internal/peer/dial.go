package peer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/lbd/lbd/internal/sleep"
)

const (
	// redialAfter is the interval between dials, even while the previous dial is unanswered. The kernel would
	// wait a second or more to retransmit a SYN.
	redialAfter = 250 * time.Millisecond
	// overlappingDials is how many dials to one peer may be in progress. They all time out together.
	overlappingDials = 4
)

// dialTCP dials from the node's own sync address. The kernel might otherwise choose a virtual
// address, which can move to another node.
func (n *Node) dialTCP(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	var dialer net.Dialer
	if own := addrPort(n.listener.Addr()).Addr(); own.Is4() == to.Addr().Is4() && !own.IsUnspecified() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(own, 0))
	}
	return dialer.DialContext(ctx, "tcp", to.String())
}

// dialPeer starts a dial every redialAfter, and returns the result of the first that finishes.
func (n *Node) dialPeer(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, overlappingDials*redialAfter)
	defer cancel()

	type outcome struct {
		conn net.Conn
		err  error
	}
	outcomes := make(chan outcome)
	for i := range overlappingDials {
		go func() {
			if i > 0 && sleep.For(ctx, time.Duration(i)*redialAfter) != nil {
				outcomes <- outcome{err: ctx.Err()}
				return
			}
			conn, err := n.dial(ctx, address)
			outcomes <- outcome{conn, err}
		}()
	}
	first := <-outcomes
	cancel()
	for range overlappingDials - 1 {
		if late := <-outcomes; late.err == nil {
			late.conn.Close()
		}
	}

	if first.err == nil {
		return first.conn, nil
	}
	if op, ok := errors.AsType[*net.OpError](first.err); ok {
		first.err = op.Err
	}
	return nil, fmt.Errorf("it cannot be reached (%w); check that lbd runs there with that node.sync.listen, and any firewall between", first.err)
}
