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
	// redialAfter is the time from one dial to the next, answered or not. The
	// kernel would wait a second and more to repeat a SYN.
	redialAfter = 250 * time.Millisecond
	// overlappingDials is how many may be under way. They all time out together.
	overlappingDials = 4
)

func dialTCP(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	var dialer net.Dialer
	return dialer.DialContext(ctx, "tcp", address.String())
}

// reach returns the outcome of the first dial that has one.
func (n *Node) reach(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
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
