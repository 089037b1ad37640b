package peer

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/lbd/lbd/pkg/maps"
)

// patience bounds waits whose length is not under test.
const patience = 90 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	rightKey = []byte("0123456789abcdef")
	wrongKey = []byte("0123456789abcdeF")
)

// flowIn returns an open flow whose client names the slot.
func flowIn(slot int, carrier maps.TableID) maps.Record {
	client := netip.AddrFrom4([4]byte{10, byte(slot >> 16), byte(slot >> 8), byte(slot)})
	return maps.Record{
		Flow: maps.Flow{
			Target: maps.TargetKey{
				Listener: maps.Listener{Address: netip.MustParseAddrPort("192.0.2.1:443")},
				Backend:  netip.MustParseAddrPort("192.0.2.11:8443"),
			},
			Client: netip.AddrPortFrom(client, 40000),
			Path:   maps.PathDSR,
		},
		Stage:   maps.StageOpen,
		Carrier: carrier,
	}
}

func slotOf(r maps.Record) int {
	b := r.Client.Addr().As4()
	return int(b[1])<<16 | int(b[2])<<8 | int(b[3])
}

// fakeTable keeps what it sends apart from what it receives.
type fakeTable struct {
	id              maps.TableID
	slots, maxFlows int
	// serving is what a node of a [network] says of itself.
	serving atomic.Bool

	mu      sync.Mutex
	flows   map[int]maps.Record
	changed []uint64
	copies  map[int]copied
	stored  int
	sweeps  []time.Time
	// beforeStore and beforeScan run without the lock.
	beforeStore func([]maps.Record) error
	beforeScan  func() error
}

type copied struct {
	maps.Record
	from  maps.TableID
	named bool
}

func newTable(id maps.TableID, slots int) *fakeTable {
	return &fakeTable{
		id: id, slots: slots, maxFlows: slots,
		flows: map[int]maps.Record{}, changed: make([]uint64, slots/64), copies: map[int]copied{},
	}
}

func locked[T any](f *fakeTable, read func() T) T {
	f.mu.Lock()
	defer f.mu.Unlock()
	return read()
}

func (f *fakeTable) with(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *fakeTable) put(r maps.Record) {
	slot := slotOf(r)
	f.with(func() {
		f.flows[slot] = r
		f.changed[slot/64] |= 1 << (slot % 64)
	})
}

// fill opens flows without noting a change, so that only a round finds them.
func (f *fakeTable) fill(first, end int) *fakeTable {
	f.with(func() {
		for slot := first; slot < end; slot++ {
			f.flows[slot] = flowIn(slot, f.id)
		}
	})
	return f
}

func (f *fakeTable) copyOf(slot int) maps.Record {
	return locked(f, func() maps.Record { return f.copies[slot].Record })
}

func (f *fakeTable) has(slot int) bool { return f.copyOf(slot).Stage != 0 }
func (f *fakeTable) copyCount() int    { return locked(f, func() int { return len(f.copies) }) }
func (f *fakeTable) storeCount() int   { return locked(f, func() int { return f.stored }) }

func (f *fakeTable) sweepTimes() []time.Time {
	return locked(f, func() []time.Time { return slices.Clone(f.sweeps) })
}

func (f *fakeTable) ID() maps.TableID { return f.id }
func (f *fakeTable) MaxFlows() int    { return f.maxFlows }
func (f *fakeTable) Slots() int       { return f.slots }
func (f *fakeTable) Flows() int       { return locked(f, func() int { return len(f.flows) }) }

func (f *fakeTable) TakeChanges(changed []uint64) {
	f.with(func() {
		for i, word := range f.changed {
			changed[i] |= word
		}
		clear(f.changed)
	})
}

func (f *fakeTable) Read(records []maps.Record, slots []uint32) ([]maps.Record, error) {
	f.with(func() {
		for _, slot := range slots {
			if r := f.flows[int(slot)]; r.Carrier == f.id {
				records = append(records, r)
			}
		}
	})
	return records, nil
}

func (f *fakeTable) Scan(records []maps.Record, first, end int, copies bool) ([]maps.Record, error) {
	if first%64 != 0 || end%64 != 0 || first >= end || end > f.slots {
		panic("a scan of a range that a table does not take")
	}
	if hook := locked(f, func() func() error { return f.beforeScan }); hook != nil {
		if err := hook(); err != nil {
			return nil, err
		}
	}
	f.with(func() {
		for slot := first; slot < end; slot++ {
			if r, ok := f.flows[slot]; ok && r.Stage <= maps.StageFinishing && (copies || r.Carrier == f.id) {
				records = append(records, r)
			}
		}
	})
	return records, nil
}

func (f *fakeTable) Store(from maps.TableID, records []maps.Record) error {
	if hook := locked(f, func() func([]maps.Record) error { return f.beforeStore }); hook != nil {
		if err := hook(records); err != nil {
			return err
		}
	}
	f.with(func() {
		f.stored += len(records)
		for _, r := range records {
			f.copies[slotOf(r)] = copied{r, from, true}
		}
	})
	return nil
}

