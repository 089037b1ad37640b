package metrics_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/metrics"
)

func call(h http.Handler, method, path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(method, path, nil))
	return w
}

func TestSeries(t *testing.T) {
	status := admin.Status{
		Interfaces: []admin.Interface{{Name: "eth0", Hook: "xdp"}}, Flows: 6, MaxFlows: 64,
		Drops: map[string]uint64{"no_flow": 7}, Resets: map[string]uint64{"down": 8},
		Services: []admin.Service{{Name: "web", Pool: "p", Backends: []admin.Target{
			{Name: "a", Traffic: admin.Traffic{Connections: 2, Proxied: 1, Opened: 3, Packets: 4, Bytes: 5}},
		}}},
		Pools: []admin.Pool{{Name: "p", Skew: 1.5, FailOpen: true, Backends: []admin.Backend{{Name: "a", State: "draining"}}}},
	}
	h := metrics.Handler(func() (admin.Status, error) { return status, nil }, nil)
	got := "\n"
	for line := range strings.Lines(call(h, http.MethodGet, "/metrics").Body.String()) {
		if strings.HasPrefix(line, "lbd_") {
			got += line
		}
	}
	const want = `
lbd_backend_connections{backend="a",pool="p",service="web",tier="l4"} 2
lbd_backend_state{backend="a",pool="p",state="down"} 0
lbd_backend_state{backend="a",pool="p",state="draining"} 1
lbd_backend_state{backend="a",pool="p",state="ready"} 0
lbd_datapath_info{hook="xdp",interface="eth0"} 1
lbd_l4_bytes_total{backend="a",service="web"} 5
lbd_l4_connections_total{backend="a",service="web"} 3
lbd_l4_drops_total{reason="no_flow"} 7
lbd_l4_flows 6
lbd_l4_max_flows 64
lbd_l4_packets_total{backend="a",service="web"} 4
lbd_l4_proxied_connections{backend="a",service="web"} 1
lbd_l4_resets_total{reason="down"} 8
lbd_pool_fail_open{pool="p"} 1
lbd_pool_skew_ratio{measure="connections",pool="p"} 1.5
`
	if got != want {
		t.Errorf("got:%s\nwant:%s", got, want)
	}
}

func TestEndpoints(t *testing.T) {
	for _, tc := range []struct {
		method, path string
		ready        bool
		want         int
	}{
		{http.MethodGet, "/livez", false, http.StatusOK},
		{http.MethodGet, "/readyz", false, http.StatusServiceUnavailable},
		{http.MethodGet, "/readyz", true, http.StatusOK},
		{http.MethodGet, "/metrics", true, http.StatusInternalServerError},
		{http.MethodPost, "/metrics", true, http.StatusMethodNotAllowed},
		{http.MethodPost, "/reload", true, http.StatusNotFound},
	} {
		unreadable := func() (admin.Status, error) { return admin.Status{}, errors.New("unreadable") }
		h := metrics.Handler(unreadable, func() bool { return tc.ready })
		if got := call(h, tc.method, tc.path).Code; got != tc.want {
			t.Errorf("%+v: status %d", tc, got)
		}
	}
}
