package maps

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/limit"
)

// flowRig is for what does not depend on hook or family.
func flowRig(t *testing.T, path Path, maxFlows, natPorts int) *rig {
	t.Helper()
	r := newRig(t, openMaps(t, maxFlows), hookXDP, ipv4, path, false)
	r.config.NATPorts = nil
	for i := range natPorts {
		r.config.NATPorts = append(r.config.NATPorts, r.nat.Port()+uint16(i))
	}
	r.apply()
	return r
}

func (r *rig) wantFlows(want int) {
	r.Helper()
	var sum int
	for _, t := range r.frontend().Targets {
		sum += r.OpenFlows(TargetKey{r.listener(), t.Backend})
	}
	if got := r.counters().Flows; got != want || sum != want {
		r.Fatalf("the table has %d flows and its targets %d, want %d", got, sum, want)
	}
}

func (r *rig) wantHalfOpen(want uint32) {
	r.Helper()
	var occupancy bpfOccupancy
	must(r.T, r.objects.Occupancy.Lookup(singleKey, &occupancy))
	if occupancy.HalfOpen != want {
		r.Errorf("%d flows are counted as half-open, want %d", occupancy.HalfOpen, want)
	}
}

func (r *rig) close(c connection) {
	r.Helper()
	r.forward(c.up.with(fin|ack, clientNext, backendNext))
	if r.path == PathNAT {
		r.forward(c.down.with(fin|ack, backendNext, clientNext+1))
	}
}

func (r *rig) slotsInUse() (n int) {
	for range r.slots() {
		n++
	}
	return n
}

func TestWhatEndsANATFlow(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 100)
	clientFIN := func(c connection) segment { return c.up.with(fin|ack, clientNext, backendNext) }
	backendFIN := func(c connection) segment { return c.down.with(fin|ack, backendNext, clientNext) }
	open := 0

	for i, row := range []struct {
		name    string
		packets func(connection) []segment
		ends    bool
	}{
		{"the client's FIN, twice", func(c connection) []segment { return []segment{clientFIN(c), clientFIN(c)} }, false},
		{"the backend's FIN", func(c connection) []segment { return []segment{backendFIN(c)} }, false},
		{"both FINs", func(c connection) []segment { return []segment{backendFIN(c), clientFIN(c)} }, true},
		{"the client's reset", func(c connection) []segment { return []segment{c.up.with(rst, clientNext, 0)} }, true},
		{"the backend's reset", func(c connection) []segment { return []segment{c.down.with(rst, backendNext, 0)} }, true},
		{"a guessed reset", func(c connection) []segment { return []segment{c.up.with(rst, 1<<30, 0)} }, false},
		{"a stray reset from the backend", func(c connection) []segment { return []segment{c.down.with(rst, 1<<30, 0)} }, false},
		{"both FINs, around a repeated SYN-ACK", func(c connection) []segment {
			return []segment{clientFIN(c), c.down.with(syn|ack, backendNext-1, clientNext), backendFIN(c)}
		}, true},
		{"a new SYN that is refused", func(c connection) []segment {
			return []segment{c.up.with(syn, 1<<30, 0), c.down.with(rst|ack, 1<<31, 1<<30+1)}
		}, true},
		{"a guessed SYN", func(c connection) []segment { return []segment{c.up.with(syn, 1<<30, 0)} }, false},
	} {
		c := r.connect(i)
		for _, s := range row.packets(c) {
			r.forward(s)
		}
		if !row.ends {
			open++
		}
		if got := r.counters().Flows; got != open {
			t.Fatalf("after %s: %d flows, want %d", row.name, got, open)
		}
		// The last ACK and retransmissions still get through.
		r.forward(c.up)
		r.forward(c.down)
	}
}

