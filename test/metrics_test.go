package test

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// metrics maps each series, spelt as on the page, to its value.
type metrics map[string]float64

func (r *rig) metrics() metrics {
	r.t.Helper()
	page, err := r.get("/metrics")
	check(r.t, err)
	m := metrics{}
	for line := range strings.Lines(page) {
		if strings.HasPrefix(line, "lbd_") {
			series, value, _ := strings.Cut(strings.TrimSpace(line), " ")
			m[series], err = strconv.ParseFloat(value, 64)
			check(r.t, err)
		}
	}
	return m
}

// sum adds up the series of a metric that have all the given labels.
func (m metrics) sum(name string, labels ...string) (total float64) {
	for series, value := range m {
		lacks := func(label string) bool { return !strings.Contains(series, label) }
		if strings.HasPrefix(series, name+"{") && !slices.ContainsFunc(labels, lacks) {
			total += value
		}
	}
	return total
}

func (m metrics) expect(t *testing.T, want metrics) {
	t.Helper()
	for series, value := range want {
		if got, ok := m[series]; !ok || math.Abs(got-value) > 1e-9 {
			t.Errorf("%s is %v (present: %v), want %v", series, got, ok, value)
		}
	}
}

func TestMetricsAndStatusMatchWhatClientsSee(t *testing.T) {
	r, backends := serving(t, usualMode)
	held := r.open(300)
	spread := held.spread()
	backends[2].turnUnready()
	r.awaitState(draining, "b3")
	_, err := r.get("/livez")
	check(t, err)

	skew := 2 * float64(max(spread["b1"], spread["b2"])) / float64(spread["b1"]+spread["b2"])
	want := metrics{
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
	r.metrics().expect(t, want)

	for _, b := range r.printedStatus().Pools[0].Backends {
		if b.Connections != spread[b.Name] || b.Proxied != 0 {
			t.Errorf("lbd status gives %s %d connections, %d proxied; want %d, none proxied", b.Name, b.Connections, b.Proxied, spread[b.Name])
		}
	}

	_ = r.lbd.Stop(syscall.SIGKILL)
	r.startLBD()
	t.Log("after SIGKILL and a restart:")
	r.metrics().expect(t, want)
}

func TestTrafficCountersFollowThePackets(t *testing.T) {
	const (
		packets = `lbd_l4_packets_total{backend="b1",service="service"}`
		bytes   = `lbd_l4_bytes_total{backend="b1",service="service"}`

		exchanges, size = 100, 1000
	)
	r, _ := serving(t, usualMode)
	its, _ := r.open(60).split(t, "b1")
	before := r.metrics()
	for range exchanges {
		_, err := its[0].exchange(strings.Repeat("x", size))
		check(t, err)
	}
	after := r.metrics()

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
