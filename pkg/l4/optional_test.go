package l4_test

import (
	"net/netip"
	"testing"

	"github.com/lbd/lbd/pkg/l4"
)

func optional(name string, listen netip.AddrPort, addresses ...netip.AddrPort) l4.Service {
	s := named(name, listen, addresses...)
	s.Optional = true
	return s
}

func TestOnlyOptionalServicesAreRejected(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookUserspace})
	taken, first, second := r.node.at(ipv4, 22), r.node.at(ipv4, 23), r.node.at(ipv4, 24)
	one, two := r.one.at(ipv4, port), r.two.at(ipv4, port)
	r.serveTCP(t, r.node, "node", taken.String())
	expectRejected := func(want string, services ...l4.Service) {
		t.Helper()
		rejected, err := r.ApplyPartial(services, isOptional)
		must(t, err)
		expectEqual(t, "the rejected", culprits(rejected), want)
	}

	expectRejected("[bad]", named("required", first, one), optional("bad", taken, one), optional("good", second, one))
	r.client.reach(t, "one", l4.TCP, second)

	_, err := r.ApplyPartial([]l4.Service{named("required", taken, one), optional("good", second, two)}, isOptional)
	expectError(t, err, "address already in use")
	r.client.reach(t, "one", l4.TCP, second)

	// An optional service gives way although it is in force: as a listener, as another's backend, and with its own backend.
	expectRejected("[good]", named("required", second, two), optional("good", second, one))
	r.client.reach(t, "two", l4.TCP, second)
	expectRejected("[]", optional("good", second, one, first))
	expectRejected("[good/"+first.String()+"]", named("required", first, two), optional("good", second, one, first))
	expectRejected("[good]", named("required", first, two, second), optional("good", second, one))
}

// A pod on the node has a veth of its own, with offloads, and may be a client of its own service.
func TestAnOptionalServiceReachesPodsOnTheNodeUnderXDP(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookXDP})
	r.holdVIPs(t)
	gateway := place{9, 1}
	pod := &machine{r.lab.Host("pod"), place{9, 2}}
	r.lab.Connect(r.node.Host, "veth0", pod.Host, "eth0")
	for i := range gateway.prefixes() {
		r.node.AddAddress("veth0", gateway.prefixes()[i])
		pod.AddAddress("eth0", pod.prefixes()[i])
	}
	pod.routeVia(gateway)
	must(t, r.lab.Err())
	r.serve(t, pod, "pod", pod.both(port)...)
	s := service(l4.NAT, pod)
	s.Optional = true

	r.applyWithUDP(t, s)
	r.expectInterfaces(t, "[{eth0 xdp} {veth0 tc}]")
	eachKind(t, func(t *testing.T, protocol l4.Protocol, f family) {
		r.client.reach(t, "pod", protocol, natVIP.at(f, port))
		expectEqual(t, "the proxied connections", r.load(t).proxied, 0)
	})
	// The pod's own connections must meet the node's netfilter rules, as proxied ones do.
	r.expectProxied(t, s, "pod", pod)
}
