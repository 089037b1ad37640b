package l4_test

import (
	"fmt"
	"log"
	"net/netip"

	"github.com/lbd/lbd/pkg/l4"
)

// This learns, without privileges, that a service would be refused.
func ExampleSurvey() {
	placement, err := l4.Survey(l4.Options{NATPorts: []l4.PortRange{{First: 2000, Last: 2999}}}, []l4.Service{{
		Name:     "web",
		Listen:   []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:80")},
		Forward:  l4.DSR,
		Backends: []l4.Backend{{Address: netip.MustParseAddrPort("127.0.0.2:80"), Weight: 1}},
	}})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(placement.NATPorts, "NAT ports")
	fmt.Println(placement.RouteErr)
	// Output:
	// 1000 NAT ports
	// service "web": backend 127.0.0.2:80 is this node, which dsr cannot forward to; use forward: nat
}
