package monitoring

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/lbd/lbd/test/internal/rig"
)

func TestMetricsAndStatusMatchWhatClientsSee(t *testing.T) {
	r, backends := rig.Serving(t, rig.UsualMode)
	held := r.Open(300)
	spread := held.Spread()
	backends[2].TurnUnready()
	r.AwaitState(rig.Draining, "b3")
	_, err := r.Get("/livez")
	rig.Check(t, err)

	skew := 2 * float64(max(spread["b1"], spread["b2"])) / float64(spread["b1"]+spread["b2"])
	want := rig.Metrics{
		`lbd_datapath_info{hook="xdp",interface="eth0"}`:               1,
		`lbd_backend_state{backend="b1",pool="pool",state="ready"}`:    1,
		`lbd_backend_state{backend="b1",pool="pool",state="draining"}`: 0,
		`lbd_backend_state{backend="b3",pool="pool",state="ready"}`:    0,
		`lbd_backend_state{backend="b3",pool="pool",state="draining"}`: 1,
		`lbd_backend_state{backend="b3",pool="pool",state="down"}`:     0,
		`lbd_pool_skew_ratio{measure="connections",pool="pool"}`:       skew,
		`lbd_l4_resets_total{reason="down"}`:                           0,
		`lbd_l4_drops_total{reason="no_flow"}`:                         0,
	}
	for name, n := range spread {
		want[fmt.Sprintf(`lbd_backend_connections{backend=%q,pool="pool",service="service",tier="l4"}`, name)] = float64(n)
		want[fmt.Sprintf(`lbd_l4_connections_total{backend=%q,service="service"}`, name)] = float64(n)
	}
	r.Metrics().Expect(t, want)

	for _, b := range r.PrintedStatus().Pools[0].Backends {
		if b.Connections != spread[b.Name] || b.Proxied != 0 {
			t.Errorf("lbd status gives %s %d connections, %d proxied; want %d, none proxied", b.Name, b.Connections, b.Proxied, spread[b.Name])
		}
	}

	_ = r.LBD.Stop(syscall.SIGKILL)
	r.StartLBD()
	t.Log("after SIGKILL and a restart:")
	r.Metrics().Expect(t, want)
}

func TestTrafficCountersFollowThePackets(t *testing.T) {
	const (
		packets = `lbd_l4_packets_total{backend="b1",service="service"}`
		bytes   = `lbd_l4_bytes_total{backend="b1",service="service"}`

		exchanges, size = 100, 1000
	)
	r, _ := rig.Serving(t, rig.UsualMode)
	its, _ := r.Open(60).Split(t, "b1")
	before := r.Metrics()
	for range exchanges {
		_, err := its[0].Exchange(strings.Repeat("x", size))
		rig.Check(t, err)
	}
	after := r.Metrics()

	// An exchange is a packet each way and at most two bare ACKs. Each of the
	// other connections may still have owed an ACK.
	gotPackets, gotBytes := after[packets]-before[packets], after[bytes]-before[bytes]
	t.Logf("%d exchanges of %d bytes counted as %v packets and %v bytes", exchanges, size, gotPackets, gotBytes)
	if gotPackets < 2*exchanges || gotPackets > float64(4*exchanges+len(its)) {
		t.Error("the packets are miscounted")
	}
	if headers := (gotBytes - 2*exchanges*size) / gotPackets; headers < 40 || headers > 80 {
		t.Errorf("the bytes are miscounted: that leaves %.0f a packet for headers", headers)
	}
}
