package peer

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/maps"
)

func TestFlowsAreCopiedBothWays(t *testing.T) {
	t.Parallel()
	tableA, tableB := newTable(1, 8192).fill(0, 5000), newTable(2, 8192).fill(6000, 6010)
	listenerA, listenerB := listen(t), listen(t)
	all := peers(addrPort(listenerA.Addr()), addrPort(listenerB.Addr()))
	a := open(t, Options{Table: tableA, Listener: listenerA, Peers: all})
	b := open(t, Options{Table: tableB, Listener: listenerB, Peers: all})

	eventually.True(t, patience, "both have all flows", func() bool { return a.peer().Complete && b.peer().Complete && a.Joined() && b.Joined() })
	if tableA.copyCount() != 10 || tableB.copyCount() != 5000 {
		t.Errorf("copies: %d and %d, want 10 and 5000", tableA.copyCount(), tableB.copyCount())
	}

	// No round names an ended flow.
	var arrived atomic.Bool
	tableB.with(func() {
		tableB.beforeStore = func(records []maps.Record) error {
			arrived.CompareAndSwap(false, slices.ContainsFunc(records, func(r maps.Record) bool { return r.Stage == maps.StageClosed }))
			return nil
		}
	})
	ended := flowIn(17, 1)
	ended.Stage = maps.StageClosed
	tableA.put(ended)
	eventually.True(t, patience, "the end arrives", arrived.Load)

	b.Close()
	a.Close()
	sent, received := a.counters.Sent.Load(), b.counters.Received.Load()
	if received != uint64(tableB.storeCount()) || sent < 5000 {
		t.Errorf("%d sent and %d received, but %d stored", sent, received, tableB.storeCount())
	}
	rejected := map[Reason]uint64{}
	for reason, count := range b.counters.Rejected {
		rejected[reason] = count.Load()
	}
	if want := (map[Reason]uint64{"key": 0, "version": 0, "malformed": 0}); !reflect.DeepEqual(rejected, want) {
		t.Errorf("rejected %v, want %v", rejected, want)
	}
}

func TestOpenRefusesAShortKey(t *testing.T) {
	_, err := Open(Options{Table: newTable(1, 64), Listener: listen(t), Key: rightKey[1:]})
	if err == nil || !strings.Contains(err.Error(), "15 bytes and needs at least 16") {
		t.Errorf("got %v", err)
	}
}

func TestANodeNoticesItselfUnderAnotherAddress(t *testing.T) {
	t.Parallel()
	table, listener := newTable(1, 64).fill(0, 10), listen(t)
	n := open(t, Options{
		Table: table, Listener: listener, Peers: peers(addressOf(9)),
		Dial: func(ctx context.Context, _ netip.AddrPort) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", addrPort(listener.Addr()).String())
		},
	})
	eventually.True(t, patience, "it is left out", func() bool { return len(n.Peers()) == 0 && n.Joined() })
	if table.storeCount() != 0 || n.counters.Sent.Load() != 0 {
		t.Errorf("it sent %d records and stored %d", n.counters.Sent.Load(), table.storeCount())
	}
}

func TestCloseFreesThePortBeforeTheTableReturns(t *testing.T) {
	t.Parallel()
	a := open(t, Options{Table: newTable(1, 64).fill(0, 1)})
	table := newTable(2, 64)
	storing, release := make(chan struct{}), make(chan struct{})
	table.beforeStore = func([]maps.Record) error {
		table.with(func() { table.beforeStore = nil })
		close(storing)
		<-release
		return nil
	}
	b := open(t, Options{Table: table, Peers: peers(a.address)})
	<-storing

	stored := make(chan int)
	go func() {
		b.Close()
		stored <- table.storeCount()
	}()
	eventually.True(t, patience, "the listener is closed", func() bool {
		return errors.Is(b.listener.(*net.TCPListener).SetDeadline(time.Time{}), net.ErrClosed)
	})
	close(release)
	if <-stored == 0 {
		t.Error("Close returned during a Store")
	}
	b.SetPeers(peers(addressOf(3)))
	if b.peer().Address != a.address {
		t.Error("a closed node took a new peer")
	}
}

func TestSetPeersKeepsTheOtherConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lan, table := newNetwork(t), newTable(9, 64)
		one := lan.open(newTable(1, 64).fill(1, 2))
		lan.open(newTable(2, 64).fill(2, 3))
		lan.open(newTable(3, 64).fill(3, 4))
		n := lan.open(table, 1, 2)
		time.Sleep(time.Second)

		n.SetPeers(peers(addressOf(3), addressOf(2), addressOf(3)))
		time.Sleep(time.Second)
		got := n.Peers()
		if len(got) != 2 || got[0].Address != addressOf(3) || !got[0].Complete || !got[1].Complete || !table.has(3) {
			t.Errorf("peers: %+v", got)
		}
		if lan.dialsOf(2) != 1 || one.subscribers() != 0 {
			t.Errorf("the peer that stayed was dialled %d times; the one that left has %d subscribers", lan.dialsOf(2), one.subscribers())
		}
	})
}

func TestOneNodeUnderTwoAddressesIsReceivedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lan, table := newNetwork(t), newTable(9, 64)
		one := lan.open(newTable(1, 64).fill(0, 64))
		lan.route(addressOf(2), one.listener.(*pipeListener))
		n := lan.open(table, 1)
		time.Sleep(300 * time.Millisecond)
		n.SetPeers(peers(addressOf(2), addressOf(1)))
		time.Sleep(5 * time.Second)

		if !errors.Is(n.peer().Err, errDuplicate) || one.subscribers() != 1 || n.log.count("list each node once") != 1 {
			t.Errorf("%d subscribers, and %+v", one.subscribers(), n.peer())
		}
		n.SetPeers(peers(addressOf(2)))
		within(t, "the other address takes over in", eventually.True(t, patience, "it does", func() bool { return n.peer().Complete }), 0, time.Second)
	})
}

func TestAnotherMaxFlowsGetsOneWarning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lan, table := newNetwork(t), newTable(2, 64)
		first := lan.open(newTable(1, 128))
		n := lan.open(table, 1)
		time.Sleep(time.Second)
		first.Close()
		lan.open(newTable(1, 128).fill(0, 1))
		time.Sleep(time.Second)
		if n.log.count("there=128 here=64") != 1 || !table.has(0) {
			t.Error("want one warning, and the flows all the same")
		}
	})
}

func TestATableErrorEndsTheConnectionWithoutASweep(t *testing.T) {
	errBroken := errors.New("broken")
	for _, side := range []string{"sender", "receiver"} {
		t.Run(side, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				lan, from, to := newNetwork(t), newTable(1, 64).fill(0, 5), newTable(2, 64)
				if side == "sender" {
					from.beforeScan = func() error { return errBroken }
				} else {
					to.beforeStore = func([]maps.Record) error { return errBroken }
				}
				nodes := map[string]*testNode{"sender": lan.open(from), "receiver": lan.open(to, 1)}
				time.Sleep(4 * time.Second)
				if lines := nodes[side].log.count("flow table: broken"); len(to.sweepTimes()) != 0 || lines < 1 || lines > 3 {
					t.Errorf("%d sweeps and %d lines in the log", len(to.sweepTimes()), lines)
				}

				from.with(func() { from.beforeScan = nil })
				to.with(func() { to.beforeStore = nil })
				eventually.True(t, patience, "it recovers", func() bool { return to.copyCount() == 5 })
			})
		})
	}
}
