package maps

import (
	"bytes"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab/labtest"
)

// patience bounds waits whose length is not under test.
const patience = 30 * time.Second

func TestMain(m *testing.M) {
	// Which lanes share cells depends on the secret, and some tests count ports.
	newSecret = func() uint64 { return 0x1bd1bd1bd1bd1bd }
	labtest.Main(m)
}

type hook string

const (
	hookXDP hook = "xdp"
	hookTC  hook = "tc"
)

// verdict is what became of a frame, at either hook.
type verdict string

const (
	passed  verdict = "passed"
	dropped verdict = "dropped"
	sent    verdict = "sent"
	// redirected is for XDP. At tc that is how every frame is sent.
	redirected verdict = "redirected"
)

var verdicts = map[hook]map[int32]verdict{
	hookXDP: {1: dropped, 2: passed, 3: sent, 4: redirected},
	hookTC:  {-1: passed, 2: dropped, 7: sent},
}

// family holds the addresses of one IP version.
type family struct {
	name                        string
	client, vip, nat, backend   netip.AddrPort
	router                      netip.Addr
	everyone                    netip.Prefix
	headerBytes, protocolOffset int
}

var (
	ipv4 = family{
		"ipv4", netip.MustParseAddrPort("198.51.100.7:40000"), netip.MustParseAddrPort("10.0.0.100:443"),
		netip.MustParseAddrPort("10.0.0.2:5000"), netip.MustParseAddrPort("10.0.0.11:8443"),
		netip.MustParseAddr("203.0.113.1"), netip.MustParsePrefix("0.0.0.0/0"), 20, 9,
	}
	ipv6 = family{
		"ipv6", netip.MustParseAddrPort("[2001:db8:c::7]:40000"), netip.MustParseAddrPort("[fd00::100]:443"),
		netip.MustParseAddrPort("[fd00::2]:5000"), netip.MustParseAddrPort("[fd00:b::11]:8443"),
		netip.MustParseAddr("2001:db8:f::1"), netip.MustParsePrefix("::/0"), 40, 6,
	}
)

// Test runs make packets arrive on loopback.
const testInterface = 1

func hopTo(neighbour mac) Hop {
	return Hop{Interface: testInterface, Port: testInterface, MTU: 1400, MAC: neighbour, SourceMAC: nodeMAC}
}

