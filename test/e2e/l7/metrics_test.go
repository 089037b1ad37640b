package l7

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/rig"
)

func TestL7MetricsMatchWhatClientsSee(t *testing.T) {
	rig.Parallel(t)
	r, _ := rig.Serving(t, rig.UsualMode, rig.WithL7(routesAt(30)), rig.WithCanary, rig.WithPoolLine(fiveRetries))
	conn := r.Connect(rig.WebOptions{})
	served := r.UnderLoad(func() {
		for range 8 {
			_, err := conn.Call(http.MethodGet, "/fail", "")
			rig.Check(t, err)
		}
	})
	open := map[string]float64{}
	for range 60 {
		s := r.Connect(rig.WebOptions{}).OpenStream(t)
		served[s.Answer]++
		open[s.Backend]++
	}

	want := rig.Metrics{
		`lbd_l7_retries_total{pool="pool",result="retried"}`: 5,
		`lbd_l7_retries_total{pool="pool",result="denied"}`:  3,
		`lbd_l7_retries_total{pool="pool",result="resent"}`:  0,

		`lbd_l7_request_duration_seconds_count{canary="false",pool="pool",route="retry",service="service"}`: 8,
	}
	for a, n := range served {
		pool, canary := "pool", a.Backend == "b3"
		if canary {
			pool = "canary"
		}
		want[fmt.Sprintf(`lbd_l7_requests_total{backend=%q,canary="%t",code="200",pool=%q,route="split",service="service"}`, a.Backend, canary, pool)] = float64(n)
		want[fmt.Sprintf(`lbd_l7_request_duration_seconds_count{canary="%t",pool=%q,route="split",service="service"}`, canary, pool)] += float64(n)
		want[fmt.Sprintf(`lbd_backend_connections{backend=%q,pool=%q,service="service",tier="l7"}`, a.Backend, pool)] = open[a.Backend]
	}
	got := r.Metrics()
	got.Expect(t, want)
	for label, want := range map[string]int{`code="200"`: served.Total(), `code="500"`: 5, `code="503"`: 3, `code=`: served.Total() + 8} {
		if sum := got.Sum("lbd_l7_requests_total", label); sum != float64(want) {
			t.Errorf("lbd counts %v requests with %s, want %d", sum, label, want)
		}
	}
	for name, n := range open {
		if b := r.Backend(name); b.Connections != int(n) || b.Proxied != int(n) {
			t.Errorf("lbd status gives %s %d connections, %d proxied; want %v, all proxied", name, b.Connections, b.Proxied, n)
		}
	}
}

func TestOldConnectionsAreSentAwayAndCounted(t *testing.T) {
	rig.Parallel(t)
	r, _ := rig.Serving(t, rig.UsualMode, rig.WithL7("goaway: {maxAge: 3s}"))
	const connections = 10
	held := map[*rig.WebConn]*rig.Stream{}
	for range connections {
		conn := r.Connect(rig.WebOptions{})
		held[conn] = conn.OpenStream(t)
	}
	for conn, stream := range held {
		eventually.Succeeds(t, rig.Patience, func() error {
			if got := conn.Wire.GoAways(); len(got) != 2 {
				return fmt.Errorf("the GOAWAYs name the streams %v, want two of them", got)
			}
			return nil
		})
		rig.Check(t, stream.Finish())
	}
	r.Metrics().Expect(t, rig.Metrics{
		`lbd_l7_goaways_total{reason="maxAge",service="service"}`: connections,
		`lbd_l7_goaways_total{reason="chance",service="service"}`: 0,
	})
}
