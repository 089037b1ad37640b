package l4_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"

	"github.com/lbd/lbd/pkg/l4"
)

// This moves a service from one backend to another. With HookAuto and a PinDir,
// the same calls forward in the kernel.
func Example() {
	blue, green := greeter("blue"), greeter("green")
	defer blue.Close()
	defer green.Close()

	balancer, err := l4.Open(l4.Options{Hook: l4.HookUserspace})
	if err != nil {
		log.Panic(err)
	}
	defer balancer.Close()

	listen := freeAddress()
	for _, greenWeight := range []uint32{0, 1} {
		err := balancer.Apply([]l4.Service{{
			Name:   "web",
			Listen: []netip.AddrPort{listen},
			Backends: []l4.Backend{
				{Address: addressOf(blue), Weight: 1 - greenWeight},
				{Address: addressOf(green), Weight: greenWeight},
			},
		}})
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(fetch(listen))
	}
	// Output:
	// blue
	// green
}

func ExampleBalancer_Stats() {
	small, large := greeter("small"), greeter("large")
	defer small.Close()
	defer large.Close()

	balancer, err := l4.Open(l4.Options{Hook: l4.HookUserspace})
	if err != nil {
		log.Panic(err)
	}
	defer balancer.Close()

	listen := freeAddress()
	err = balancer.Apply([]l4.Service{{
		Name:     "web",
		Listen:   []netip.AddrPort{listen},
		Balance:  l4.LeastConn,
		Backends: []l4.Backend{{Address: addressOf(small), Weight: 1}, {Address: addressOf(large), Weight: 3}},
	}})
	if err != nil {
		log.Panic(err)
	}
	for range 8 {
		conn, err := net.Dial("tcp", listen.String())
		if err != nil {
			log.Panic(err)
		}
		defer conn.Close()
		_, _ = io.ReadAll(conn) // the connection stays open in the other direction
	}

	stats, err := balancer.Stats()
	if err != nil {
		log.Panic(err)
	}
	for _, backend := range stats.Backends {
		fmt.Println(backend.Service, backend.Connections)
	}
	// Output:
	// web 2
	// web 6
}

// Four connections are made while one backend is out, and two would be reset once it is back.
func ExampleBalancer_Rebalance() {
	full, empty := greeter("full"), greeter("empty")
	defer full.Close()
	defer empty.Close()

	balancer, err := l4.Open(l4.Options{Hook: l4.HookUserspace})
	if err != nil {
		log.Panic(err)
	}
	defer balancer.Close()

	web := l4.Service{
		Name:     "web",
		Listen:   []netip.AddrPort{freeAddress()},
		Backends: []l4.Backend{{Address: addressOf(full), Weight: 1}, {Address: addressOf(empty)}},
	}
	if err := balancer.Apply([]l4.Service{web}); err != nil {
		log.Panic(err)
	}
	for range 4 {
		defer hold(web.Listen[0]).Close()
	}
	web.Backends[1].Weight = 1
	if err := balancer.Apply([]l4.Service{web}); err != nil {
		log.Panic(err)
	}

	shifts, err := balancer.Rebalance(context.Background(), "web", l4.RebalanceOptions{DryRun: true})
	if err != nil {
		log.Panic(err)
	}
	for _, shift := range shifts {
		fmt.Println("had", shift.Before, "loses", shift.Reset, "will have", shift.After)
	}
	// Output:
	// had 4 loses 2 will have 2
	// had 0 loses 0 will have 2
}

func ExampleBalancer_Flows() {
	server := greeter("server")
	defer server.Close()

	balancer, err := l4.Open(l4.Options{Hook: l4.HookUserspace})
	if err != nil {
		log.Panic(err)
	}
	defer balancer.Close()

	listen := freeAddress()
	err = balancer.Apply([]l4.Service{{Name: "web", Listen: []netip.AddrPort{listen}, Backends: []l4.Backend{{Address: addressOf(server), Weight: 1}}}})
	if err != nil {
		log.Panic(err)
	}
	defer hold(listen).Close()

	for flow, err := range balancer.Flows("web") {
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(flow.Service, flow.Protocol, flow.Client.Addr(), flow.Backend == addressOf(server))
	}
	// Output: web tcp 127.0.0.1 true
}

func ExampleDivert() {
	balancer, err := l4.Open(l4.Options{Hook: l4.HookUserspace})
	if err != nil {
		log.Panic(err)
	}
	defer balancer.Close()

	listen := freeAddress()
	err = balancer.Apply([]l4.Service{{
		Name:   "web",
		Listen: []netip.AddrPort{listen},
		Divert: &l4.Divert{
			Sources: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")},
			Percent: 100,
			Serve: func(conn net.Conn) {
				defer conn.Close()
				fmt.Fprint(conn, "served in this process")
			},
		},
	}})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(fetch(listen))
	// Output: served in this process
}

// After a restart, the pinned weights stand in until the caller's own health
// checks have something to say.
func ExampleBalancer_Backends() {
	balancer, err := l4.Open(l4.Options{PinDir: "/run/lbd-bpf"})
	if err != nil {
		log.Panic(err)
	}
	defer balancer.Close() // the kernel goes on forwarding

	listen := netip.MustParseAddrPort("192.0.2.100:6443")
	backends := balancer.Backends(l4.TCP, listen)
	if len(backends) == 0 {
		backends = []l4.Backend{{Address: netip.MustParseAddrPort("192.0.2.11:6443"), Weight: 1}}
	}
	if err := balancer.Apply([]l4.Service{{Name: "kube-api", Listen: []netip.AddrPort{listen}, Backends: backends}}); err != nil {
		log.Panic(err)
	}
}

// greeter starts a server that sends its name and hangs up.
func greeter(name string) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			fmt.Fprint(conn, name)
			conn.Close()
		}
	}()
	return listener
}

func addressOf(listener net.Listener) netip.AddrPort {
	return listener.Addr().(*net.TCPAddr).AddrPort()
}

func freeAddress() netip.AddrPort {
	listener := greeter("")
	defer listener.Close()
	return addressOf(listener)
}

// hold returns a connection that has been greeted, and is still open in the other direction.
func hold(address netip.AddrPort) net.Conn {
	conn, err := net.Dial("tcp", address.String())
	if err != nil {
		log.Panic(err)
	}
	if _, err := io.ReadAll(conn); err != nil {
		log.Panic(err)
	}
	return conn
}

func fetch(address netip.AddrPort) string {
	conn, err := net.Dial("tcp", address.String())
	if err != nil {
		log.Panic(err)
	}
	defer conn.Close()
	text, err := io.ReadAll(conn)
	if err != nil {
		log.Panic(err)
	}
	return string(text)
}

// This clears what an earlier Balancer may have pinned. Here there is nothing.
func ExampleDetach() {
	fmt.Println(l4.Detach("/run/example-bpf"))
	// Output: <nil>
}