// rig runs frames through the real programs, with one frontend.
type rig struct {
	*testing.T
	*Maps
	family
	hook   hook
	path   Path
	udp    bool
	config Config
	// segmentBytes makes frames at tc look merged from segments of that payload.
	segmentBytes uint32
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func openMaps(tb testing.TB, maxFlows int) *Maps {
	tb.Helper()
	dir := labtest.BPFFS(tb)
	tb.Cleanup(func() { must(tb, Remove(dir, nil)) })
	m := reopen(tb, dir, maxFlows)
	must(tb, m.Start())
	return m
}

func reopen(tb testing.TB, dir string, maxFlows int) *Maps {
	tb.Helper()
	m, err := Open(Options{PinDir: dir, MaxFlows: maxFlows})
	must(tb, err)
	tb.Cleanup(func() { must(tb, m.Close()) })
	return m
}

// newRig has one backend and one NAT port, so that every byte is known.
func newRig(t *testing.T, m *Maps, hook hook, family family, path Path, udp bool) *rig {
	t.Helper()
	r := &rig{T: t, Maps: m, family: family, hook: hook, path: path, udp: udp}
	r.config = Config{
		Frontends: []Frontend{{Listener: r.listener(), IdleTimeout: time.Hour}},
		Links:     []Hop{{Interface: testInterface, MTU: 1500, SourceMAC: nodeMAC}},
		Routes:    []Route{{family.everyone, hopTo(gatewayMAC)}},
		NATPorts:  []uint16{family.nat.Port()},
	}
	must(t, m.SetCopying(CopyingOff))
	r.weigh(1)
	return r
}

func (r *rig) listener() Listener { return Listener{Address: r.vip, UDP: r.udp} }

func (r *rig) frontend() *Frontend { return &r.config.Frontends[0] }

// key names the backend with that number. Each has the next port.
func (r *rig) key(backend int) TargetKey {
	return TargetKey{r.listener(), netip.AddrPortFrom(r.backend.Addr(), r.backend.Port()+uint16(backend))}
}

// weigh gives the frontend one backend for each weight. The last byte of a
// backend's MAC address is backendMAC's plus its number.
func (r *rig) weigh(weights ...uint32) {
	r.Helper()
	f := r.frontend()
	f.Targets, f.Table = nil, nil

	var shares []uint16
	var members uint16
	for i, weight := range weights {
		neighbour := backendMAC
		neighbour[5] += byte(i)
		f.Targets = append(f.Targets, Target{Backend: r.key(i).Backend, Path: r.path, Source: r.nat.Addr(), Hop: hopTo(neighbour), Weight: weight})
		for range weight {
			shares = append(shares, members)
		}
		members += uint16(min(weight, 1))
	}
	for i := 0; len(shares) > 0 && i < int(bpfLimitMAGLEV_SIZE); i++ {
		f.Table = append(f.Table, shares[i%len(shares)])
	}
	r.apply()
}

func (r *rig) apply() {
	r.Helper()
	must(r.T, r.Apply(r.config))
}

func (r *rig) tryRun(frame []byte) (verdict, []byte, error) {
	program := r.objects.LbdXdp
	if r.hook == hookTC {
		program = r.objects.LbdTc
	}
	opts := &ebpf.RunOptions{Data: frame, DataOut: make([]byte, len(frame)+512)}
	if r.segmentBytes != 0 {
		opts.Context = struct { // the start of struct __sk_buff
			_       [176]byte
			GSOSize uint32
		}{GSOSize: r.segmentBytes}
	}
	code, err := program.Run(opts)
	return verdicts[r.hook][int32(code)], opts.DataOut, err
}

func (r *rig) run(frame []byte) (verdict, []byte) {
	r.Helper()
	verdict, out, err := r.tryRun(frame)
	must(r.T, err)
	return verdict, out
}

func (r *rig) wantSent(in, want []byte) {
	r.Helper()
	if verdict, out := r.run(in); verdict != sent || !bytes.Equal(out, want) {
		r.Errorf("the frame was %s:\n  in % x\n got % x\nwant % x", verdict, in, out, want)
	}
}

func (r *rig) wantPassed(in []byte) {
	r.Helper()
	if verdict, out := r.run(in); verdict != passed || !bytes.Equal(out, in) {
		r.Errorf("the frame was %s, not passed unchanged:\n in % x\nout % x", verdict, in, out)
	}
}

func (r *rig) wantDropped(in []byte, reason string) {
	r.Helper()
	before := r.counters().Drops[reason]
	verdict, _ := r.run(in)
	if drops := r.counters().Drops; verdict != dropped || drops[reason] != before+1 {
		r.Errorf("the frame was %s, not dropped as %s; drops are %v:\n% x", verdict, reason, drops, in)
	}
}

// wantRefused expects the answer of a host on which nothing listens.
func (r *rig) wantRefused(s segment, reason string) {
	r.Helper()
	r.wantAnswer(s, refusalOf(s), reason)
}

func (r *rig) wantAnswer(s segment, answer []byte, reason string) {
	r.Helper()
	before := r.counters().Drops[reason]
	r.wantSent(arriving(s.bytes()), toSender(answer))
	if drops := r.counters().Drops; drops[reason] != before+1 {
		r.Errorf("the packet was not counted as %s; drops are %v", reason, drops)
	}
}

func (r *rig) counters() Counters {
	r.Helper()
	counters, err := r.Counters()
	must(r.T, err)
	return counters
}

// The sequence numbers after the handshake. The client's are about to wrap.
const clientNext, backendNext uint32 = 0xffffff00, 5001

// opening returns the first packet of the client with that number.
func (r *rig) opening(client int) segment {
	addr := r.client.Addr().AsSlice()
	addr[len(addr)-2] += byte(client >> 14)
	ip, _ := netip.AddrFromSlice(addr)
	from := netip.AddrPortFrom(ip, r.client.Port()+uint16(client%(1<<14)))
	return segment{src: from, dst: r.vip, udp: r.udp}.with(syn, clientNext-1, 0)
}

// connection holds an ordinary segment from each side, as it reaches the node.
type connection struct {
	up, down segment
	backend  int
}

// begin sends a first packet, which must be forwarded.
func (r *rig) begin(first segment) connection {
	r.Helper()
	verdict, out := r.run(arriving(first.bytes()))
	if verdict != sent || out[5] < backendMAC[5] {
		r.Fatalf("the first packet of %v was %s, to % x; drops are %v", first.src, verdict, out[:6], r.counters().Drops)
	}
	src, dst := ends(out)
	return connection{
		up:      first.with(ack, clientNext, backendNext),
		down:    first.between(dst, src).with(ack, backendNext, clientNext),
		backend: int(out[5] - backendMAC[5]),
	}
}

// connect goes through a whole handshake.
func (r *rig) connect(client int) connection {
	r.Helper()
	c := r.begin(r.opening(client))
	if r.path == PathNAT {
		r.forward(c.down.with(syn|ack, backendNext-1, clientNext))
	}
	r.forward(c.up)
	return c
}

// isForwarded tells a frame that goes on from an answer to its sender.
func isForwarded(verdict verdict, out []byte) bool {
	return verdict == sent && mac(out[:6]) != senderMAC
}

func (r *rig) goesOn(s segment) bool {
	r.Helper()
	return isForwarded(r.run(arriving(s.bytes())))
}

// age makes every flow's last packet that much older.
func (r *rig) age(d time.Duration) {
	r.Helper()
	for slot, live := range r.slots() {
		flow := *live
		flow.Seen -= uint32(d / tick)
		must(r.T, r.objects.Flows.Put(slot, flow))
	}
}

// sweep waits until the data path's timer has visited every flow of a small table.
func (r *rig) sweep() {
	r.Helper()
	start, err := r.now()
	must(r.T, err)
	eventually.True(r.T, patience, "the clock moved on", func() bool {
		now, err := r.now()
		return err == nil && now-start > 30
	})
}

// forward sends a segment that must go on, and returns the frame that does.
func (r *rig) forward(s segment) []byte {
	r.Helper()
	verdict, out := r.run(arriving(s.bytes()))
	if !isForwarded(verdict, out) {
		r.Fatalf("a packet from %v to %v was %s, not forwarded; drops are %v", s.src, s.dst, verdict, r.counters().Drops)
	}
	return out
}

// eachSetting runs a test for each hook, family, mode and protocol, on one set of
// maps. Each gets ports of its own.
func eachSetting(t *testing.T, test func(r *rig)) {
	m := mapsForSettings(t)
	for _, hook := range []hook{hookXDP, hookTC} {
		for _, family := range []family{ipv4, ipv6} {
			for mode, path := range map[string]Path{"nat": PathNAT, "dsr": PathDSR, "ipip": PathIPIP} {
				for protocol, udp := range map[string]bool{"tcp": false, "udp": true} {
					m.used++
					n := m.used
					family.vip = netip.AddrPortFrom(family.vip.Addr(), 400+n)
					family.nat = netip.AddrPortFrom(family.nat.Addr(), 5000+n)
					family.backend = netip.AddrPortFrom(family.backend.Addr(), 8000+n)
					t.Run(fmt.Sprint(hook, "/", family.name, "/", mode, "/", protocol), func(t *testing.T) {
						test(newRig(t, m.Maps, hook, family, path, udp))
					})
				}
			}
		}
	}
}
