package l4_test

import (
	"log"
	"net/netip"

	"github.com/lbd/lbd/pkg/l4"
)

// This has BIRD or FRR announce an address for as long as the node can serve it.
// Adding the address needs CAP_NET_ADMIN.
func ExampleBalancer_Attract() {
	balancer, err := l4.Open(l4.Options{Hook: l4.HookUserspace})
	if err != nil {
		log.Panic(err)
	}
	defer balancer.Close()

	err = balancer.Apply([]l4.Service{{
		Name:     "web",
		Listen:   []netip.AddrPort{netip.MustParseAddrPort("192.0.2.100:8080")},
		VIP:      l4.VIPRouted,
		Backends: []l4.Backend{{Address: netip.MustParseAddrPort("10.0.0.11:8080"), Weight: 1}},
	}})
	if err != nil {
		log.Panic(err)
	}
	balancer.Attract(true)  // 192.0.2.100/32 is on lo
	balancer.Attract(false) // and gone again
}
