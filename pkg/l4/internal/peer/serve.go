package peer

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/sleep"
)

// acceptPause follows a failed accept, as when the process is out of files.
const acceptPause = 100 * time.Millisecond

func (n *Node) accept() {
	for {
		raw, err := n.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			n.inboundLog.write(slog.LevelWarn, "cannot accept a peer's connection", "error", err)
			if sleep.For(n.ctx, acceptPause) != nil {
				return
			}
			continue
		}

		from := addrPort(raw.RemoteAddr()).Addr()
		listed := slices.ContainsFunc(n.currentLinks(), func(l *link) bool { return l.address.Addr() == from })
		n.handshakes.add(handshake{raw, from, listed})
		n.running.Go(func() {
			// Only rejections are logged here. The dialling node logs a broken connection, since it
			// is the one that misses flows.
			if err := n.serve(raw); n.countRejection(err) != "" {
				n.inboundLog.write(slog.LevelWarn, "refused a caller on node.sync.listen", "from", from, "because", err)
			}
		})
	}
}

func addrPort(a net.Addr) netip.AddrPort {
	tcp, _ := a.(*net.TCPAddr)
	address := tcp.AddrPort()
	return netip.AddrPortFrom(address.Addr().Unmap(), address.Port())
}

// serve sends flows on an accepted connection until it ends, and returns why it ended.
func (n *Node) serve(raw net.Conn) error {
	// Closing the TLS connection instead could wait for the other end.
	defer raw.Close()
	ctx, cancel := context.WithCancel(n.ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { raw.Close() })

	conn, err := n.identity.server(raw)
	n.handshakes.remove(raw)
	if err != nil {
		return err
	}
	s := &sender{node: n, conn: conn, start: time.Now()}
	if conn.ConnectionState().NegotiatedProtocol != version1 {
		s.serving = n.serving
	}
	if err := helloOf(n.table).write(conn); err != nil {
		return err
	}
	if _, err := readHello(conn); err != nil {
		return err
	}

	if s.subscription = n.feed.subscribe(n.table.Slots()); s.subscription == nil {
		n.inboundLog.write(slog.LevelWarn, "refused a peer, as too many take this node's flows already", "from", raw.RemoteAddr(), "limit", maxSubscribers)
		return nil
	}
	n.running.Go(func() {
		defer cancel()
		defer n.feed.unsubscribe(s.subscription)
		if err := s.run(ctx); errors.Is(err, errTable) {
			n.inboundLog.write(slog.LevelWarn, "cannot send flows to a peer", "peer", raw.RemoteAddr(), "error", err)
		}
	})

	// A subscriber may read as slowly as it likes, as long as it sends heartbeats.
	for conn.SetDeadline(time.Now().Add(peerTimeout)) == nil {
		at, err := readHeartbeat(conn)
		if err != nil {
			return err
		}
		s.echo.Store(int64(at))
	}
	return errClosed
}
