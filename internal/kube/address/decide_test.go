package address

import (
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/model"
)

var v4, v6, dualStack = []model.Family{model.IPv4}, []model.Family{model.IPv6}, []model.Family{model.IPv4, model.IPv6}

func addrs(texts ...string) (all []netip.Addr) {
	for _, text := range texts {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

func settings(networks ...string) Settings {
	s := Settings{LoadBalancers: &model.LoadBalancers{}}
	for _, network := range networks {
		s.Ranges = append(s.Ranges, model.RangeOf(netip.MustParsePrefix(network)))
	}
	return s
}

func service(name string) model.Origin {
	return model.Origin{Kind: model.KindService, Namespace: "n", Name: name, UID: name}
}

func asks(name string, families []model.Family, requested ...string) model.AddressRequest {
	return model.AddressRequest{Object: service(name), Families: families, Addresses: addrs(requested...), Forwarded: true}
}

func shares(key string, r model.AddressRequest) model.AddressRequest {
	r.SharingKey = key
	return r
}

func (s *State) add(name, addr string) {
	s.Claims = append(s.Claims, Claim{netip.MustParseAddr(addr), service(name), "loadBalancerClass=", uint64(len(s.Claims) + 1)})
}

func (s *State) write(d Decision) {
	s.Previous = d.Assigned
	s.Claims = append(slices.DeleteFunc(s.Claims, func(c Claim) bool { return slices.Contains(d.Unneeded, c) }), d.Create...)
}

// settle makes and frees claims until none is left to, and returns each object's addresses and failure.
func (s *State) settle() string {
	for {
		d := s.Decide()
		if s.write(d); len(d.Create)+len(d.Unneeded) == 0 {
			break
		}
	}
	var lines []string
	for object, a := range s.Previous {
		if object.Kind == KindSource {
			object.Name = "source"
		}
		lines = append(lines, strings.TrimSpace(fmt.Sprint(object.Name, " ", a.Addresses, " ", a.Cause)))
	}
	slices.Sort(lines)
	return strings.Join(lines, "; ")
}

func TestDecide(t *testing.T) {
	type requests = []model.AddressRequest
	for name, c := range map[string]struct {
		requests requests
		edit     func(*State)
		want     string
	}{
		"the lowest of each family": {
			requests: requests{asks("a", dualStack), asks("b", v4), asks("c", v6)}, want: "a [10.0.0.0 fd00::]; b [10.0.0.1]; c [fd00::1]",
		},
		"a requested address comes before any, and meets its family": {
			requests: requests{asks("a", v4), asks("b", dualStack, "10.0.0.0")}, want: "a [10.0.0.1]; b [10.0.0.0 fd00::]",
		},
		"the older object gets a requested address": {
			requests{asks("a", nil, "10.0.0.1"), asks("b", nil, "10.0.0.1")}, func(s *State) { s.Requests[0].Created = time.Unix(1, 0) },
			"a [] 10.0.0.1 belongs to the Service n/b; b [10.0.0.1]",
		},
		"a claim comes before age": {
			requests{asks("a", nil, "10.0.0.1"), asks("b", v4)}, func(s *State) { s.add("b", "10.0.0.1") },
			"a [] 10.0.0.1 belongs to the Service n/b; b [10.0.0.1]",
		},
		"a request outside the ranges": {
			requests: requests{asks("a", dualStack, "10.9.9.9")}, want: "a [fd00::] 10.9.9.9 is not in lbd's kubernetes.addresses",
		},
		"two objects swap addresses": {
			requests{asks("a", nil, "10.0.0.1"), asks("b", nil, "10.0.0.0")}, func(s *State) { s.add("a", "10.0.0.0"); s.add("b", "10.0.0.1") },
			"a [10.0.0.1]; b [10.0.0.0]",
		},
		"a former address is kept if it is usable": {
			requests{asks("a", v4), asks("b", v4)}, func(s *State) { s.Requests[1].Former = addrs("192.0.2.1", "10.0.0.0") },
			"a [10.0.0.1]; b [10.0.0.0]",
		},
		"a spent range": {
			requests: requests{asks("a", v4), asks("b", v4), asks("c", dualStack)},
			want:     "a [10.0.0.0]; b [10.0.0.1]; c [fd00::] every IPv4 address in lbd's kubernetes.addresses is in use",
		},
		"a family with no range": {
			requests{asks("a", dualStack), asks("b", dualStack), asks("c", v6)}, func(s *State) { s.Ranges, s.Requests[1].EveryFamily = s.Ranges[:1], true },
			"a [10.0.0.0]; b [10.0.0.1] lbd's kubernetes.addresses has no IPv6 range; c [] lbd's kubernetes.addresses has no IPv6 range",
		},
		"a range has shrunk": {
			requests{asks("a", v4)}, func(s *State) {
				s.add("a", "10.0.0.9")
				s.Previous = Assigned{service("a"): {Addresses: addrs("10.0.0.9")}}
			},
			"a [10.0.0.0]",
		},
		"the earlier of two claims wins": {
			requests{asks("a", v4)}, func(s *State) { s.add("a", "10.0.0.1"); s.add("a", "10.0.0.0"); slices.Reverse(s.Claims) }, "a [10.0.0.1]",
		},
		"another installation's claim stays": {
			requests{asks("a", nil, "10.0.0.0"), asks("b", v4)}, func(s *State) { s.add("x", "10.0.0.0"); s.Claims[0].Controller = "loadBalancerClass=x" },
			"a [] 10.0.0.0 was claimed by an lbd with another class or controllerName; b [10.0.0.1]",
		},
		"freed addresses go last, in the order of their freeing": {
			requests{asks("a", dualStack), asks("b", v4)},
			func(s *State) {
				s.Freed = map[netip.Addr]time.Time{}
				for i, a := range addrs("10.0.0.1", "10.0.0.0", "fd00::") {
					s.Freed[a] = time.Unix(int64(i), 0)
				}
			},
			"a [10.0.0.1 fd00::1]; b [10.0.0.0]",
		},
		"a network's own addresses": {
			requests{asks("a", dualStack), asks("b", nil, "10.0.0.0")},
			func(s *State) {
				s.ReserveNetwork(netip.MustParsePrefix("10.0.0.7/24"))
				s.ReserveNetwork(netip.MustParsePrefix("fd00::7/64"))
			},
			"a [10.0.0.1 fd00::1]; b [] 10.0.0.0 is in use in lbd's config file, or stands for a whole network",
		},
		"a NAT source only for a family that is forwarded": {
			requests{asks("a", v4), asks("b", v6)}, func(s *State) { s.MovesFlows, s.Requests[1].Forwarded = true, false },
			"a [10.0.0.1]; b [fd00::]; source [10.0.0.0]",
		},
		"objects with one key share an address": {
			requests: requests{shares("k", asks("a", v4, "10.0.0.1")), shares("k", asks("b", v4, "10.0.0.1")), shares("x", asks("c", v4, "10.0.0.1"))},
			want:     "a [10.0.0.1]; b [10.0.0.1]; c [] 10.0.0.1 belongs to the Service n/a",
		},
		"objects with one key go on sharing the address in their statuses": {
			requests{shares("k", asks("a", v4)), shares("k", asks("b", v4))},
			func(s *State) { s.Requests[0].Former, s.Requests[1].Former = addrs("10.0.0.1"), addrs("10.0.0.1") },
			"a [10.0.0.1]; b [10.0.0.1]",
		},
		"sharing ends with the key": {
			requests{shares("k", asks("a", v4, "10.0.0.1")), shares("k", asks("b", v4, "10.0.0.1"))}, func(s *State) { s.settle(); s.Requests[0].SharingKey = "" },
			"a [10.0.0.1]; b [] 10.0.0.1 belongs to the Service n/a",
		},
		"the NAT source stays when Gateways are turned on": {
			requests{asks("a", v4)}, func(s *State) {
				s.MovesFlows = true
				s.settle()
				s.Gateways = &model.Gateways{ControllerName: "example.com/lbd"}
			},
			"a [10.0.0.1]; source [10.0.0.0]",
		},
		"the NAT source stays when Gateways are turned off": {
			requests{asks("a", v4)}, func(s *State) {
				s.MovesFlows, s.Gateways = true, &model.Gateways{ControllerName: "example.com/lbd"}
				s.settle()
				s.Gateways = nil
			},
			"a [10.0.0.1]; source [10.0.0.0]",
		},
		"the NAT source goes with the last object": {
			requests{asks("a", v4)}, func(s *State) { s.MovesFlows = true; s.settle(); s.Requests = nil }, "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := State{Settings: settings("10.0.0.0/31", "fd00::/48"), Requests: c.requests}
			if c.edit != nil {
				c.edit(&s)
			}
			if got := s.settle(); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestAnAddressIsUsedOnlyOnceClaimedAndThenOutlivesItsLease(t *testing.T) {
	s := State{Settings: settings("10.0.0.0/30"), Requests: []model.AddressRequest{asks("b", v4)}}
	if d := s.Decide(); len(d.Assigned) > 0 {
		t.Errorf("before the claim: %v", d.Assigned)
	}
	s.settle()
	s.Claims, s.Requests = nil, append(s.Requests, asks("a", nil, "10.0.0.0"))
	d := s.Decide()
	if !slices.Equal(d.Assigned[service("b")].Addresses, addrs("10.0.0.0")) || len(d.Create) != 1 || d.Create[0].Object != service("b") {
		t.Errorf("after the Lease was deleted: %+v", d)
	}
}

func TestASharedAddressOutlivesTheObjectThatClaimedIt(t *testing.T) {
	s := State{Settings: settings("10.0.0.0/30"), Requests: []model.AddressRequest{
		shares("k", asks("a", v4, "10.0.0.1")), asks("b", v4, "10.0.0.1"), shares("k", asks("c", v4, "10.0.0.1")), shares("k", asks("d", v4, "10.0.0.1")),
	}}
	s.settle()
	s.Requests = s.Requests[1:]
	for round := range 3 {
		d := s.Decide()
		for name, want := range map[string][]netip.Addr{"b": nil, "c": addrs("10.0.0.1"), "d": addrs("10.0.0.1")} {
			if got := d.Assigned[service(name)].Addresses; !slices.Equal(got, want) {
				t.Errorf("in round %d, %s has %v", round, name, got)
			}
		}
		s.write(d)
	}
	if len(s.Claims) != 1 || s.Claims[0].Object != service("c") {
		t.Errorf("the claims are %v", s.Claims)
	}
}

func TestFreeAddressesAreCounted(t *testing.T) {
	s := State{Settings: settings("10.0.0.0/30", "10.0.1.0/31", "fd00::/8"), Requests: []model.AddressRequest{asks("a", dualStack)}}
	s.ReserveNetwork(netip.MustParsePrefix("10.0.0.7/24"))
	s.settle()
	if got := s.Decide().Free; !maps.Equal(got, map[model.Family]int64{model.IPv4: 4, model.IPv6: math.MaxInt64}) {
		t.Errorf("got %v", got)
	}
}

func TestRememberedLeavesOutWhatTheSettingsRuleOut(t *testing.T) {
	s := State{Settings: settings("10.0.0.0/30", "fd00::/64"), Requests: []model.AddressRequest{asks("a", dualStack)}}
	s.MovesFlows = true
	s.settle()
	s.MovesFlows, s.Ranges = false, s.Ranges[:1]
	if got := s.Remembered(); len(got) != 1 || !slices.Equal(got[service("a")].Addresses, addrs("10.0.0.1")) {
		t.Errorf("got %v", got)
	}
}