// wantExpected aborts the only flow, which must be open and expect these numbers.
func (r *rig) wantExpected(fromClient, fromBackend uint32) {
	r.Helper()
	flows, _, err := r.Abort([]TargetKey{r.key(0)}, 0)
	must(r.T, err)
	if len(flows) != 1 || flows[0].Finishing || flows[0].BackendExpects != fromClient || flows[0].ClientExpects != fromBackend {
		r.Errorf("aborted %+v, want one open flow at %d and %d", flows, fromClient, fromBackend)
	}
}

func TestAFlowFollowsOnlyBelievableSequenceNumbers(t *testing.T) {
	const far = 1 << 30
	r := flowRig(t, PathDSR, 64, 0)

	// A stray segment changes nothing.
	r.forward(r.connect(0).up.with(fin|ack, far, far))
	r.wantExpected(clientNext, backendNext)

	// A new connection takes the tuple of one that vanished, open or half-open.
	for _, start := range []func() connection{
		func() connection { return r.connect(1) },
		func() connection { return r.begin(r.opening(2)) },
	} {
		up := start().up
		r.forward(up.with(syn, far-1, 0))
		r.forward(up.with(ack, far, 7).carrying(10))
		r.wantExpected(far+10, 7)
	}
}

func TestAResetForAnEarlierUserOfTheNATPortEndsNothing(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 1)
	down := r.begin(r.opening(0)).down
	r.forward(down.with(rst|ack, 0, 1<<30))
	r.wantFlows(1)
	r.forward(down.with(rst|ack, 0, clientNext)) // there is no other backend to try
	r.wantFlows(0)
}

func TestAFlowBelongsToOneFrontend(t *testing.T) {
	r := flowRig(t, PathDSR, 64, 0)
	for port := range uint16(40) {
		other := Listener{Address: netip.AddrPortFrom(r.vip.Addr(), 1+port)}
		r.config.Frontends = append(r.config.Frontends, Frontend{Listener: other, IdleTimeout: time.Hour})
	}
	r.apply()

	// Two keys have the same bucket and tag about once in 500.
	for i := range 200 {
		c := r.connect(i)
		for _, other := range r.config.Frontends[1:] {
			if r.goesOn(c.up.between(c.up.src, other.Address)) {
				t.Fatalf("a packet from %v to %v was forwarded", c.up.src, other.Address)
			}
		}
		r.close(c)
	}
}

func TestADirectFlowNeedsAListener(t *testing.T) {
	r := flowRig(t, PathDirect, 64, 0)
	if verdict, _ := r.run(arriving(r.opening(0).bytes())); verdict != sent || r.counters().Refused != 1 {
		t.Error("with neither a listener nor a relay, the flow was not refused")
	}

	var config net.ListenConfig
	config.SetMultipathTCP(false)
	relay, err := config.Listen(t.Context(), "tcp4", "127.0.0.1:0")
	must(t, err)
	defer relay.Close()
	must(t, r.SetRelay(r.listener(), relay.(*net.TCPListener)))
	relayed := func(client int) bool {
		first := r.opening(client)
		r.wantPassed(arriving(first.bytes()))
		_, ok := r.HandOver(r.listener(), first.src)
		return ok
	}
	if !relayed(0) {
		t.Error("with no listener, the flow was not left to the relay")
	}

	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{Port: int(r.vip.Port())})
	must(t, err)
	defer listener.Close()
	if relayed(1) {
		t.Error("the flow was left to the relay in spite of a listener")
	}
}

func TestAHalfClosedDSRFlowKeepsItsBackend(t *testing.T) {
	r := flowRig(t, PathDSR, 64, 0)
	c := r.connect(0)
	r.close(c)
	r.wantFlows(0)

	r.weigh(0, 1)
	r.wantSent(arriving(c.up.bytes()), toBackend(c.up.bytes()))
	if again := r.connect(0); again.backend != 1 {
		t.Error("a new connection from the same port went to the drained backend")
	}
}

