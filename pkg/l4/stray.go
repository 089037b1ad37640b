package l4

import (
	"context"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/sleep"
	"github.com/lbd/lbd/pkg/l4/internal/peer"
	"github.com/lbd/lbd/pkg/maps"
)

// strayInterval is how often the packets that wait for a peer's copy of their flow are looked at.
const strayInterval = 50 * time.Millisecond

// followStrays resets the senders of packets whose flow no peer has sent in time, until ctx
// ends. The data path would reset their next packet, but that may be long in coming.
func (b *Balancer) followStrays(ctx context.Context) {
	for sleep.For(ctx, strayInterval) == nil {
		b.ifApplied(func() { b.report("reset unknown connections", b.resetStrays()) })
	}
}

func (b *Balancer) resetStrays() error {
	if err := b.announceCopying(); err != nil || b.syncing.options == nil {
		return err
	}
	strays, err := b.kernel.maps.TakeStrays()
	for _, stray := range strays {
		_ = b.kernel.sender.Reset(stray.To, stray.From, stray.Ack, 0) // anyone can send a stray, from anywhere
	}
	return err
}

// announceCopying tells the data path whether copies of flows may come. The caller holds mu.
func (b *Balancer) announceCopying() error {
	if b.kernel == nil {
		return nil
	}
	inFirstRound := func(p peer.Status) bool { return p.Connected && !p.Complete }
	copying := maps.CopyingChanges
	switch {
	case b.syncing.options == nil:
		copying = maps.CopyingOff
	case slices.ContainsFunc(b.syncing.total().Peers, inFirstRound):
		copying = maps.CopyingAll
	}
	return b.kernel.maps.SetCopying(copying)
}
