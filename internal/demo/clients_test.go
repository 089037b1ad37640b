package demo

import (
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
)

func TestEveryLostRequestIsCounted(t *testing.T) {
	for name, test := range map[string]struct {
		second http.HandlerFunc
		want   requestCounts
	}{
		"served":  {func(http.ResponseWriter, *http.Request) {}, requestCounts{sent: 3}},
		"refused": {http.NotFound, requestCounts{sent: 2, failed: 1}},
		"cut":     {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, requestCounts{sent: 2, failed: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			var requests atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if requests.Add(1) == 2 {
					test.second(w, r)
				}
			}))
			defer server.Close()

			c := &clients{dial: new(net.Dialer).DialContext, address: server.Listener.Addr().String()}
			c.runConnection(t.Context(), 3)
			if got := c.counts(); got != test.want || (c.err() != nil) != (got.failed > 0) {
				t.Errorf("%v, with error %v; want %v", got, c.err(), test.want)
			}
		})
	}
}