func TestAFlowSticksWhileNewOnesFollowTheWeights(t *testing.T) {
	for _, path := range []Path{PathNAT, PathDSR} {
		t.Run(map[Path]string{PathNAT: "nat", PathDSR: "dsr"}[path], func(t *testing.T) {
			r := flowRig(t, path, 8192, 8000)
			r.weigh(1, 3)
			var all []connection
			for i := range 4000 {
				all = append(all, r.connect(i))
			}
			if light := r.OpenFlows(r.key(0)); light < 900 || light > 1100 {
				t.Errorf("a quarter of the weight got %d of 4000 flows", light)
			}

			r.weigh(0, 0, 1)
			for _, c := range all {
				if got := int(r.forward(c.up)[5] - backendMAC[5]); got != c.backend {
					t.Fatalf("%v moved from backend %d to %d", c.up.src, c.backend, got)
				}
			}
			if c := r.connect(4000); c.backend != 2 {
				t.Errorf("a new flow went to backend %d", c.backend)
			}
		})
	}
}

func TestLeastConnHoldsThroughABurst(t *testing.T) {
	r := flowRig(t, PathNAT, 4096, 4000)
	r.frontend().Balance = BalanceLeastConn
	r.weigh(1, 0, 0)
	for i := range 30 {
		r.connect(i)
	}
	r.weigh(1, 1, 2)
	r.SetRelayed(r.key(1), 10)

	// No handshake is finished, and each SYN must count at once.
	for i := range 160 {
		r.begin(r.opening(30 + i))
	}
	got := []int{r.OpenFlows(r.key(0)), r.OpenFlows(r.key(1)), r.OpenFlows(r.key(2))}
	if want := []int{50, 40, 100}; !slices.Equal(got, want) {
		t.Errorf("got %v flows, want %v", got, want)
	}
}

// The data path considers eight backends at a time.
func TestLeastConnConsidersEveryBackendOfALargePool(t *testing.T) {
	const backends = 21
	r := flowRig(t, PathDSR, 4096, 0)
	r.frontend().Balance = BalanceLeastConn
	r.weigh(slices.Repeat([]uint32{1}, backends)...)
	for round := range 20 {
		chosen := map[int]bool{}
		for i := range backends {
			chosen[r.connect(round*backends+i).backend] = true
		}
		if len(chosen) != backends {
			t.Fatalf("in round %d, %d connections went to %d backends", round, backends, len(chosen))
		}
	}
}

func TestLeastConnFillsAnIdlePoolByWeight(t *testing.T) {
	r := flowRig(t, PathDSR, 4096, 0)
	r.frontend().Balance = BalanceLeastConn
	r.weigh(1, 3)
	for i := range 2000 {
		r.close(r.connect(i))
	}
	if light := r.counters().Traffic[r.key(0)].Opened; light < 430 || light > 570 {
		t.Errorf("a quarter of the weight got %d of 2000 connections", light)
	}
}

func TestAnUnansweredSYNMovesOffABackendThatLeft(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 100)
	first := r.begin(r.opening(0))
	r.forward(r.opening(0).with(rst, 12345, 0))
	if again := r.begin(r.opening(0)); again.down.dst != first.down.dst {
		t.Errorf("a repeated SYN changed its source from %v to %v", first.down.dst, again.down.dst)
	}
	r.weigh(0, 1)
	if moved := r.begin(r.opening(0)); moved.backend != 1 {
		t.Error("the SYN went to the backend that left")
	}
	r.wantFlows(1)
}

func TestOnlyANewSYNMovesAnOpenFlowOffABackendThatLeft(t *testing.T) {
	r := flowRig(t, PathDSR, 64, 0)
	r.connect(0)
	r.weigh(0, 1)
	if late := r.begin(r.opening(0)); late.backend != 0 {
		t.Error("a copy of the first SYN moved the flow")
	}
	if fresh := r.begin(r.opening(0).with(syn, 1<<30, 0)); fresh.backend != 1 {
		t.Error("a new connection went to the backend that left")
	}
}

