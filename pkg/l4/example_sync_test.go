package l4_test

import (
	"log"
	"net/netip"
	"os"
	"time"

	"github.com/lbd/lbd/pkg/l4"
)

// One of several nodes behind an ECMP router. It draws traffic once it has the others' flows.
func ExampleBalancer_Sync() {
	balancer, err := l4.Open(l4.Options{PinDir: "/run/web-bpf"})
	if err != nil {
		log.Panic(err)
	}
	defer balancer.Close()

	key, err := os.ReadFile("sync.key")
	if err != nil {
		log.Panic(err)
	}
	nodes := []netip.AddrPort{netip.MustParseAddrPort("10.0.0.2:9181"), netip.MustParseAddrPort("10.0.0.3:9181")}
	if err := balancer.Sync(&l4.SyncOptions{Listen: nodes[0], Peers: nodes, Key: key}); err != nil {
		log.Panic(err)
	}

	err = balancer.Apply([]l4.Service{{
		Name: "web", Listen: []netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:443")}, Forward: l4.IPIP, VIP: l4.VIPRouted,
		Backends: []l4.Backend{{Address: netip.MustParseAddrPort("10.1.0.11:443"), Weight: 1}},
	}})
	if err != nil {
		log.Panic(err)
	}
	for !balancer.Joined() {
		time.Sleep(50 * time.Millisecond)
	}
	balancer.Attract(true)
}
