package peer

import (
	"crypto/tls"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/maps"
)

func TestAPeerIsServingOnlyWhileItSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, theirs, ours := newNetwork(t), newTable(1, 64), newTable(2, 64)
		a, b := network.open(theirs), network.open(ours, 1)
		expect := func(when string, wait time.Duration, want bool) {
			t.Helper()
			if time.Sleep(wait); b.peer().Serving != want {
				t.Errorf("%s: %+v", when, b.peer())
			}
		}
		for _, serving := range []bool{false, true, false, true} {
			theirs.serving.Store(serving)
			expect("after a change", 2*changeInterval, serving)
		}

		network.cut()
		expect("in a partition", peerTimeout+changeInterval, false)
		network.heal()
		expect("after a partition", 2*time.Second, true)

		release := make(chan struct{})
		ours.with(func() { ours.beforeStore = func([]maps.Record) error { <-release; return nil } })
		theirs.put(flowIn(0, 1))
		expect("while no frame is read", peerTimeout+changeInterval, false)
		close(release)
		expect("after the backlog", time.Second, true)

		if err := a.Close(); err != nil {
			t.Fatal(err)
		}
		expect("after it has stopped", changeInterval, false)
	})
}

func TestVersion1IsStillSpokenInBothDirections(t *testing.T) {
	t.Parallel()
	config := configFor(t, rightKey)
	config.NextProtos = []string{version1}
	table := newTable(2, 64).fill(1, 2)
	older := fakeSender(t, config, encode(kindRoundEnd, flowIn(0, 1)))
	n := open(t, Options{Table: table, Peers: peers(older), Serving: func() bool { return true }})
	eventually.True(t, patience, "the older peer's flow has arrived", func() bool { return table.has(0) })

	conn := tls.Client(connect(t, n.address), config)
	if _, err := readHello(conn); err != nil {
		t.Fatal(err)
	}
	if err := (hello{1, 64}).write(conn); err != nil {
		t.Fatal(err)
	}
	for frames := (frameReader{r: conn, version: version1}); ; {
		f, err := frames.next()
		if err != nil {
			t.Fatal(err)
		}
		if len(f.records) > 0 {
			return
		}
	}
}
