package healthcheck

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbd/lbd/internal/probe"
)

func TestTheBackendsOfOneHostTakeTurnsAtDatagramProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d datagramProbes
		sent, host := make(chan int, 100), netip.IPv6Loopback()
		for range 2 { // A second call starts no second goroutine.
			d.set(map[netip.Addr][]datagramProbe{host: {func() { sent <- 0 }, func() { sent <- 1 }}})
		}
		time.Sleep(3*probe.DatagramWait + time.Millisecond)
		d.set(map[netip.Addr][]datagramProbe{})
		time.Sleep(time.Minute)
		if len(sent) != 4 || <-sent != 0 || <-sent != 1 || <-sent != 0 {
			t.Error("the two did not alternate, one in each wait, until they were stopped")
		}
	})
}
