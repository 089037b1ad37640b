// Package metrics serves /metrics, /readyz and /livez.
//
// It keeps no counters of its own. Each scrape reads the same status as `lbd status`, so the two agree, and
// a removed backend leaves no series.
package metrics

import (
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/lbd/lbd/internal/admin"
)

// maxScrapes bounds the scrapes in progress, each of which reads the data path.
const maxScrapes = 8

// Handler returns the read-only endpoints. unready says why the node should get no
// traffic, and must be cheap and never block.
func Handler(status func() (admin.Status, error), unready func() error) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collector{status},
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := unready(); err != nil {
			http.Error(w, "not ready: "+err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}
