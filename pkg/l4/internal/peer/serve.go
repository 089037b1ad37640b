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
			n.callerLog.write(slog.LevelWarn, "cannot accept a peer's connection", "error", err)
			if sleep.For(n.ctx, acceptPause) != nil {
				return
			}
			continue
		}

		from := addrPort(raw.RemoteAddr()).Addr()
		listed := slices.ContainsFunc(n.currentLinks(), func(l *link) bool { return l.address.Addr() == from })
		n.lobby.enter(caller{raw, from, listed})
		n.running.Go(func() {
			// A break is for the caller to report: it is the one that goes without.
			if err := n.serve(raw); n.countRejection(err) != "" {
				n.callerLog.write(slog.LevelWarn, "refused a caller on node.sync.listen", "from", from, "because", err)
			}
		})
	}
}

func addrPort(a net.Addr) netip.AddrPort {
	tcp, _ := a.(*net.TCPAddr)
	address := tcp.AddrPort()
	return netip.AddrPortFrom(address.Addr().Unmap(), address.Port())
}

// serve sends flows to one caller, and returns why the caller is gone.
func (n *Node) serve(raw net.Conn) error {
	// Closing the TLS connection instead could wait for the other end.
	defer raw.Close()
	ctx, cancel := context.WithCancel(n.ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { raw.Close() })

	conn, err := n.identity.answer(raw)
	n.lobby.leave(raw)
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

	if s.inbox = n.feed.subscribe(n.table.Slots()); s.inbox == nil {
		n.callerLog.write(slog.LevelWarn, "refused a peer, as too many take this node's flows already", "from", raw.RemoteAddr(), "limit", maxSubscribers)
		return nil
	}
	n.running.Go(func() {
		defer cancel()
		defer n.feed.unsubscribe(s.inbox)
		if err := s.run(ctx); errors.Is(err, errTable) {
			n.callerLog.write(slog.LevelWarn, "cannot send flows to a peer", "peer", raw.RemoteAddr(), "error", err)
		}
	})

	// A subscriber that beats may read as slowly as it likes.
	for conn.SetDeadline(time.Now().Add(deadAfter)) == nil {
		at, err := readBeat(conn)
		if err != nil {
			return err
		}
		s.echo.Store(int64(at))
	}
	return errClosed
}
