package test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/lbd/lbd/internal/eventually"
)

func TestL7MetricsMatchWhatClientsSee(t *testing.T) {
	t.Parallel()
	r, _ := serving(t, usualMode, withL7(routesAt(30)), withCanary, withPoolLine(fiveRetries))
	conn := r.connect(caller{})
	served := r.underLoad(func() {
		for range 8 {
			_, err := conn.call(http.MethodGet, "/fail", "")
			check(t, err)
		}
	})
	open := map[string]float64{}
	for range 60 {
		s := r.connect(caller{}).openStream(t)
		served[s.answer]++
		open[s.backend]++
	}

	want := metrics{
		`lbd_l7_retries_total{pool="pool",result="retried"}`: 5,
		`lbd_l7_retries_total{pool="pool",result="denied"}`:  3,
		`lbd_l7_retries_total{pool="pool",result="resent"}`:  0,

		`lbd_l7_request_duration_seconds_count{canary="false",pool="pool",route="retry",service="service"}`: 8,
	}
	for a, n := range served {
		pool, canary := "pool", a.backend == "b3"
		if canary {
			pool = "canary"
		}
		want[fmt.Sprintf(`lbd_l7_requests_total{backend=%q,canary="%t",code="200",pool=%q,route="split",service="service"}`, a.backend, canary, pool)] = float64(n)
		want[fmt.Sprintf(`lbd_l7_request_duration_seconds_count{canary="%t",pool=%q,route="split",service="service"}`, canary, pool)] += float64(n)
		want[fmt.Sprintf(`lbd_backend_connections{backend=%q,pool=%q,service="service",tier="l7"}`, a.backend, pool)] = open[a.backend]
	}
	got := r.metrics()
	got.expect(t, want)
	for label, want := range map[string]int{`code="200"`: served.total(), `code="500"`: 5, `code="503"`: 3, `code=`: served.total() + 8} {
		if sum := got.sum("lbd_l7_requests_total", label); sum != float64(want) {
			t.Errorf("lbd counts %v requests with %s, want %d", sum, label, want)
		}
	}
	for name, n := range open {
		if b := r.backend(name); b.Connections != int(n) || b.Proxied != int(n) {
			t.Errorf("lbd status gives %s %d connections, %d proxied; want %v, all proxied", name, b.Connections, b.Proxied, n)
		}
	}
}

func TestOldConnectionsAreSentAwayAndCounted(t *testing.T) {
	t.Parallel()
	r, _ := serving(t, usualMode, withL7("goaway: {maxAge: 3s}"))
	const connections = 10
	held := map[*webConn]*stream{}
	for range connections {
		conn := r.connect(caller{})
		held[conn] = conn.openStream(t)
	}
	for conn, stream := range held {
		eventually.Succeeds(t, patience, func() error {
			if got := conn.wire.goAways(); len(got) != 2 {
				return fmt.Errorf("the GOAWAYs name the streams %v, want two of them", got)
			}
			return nil
		})
		check(t, stream.finish())
	}
	r.metrics().expect(t, metrics{
		`lbd_l7_goaways_total{reason="maxAge",service="service"}`: connections,
		`lbd_l7_goaways_total{reason="chance",service="service"}`: 0,
	})
}