func (f *fakeTable) Sweep(from maps.TableID) error {
	f.with(func() {
		f.sweeps = append(f.sweeps, time.Now())
		for slot, c := range f.copies {
			switch {
			case c.Carrier != from:
			case c.named:
				f.copies[slot] = copied{c.Record, c.from, false}
			default:
				delete(f.copies, slot)
			}
		}
	})
	return nil
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logBuffer) count(text string) int { return strings.Count(l.String(), text) }

type testNode struct {
	*Node
	address netip.AddrPort
	log     *logBuffer
}

// open starts a node, by default with the right key and on a port of loopback.
func open(t *testing.T, o Options) *testNode {
	t.Helper()
	if o.Listener == nil {
		o.Listener = listen(t)
	}
	if o.Key == nil {
		o.Key = rightKey
	}
	log := new(logBuffer)
	o.Logger = slog.New(slog.NewTextHandler(log, nil))
	n, err := Open(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := n.Close(); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			t.Logf("table %d: %+v\n%s", o.Table.ID(), n.Peers(), log)
		}
	})
	return &testNode{n, addrPort(o.Listener.Addr()), log}
}

// peer returns the status of the first peer.
func (n *testNode) peer() Status { return n.Peers()[0] }

func (n *testNode) rejections(reason Reason) uint64 { return n.counters.Rejected[reason].Load() }

func (n *testNode) subscribers() int {
	n.feed.mu.Lock()
	defer n.feed.mu.Unlock()
	return len(n.feed.subscriptions)
}

func peers(addresses ...netip.AddrPort) []netip.AddrPort { return addresses }

func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return l
}

func connect(t *testing.T, address netip.AddrPort) net.Conn {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address.String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

// serveWith calls handle for one connection after another.
func serveWith(t *testing.T, handle func(net.Conn)) netip.AddrPort {
	t.Helper()
	l := listen(t)
	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			handle(conn)
			conn.Close()
		}
	})
	t.Cleanup(func() {
		l.Close()
		running.Wait()
	})
	return addrPort(l.Addr())
}

func within(t *testing.T, what string, got, least, most time.Duration) {
	t.Helper()
	if got < least || got > most {
		t.Errorf("%s: %v, want %v to %v", what, got, least, most)
	}
}

// network joins nodes in a synctest bubble, whose clock sockets would stop.
type network struct {
	t *testing.T

	mu        sync.Mutex
	listeners map[netip.AddrPort]*pipeListener
	dials     map[netip.AddrPort]int
	// whole is closed except during a partition.
	whole chan struct{}
}

func newNetwork(t *testing.T) *network {
	n := &network{t: t, listeners: map[netip.AddrPort]*pipeListener{}, dials: map[netip.AddrPort]int{}, whole: make(chan struct{})}
	n.heal()
	return n
}

func addressOf(id maps.TableID) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, 51, 100, byte(id)}), 7946)
}

// open starts a node at the address of its table's id.
func (n *network) open(table *fakeTable, peerIDs ...maps.TableID) *testNode {
	n.t.Helper()
	l := &pipeListener{addressOf(table.id), make(chan net.Conn), make(chan struct{}), sync.Once{}}
	n.route(l.address, l)
	o := Options{Table: table, Listener: l, Dial: n.dial, Serving: table.serving.Load}
	for _, id := range peerIDs {
		o.Peers = append(o.Peers, addressOf(id))
	}
	return open(n.t, o)
}

func (n *network) route(address netip.AddrPort, to *pipeListener) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.listeners[address] = to
}

func (n *network) dialsOf(id maps.TableID) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.dials[addressOf(id)]
}

func (n *network) cut() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.whole = make(chan struct{})
}

func (n *network) heal() { close(n.healed()) }

func (n *network) healed() chan struct{} {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.whole
}

var errRefused = errors.New("connection refused")

func (n *network) dial(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	select {
	case <-n.healed():
	default: // The SYN is lost.
		<-ctx.Done()
		return nil, ctx.Err()
	}
	n.mu.Lock()
	l := n.listeners[address]
	n.dials[address]++
	n.mu.Unlock()
	if l == nil {
		return nil, errRefused
	}

	client, clientsWire := net.Pipe()
	server, serversWire := net.Pipe()
	select {
	case l.conns <- server:
	case <-l.closed:
		return nil, errRefused
	}
	go n.carry(clientsWire, serversWire)
	go n.carry(serversWire, clientsWire)
	return client, nil
}

// carry holds everything back during a partition, a close too.
func (n *network) carry(to io.WriteCloser, from io.ReadCloser) {
	defer to.Close()
	defer from.Close()
	buffer := make([]byte, 32<<10)
	for {
		size, err := from.Read(buffer)
		select {
		case <-n.healed():
		case <-n.t.Context().Done():
			return
		}
		if err != nil {
			return
		}
		if _, err := to.Write(buffer[:size]); err != nil {
			return
		}
	}
}

type pipeListener struct {
	address netip.AddrPort
	conns   chan net.Conn
	closed  chan struct{}
	once    sync.Once
}

func (l *pipeListener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.address) }

func (l *pipeListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}