func TestANATFlowWaitsForARouteAndItsSource(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 1)
	r.frontend().Targets[0].Hop, r.frontend().Targets[0].Source = Hop{}, netip.Addr{}
	r.apply()
	first := r.opening(0)
	r.wantRefused(first, "no_route")
	r.weigh(1)
	r.wantSent(arriving(first.bytes()), toBackend(r.onward(first).bytes()))
}

func TestARemovedTargetFinishesItsHalfClosedFlows(t *testing.T) {
	r := flowRig(t, PathDSR, 64, 0)
	c := r.connect(0)
	r.close(c)
	r.weigh()
	_, _, err := r.Abort(nil, 0)
	must(t, err)
	r.forward(c.up)

	r.config.Frontends = nil
	r.apply()
	if flows, _, err := r.Abort(nil, 0); err != nil || len(flows) != 1 {
		t.Errorf("with the frontend gone, aborted %+v (%v), want one flow", flows, err)
	}
}

func TestHalfOpenFlowsHoldAQuarterOfTheTable(t *testing.T) {
	r := flowRig(t, PathNAT, 256, 30000)
	idle := r.connect(0)
	var flood []connection
	for i := range 1000 {
		c := r.begin(r.opening(1 + i))
		r.forward(c.up) // a blind ACK confirms nothing
		flood = append(flood, c)
	}
	r.wantFlows(1 + 64)
	r.wantHalfOpen(64)
	r.forward(idle.up)
	r.forward(flood[1000-64].up)
	r.wantRefused(flood[1000-65].up, "no_flow")
}

func TestASlowHandshakeOutlastsAnyNumberOfQuickOnes(t *testing.T) {
	r := flowRig(t, PathNAT, 256, 30000)
	slow := r.begin(r.opening(0))
	for i := range 200 {
		r.close(r.connect(1 + i))
	}
	r.forward(slow.down.with(syn|ack, backendNext-1, clientNext))
	r.wantFlows(1)
}

func TestHalfOpenFlowsHoldAQuarterOfTheNATPorts(t *testing.T) {
	r := flowRig(t, PathNAT, 4096, 200)
	var last connection
	for i := range 1000 {
		last = r.begin(r.opening(i))
	}
	r.wantFlows(50)
	r.forward(last.down.with(syn|ack, backendNext-1, clientNext))

	// Each of these needs a port, in the end one that a half-open flow held.
	for i := range 150 {
		r.connect(1000 + i)
	}
}

func TestAFullTableEvictsNoOpenFlow(t *testing.T) {
	r := flowRig(t, PathDSR, 64, 0)
	var all []connection
	for i := range 60 {
		all = append(all, r.connect(i))
	}
	// The last four places go round among the half-open.
	for i := range 100 {
		r.begin(r.opening(100 + i))
	}
	for i := range 4 {
		all = append(all, r.connect(60+i))
	}
	r.wantFlows(64)
	r.wantRefused(r.opening(64), "table_full")
	r.wantRefused(r.opening(64).with(ack, 1, 1), "no_flow")

	r.frontend().Stateless = true
	r.apply()
	r.connect(64)
	r.wantFlows(64)

	r.weigh(0, 1)
	for _, c := range all {
		r.wantSent(arriving(c.up.bytes()), toBackend(c.up.bytes()))
	}
}

func TestEndedFlowsGiveUpTheirSlots(t *testing.T) {
	for name, path := range map[string]Path{"nat": PathNAT, "dsr": PathDSR} {
		t.Run(name, func(t *testing.T) {
			r := flowRig(t, path, 64, 30000)
			idle := r.connect(0)
			for i := range 2000 {
				r.close(r.connect(1 + i))
			}
			r.wantFlows(1)
			r.forward(idle.up)
		})
	}
}

