package daemon

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/pkg/l4"
)

// rehearseSync refuses an address that next could not listen on. A reload changes sync
// after the services, and by then there is no way back.
func rehearseSync(current, next *config.Sync) error {
	if next == nil {
		return nil
	}
	listen := next.Listen
	if current != nil {
		switch running := current.Listen; {
		case running == listen:
			return nil
		case running.Port() == listen.Port() && (running.Addr().IsUnspecified() || listen.Addr().IsUnspecified()):
			listen = netip.AddrPortFrom(listen.Addr(), 0) // lbd itself holds the port
		}
	}
	l, err := net.Listen("tcp", listen.String())
	if err != nil {
		return fmt.Errorf("node.sync.listen: %w; choose a free port on an address of this host", err)
	}
	return l.Close()
}

// prepareSync comes before next's services are applied. On a start or a handover it tells
// the data path of sync, which would otherwise reset the packets of the peers' flows.
func (c *controller) prepareSync(next *config.Sync) error {
	if c.config == nil {
		return c.tiers.path.Sync(syncOptions(next))
	}
	return rehearseSync(c.config.Node.Sync, next)
}

func syncOptions(s *config.Sync) *l4.SyncOptions {
	if s == nil {
		return nil
	}
	return &l4.SyncOptions{Listen: s.Listen, Peers: s.Peers, Key: s.Key}
}

// sync puts node.sync in force. It changes nothing if that is so already.
func (c *controller) sync() {
	err := c.tiers.path.Sync(syncOptions(c.config.Node.Sync))
	switch {
	case err != nil && c.syncErr == nil && !c.stopping.Load():
		c.log.Error("cannot put node.sync in force; will keep trying", "error", err)
	case err == nil && c.syncErr != nil:
		c.log.Info("node.sync is in force")
	}
	c.syncErr = err
}

// syncStatus is nil without node.sync. The caller holds c.mu.
func (c *controller) syncStatus(stats *l4.SyncStats) *admin.Sync {
	if c.config.Node.Sync == nil {
		return nil
	}
	if stats == nil {
		stats = &l4.SyncStats{}
	}
	status := &admin.Sync{
		Joined: c.syncErr == nil && c.tiers.path.Joined(), CutOff: c.isCutOff(), Copies: stats.Copies, Peers: []admin.Peer{},
		Sent: stats.Sent, Received: stats.Received, Skipped: byReason(stats.Skipped), Rejected: byReason(stats.Rejected),
	}
	if c.syncErr != nil {
		status.Error = c.syncErr.Error()
	}
	for _, p := range stats.Peers {
		peer := admin.Peer{Address: p.Address, Connected: p.Connected, Complete: p.Complete, Serving: p.Serving, LagSeconds: p.Lag.Seconds()}
		if p.Err != nil {
			peer.Error = p.Err.Error()
		}
		status.Peers = append(status.Peers, peer)
	}
	return status
}
