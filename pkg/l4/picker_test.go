package l4

import (
	"net/netip"
	"testing"
	"time"

	"github.com/lbd/lbd/pkg/l4/internal/relay"
	"github.com/lbd/lbd/pkg/maps"
)

// busyKernel answers chosenBackend only once its Apply has ended.
type busyKernel struct {
	userspaceForwarder
	asked, applied chan struct{}
}

func (k *busyKernel) chosenBackend(maps.Listener, netip.AddrPort) (netip.AddrPort, bool) {
	close(k.asked)
	<-k.applied
	return netip.AddrPort{}, false
}

// The pollers pick after a failed dial, and carry all other connections too.
func TestALaterPickDoesNotWaitForTheKernel(t *testing.T) {
	kernel := &busyKernel{asked: make(chan struct{}), applied: make(chan struct{})}
	defer close(kernel.applied)
	p, client := &picker{forwarder: kernel, refusals: new(refusals)}, netip.MustParseAddrPort("192.0.2.1:1024")
	p.set(new(frontend))
	go p.Pick(client, nil)
	<-kernel.asked

	picked := make(chan *relay.Claim, 1)
	go func() { picked <- p.Pick(client, []*relay.Upstream{{}}) }()
	select {
	case <-picked:
	case <-time.After(5 * time.Second):
		t.Error("the pick waits for the kernel's answer about another client")
	}
}