func TestANATPortRestsBeforeItIsUsedAgain(t *testing.T) {
	// The same client's SYN replaces the closed flow, and another's does not.
	for name, next := range map[string]int{"same client": 0, "another client": 1} {
		t.Run(name, func(t *testing.T) {
			r := flowRig(t, PathNAT, 64, 1)
			c := r.connect(0)
			r.wantRefused(r.opening(1), "no_nat_port")

			closing := time.Now()
			r.close(c)
			r.eventuallyOpens(next)
			// The stamp may lag by a late tick.
			if rest := time.Since(closing); rest < 800*time.Millisecond {
				t.Errorf("it rested for %v", rest)
			}
		})
	}
}

func (r *rig) eventuallyOpens(client int) {
	r.Helper()
	eventually.True(r.T, patience, "a NAT port was given out", func() bool { return r.goesOn(r.opening(client)) })
}

func TestNATPortsAreAllottedPerSourceAndBackend(t *testing.T) {
	r := flowRig(t, PathNAT, 256, 8)
	r.frontend().Balance = BalanceLeastConn
	r.frontend().Sources = []netip.Addr{netip.MustParseAddr("10.0.0.201"), netip.MustParseAddr("10.0.0.202")}
	r.weigh(1, 1)

	tuples := map[[2]netip.AddrPort]bool{}
	for i := range 8 * 2 * 2 {
		c := r.connect(i)
		tuples[[2]netip.AddrPort{c.down.src, c.down.dst}] = true
	}
	if len(tuples) != 32 {
		t.Errorf("32 flows got %d tuples", len(tuples))
	}
	r.wantRefused(r.opening(99), "no_nat_port")
}

func TestFlowsExpireWithNoProcessAround(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 100)
	r.connect(0)
	r.begin(r.opening(1))
	r.close(r.connect(2))

	dir := r.dir.path
	must(t, r.Close())
	time.Sleep(6 * time.Second)
	r.Maps = reopen(t, dir, 64)
	r.wantFlows(1) // without Start, so the timer is the first process's

	r.frontend().IdleTimeout = time.Second
	r.apply()
	eventually.True(t, patience, "the table was empty", func() bool { return r.slotsInUse() == 0 })
	r.wantFlows(0)
}

func TestTrafficKeepsAFlowAlive(t *testing.T) {
	r := newRig(t, openMaps(t, 64), hookXDP, ipv4, PathNAT, true)
	r.frontend().IdleTimeout = 2 * time.Second
	r.config.NATPorts = []uint16{5000, 5001, 5002}
	r.apply()

	talking, listening := r.connect(0), r.connect(1)
	r.connect(2)
	eventually.True(t, patience, "the silent flow expired", func() bool {
		r.forward(talking.up)
		r.forward(listening.down)
		return r.counters().Flows < 3
	})
	r.wantFlows(2)
	if opened := r.counters().Traffic[r.key(0)].Opened; opened != 3 {
		t.Errorf("%d flows were opened, want 3", opened)
	}
}

func TestRepliesFollowTheRoutesAsTheyChange(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 1)
	c := r.connect(0)
	other := mac{2, 0, 0, 0, 0, 1}
	wantVia := func(next mac) {
		t.Helper()
		r.apply()
		r.wantSent(arriving(c.down.bytes()), framed(nodeMAC, next, c.down.between(r.vip, r.client).bytes()))
	}

	r.config.Routes = append(r.config.Routes, Route{ipv6.everyone, hopTo(other)}, Route{netip.MustParsePrefix("198.51.101.0/24"), hopTo(other)})
	wantVia(gatewayMAC)
	r.config.Routes = append(r.config.Routes, Route{netip.MustParsePrefix("198.51.100.0/25"), hopTo(other)})
	wantVia(other)
	r.config.Routes = r.config.Routes[:1]
	wantVia(gatewayMAC)

	r.config.Routes = nil
	r.apply()
	r.wantPassed(arriving(c.down.bytes())) // to tc, and so to the kernel's routing
}

func TestAReplyWithNoRouteLeavesByTheLinkOfItsFlow(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 100)
	r.config.Routes, r.config.Links = nil, nil
	for i := range byte(limit.Interfaces) {
		link := hopTo(gatewayMAC)
		link.SourceMAC[4] = i
		r.config.Links = append(r.config.Links, link)
	}
	r.apply()

	for i, link := range r.config.Links {
		first := r.opening(i)
		verdict, out := r.run(framed(senderMAC, link.SourceMAC, first.bytes()))
		if verdict != sent {
			t.Fatalf("a SYN on link %d was %s", i, verdict)
		}
		answer := first.between(ends(out)).reversed().with(syn|ack, backendNext-1, clientNext)
		r.wantSent(arriving(answer.bytes()), framed(link.SourceMAC, gatewayMAC, answer.between(r.vip, first.src).bytes()))
		r.forward(first.with(ack, clientNext, backendNext))
	}
}

func TestNoFlowOpensOnALinkThatIsForReplies(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 10)
	r.hook = hookTC
	c := r.connect(0)
	r.config.Links[0].RepliesOnly = true
	r.apply()

	r.forward(c.down)
	r.forward(c.up)
	r.wantPassed(arriving(r.opening(1).bytes()))
	r.wantPassed(arriving(r.opening(1).with(ack, clientNext, backendNext).bytes()))
	r.wantFlows(1)
}

func TestAReplyWithNoRouteLeavesOnTheVLANOfItsListenAddress(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 1)
	c := r.connect(0)
	reply, vlan := c.down.between(r.vip, r.client).bytes(), hopTo(gatewayMAC)
	vlan.VLAN = 200
	r.config.Routes, r.config.Links, r.config.ListenVLANs = nil, []Hop{hopTo(gatewayMAC)}, map[netip.Addr]Hop{r.vip.Addr(): vlan}
	r.apply()
	r.wantSent(arriving(c.down.bytes()), framed(nodeMAC, gatewayMAC, reply, 200))

	// That VLAN is on another NIC than the flow came in on.
	vlan.SourceMAC[4]++
	r.config.ListenVLANs[r.vip.Addr()] = vlan
	r.apply()
	r.wantSent(arriving(c.down.bytes()), toClient(reply))
}

func TestCountsSurviveCPUsRacing(t *testing.T) {
	r := flowRig(t, PathNAT, 128, 300)
	r.frontend().Balance = BalanceLeastConn
	r.weigh(1, 1, 1)

	// All workers use the same few clients, and pay no heed to what comes back.
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			for i := range 3000 {
				first := r.opening(i % 200)
				verdict, out, err := r.tryRun(arriving(first.bytes()))
				if err != nil || !isForwarded(verdict, out) || i%5 == 0 {
					continue
				}
				src, dst := ends(out)
				down := first.between(dst, src)
				for _, s := range []segment{
					down.with(syn|ack, backendNext-1, clientNext), first.with(ack, clientNext, backendNext),
					first.with(fin|ack, clientNext, backendNext), down.with(fin|ack, backendNext, clientNext+1),
				} {
					_, _, _ = r.tryRun(arriving(s.bytes()))
				}
			}
		})
	}
	workers.Wait()

	r.frontend().IdleTimeout = time.Second
	r.apply()
	eventually.True(t, patience, "the table was empty", func() bool { return r.slotsInUse() == 0 })
	r.wantFlows(0)
	r.wantHalfOpen(0)

	var index uint32
	var line bpfCellLine
	for lines := r.objects.CellLines.Iterate(); lines.Next(&index, &line); {
		if i := slices.IndexFunc(line.Cells[:], func(cell uint32) bool { return cell>>30 != 0 }); i >= 0 {
			t.Fatalf("a NAT port is still taken: its cell is %#x", line.Cells[i])
		}
	}
}
